//! Text that is copied from a web page often has no-break spaces. YAML takes them for letters, and
//! nobody can see them.

use crate::policy::{Diagnostics, Position};

const NO_BREAK_SPACE: char = '\u{a0}';

/// False if one stands where the structure needs a space, since other errors would then only mislead.
pub(super) fn check(text: &str, diagnostics: &mut Diagnostics) -> bool {
    if !text.contains(NO_BREAK_SPACE) {
        return true;
    }
    let fix = "put an ordinary space in its place";
    let mut is_readable = true;
    for (line, number) in text.lines().zip(1..) {
        let Some((before, after)) = line.split_once(NO_BREAK_SPACE) else {
            continue;
        };
        if before.trim_start().starts_with('#')
            || before.contains(" #")
            || before.matches(['"', '\'']).count() % 2 == 1
        {
            continue;
        }
        let column = u32::try_from(before.chars().count() + 1).unwrap_or(u32::MAX);
        let at = Position {
            line: number,
            column,
        };
        let is_in_the_indent = before.chars().all(|letter| " -".contains(letter));
        if is_in_the_indent || before.ends_with([':', ',', '{']) || after.starts_with(':') {
            diagnostics.error(
                at,
                "this is a no-break space (U+00A0), which YAML takes for a letter",
                fix,
            );
            is_readable = false;
        } else if before.ends_with(' ') || after.trim().is_empty() {
            diagnostics.warn(
                at,
                "this no-break space (U+00A0) is part of the value",
                "remove it",
            );
        }
    }
    is_readable
}
