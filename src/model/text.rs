//! Users' text in messages.

/// At most `most` characters of it, with control characters and bytes that are not UTF-8 escaped.
pub(crate) fn printable(text: impl AsRef<[u8]>, most: usize) -> String {
    let text = text.as_ref();
    let head = &text[..text.len().min(most.saturating_mul(4).saturating_add(4))];
    let (mut shown, mut characters) = (String::new(), 0);
    for chunk in head.utf8_chunks() {
        for piece in chunk
            .valid()
            .chars()
            .map(Ok)
            .chain(chunk.invalid().iter().map(Err))
        {
            if characters == most {
                return shown + "…";
            }
            characters += 1;
            match piece {
                Ok(character) if character.is_control() || reorders_text(character) => {
                    shown.extend(character.escape_default());
                }
                Ok(character) => shown.push(character),
                Err(byte) => shown.extend(byte.escape_ascii().map(char::from)),
            }
        }
    }
    shown
}

fn reorders_text(character: char) -> bool {
    matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Enough of a value to recognise it by, and too little to use it if it is a credential: at most
/// half, and 8 characters.
pub(crate) fn shortened(value: &[u8]) -> String {
    printable(
        value,
        (String::from_utf8_lossy(value).chars().count() / 2).min(8),
    )
}

/// Such as `1 rule` or `2 rules`.
pub(crate) fn count<N: std::fmt::Display>(number: N, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// For naming something in a message.
pub(crate) fn quoted(text: impl AsRef<[u8]>) -> String {
    format!("`{}`", printable(text, 80))
}

/// The candidate that `written` is most likely a misspelling of.
pub(crate) fn nearest<'a>(
    written: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let written = printable(written, 80).to_ascii_lowercase();
    // Jaro-Winkler misses one slip in a short word.
    let one_slip = |candidate| {
        if strsim::osa_distance(&written, candidate) == 1 {
            0.9
        } else {
            0.0
        }
    };
    let score = |candidate| strsim::jaro_winkler(&written, candidate).max(one_slip(candidate));
    let scored = candidates
        .into_iter()
        .map(|candidate| (score(candidate), candidate));
    // Of equals, the first.
    scored
        .filter(|(score, _)| *score > 0.8)
        .min_by(|left, right| right.0.total_cmp(&left.0))
        .map(|(_, best)| best)
}

/// Advice for a name that is none of the known ones.
pub(crate) fn choices<'a>(written: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    if let Some(meant) = nearest(written, known.clone()).filter(|_| !written.is_empty()) {
        return format!("did you mean {}?", quoted(meant));
    }
    let some: indexmap::IndexSet<_> = known.take(12).map(quoted).collect();
    if some.is_empty() {
        "there are none".to_owned()
    } else {
        format!("choose from {}", Vec::from_iter(some).join(", "))
    }
}

/// Whether it is not empty, and has only ASCII letters, digits and this punctuation.
pub(crate) fn is_made_of(text: &str, punctuation: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || punctuation.contains(letter);
    !text.is_empty() && text.chars().all(is_plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_shortens() {
        assert_eq!(
            printable(b"caf\xe9\n\x1b[2J \xc3\xa9", 20),
            "caf\\xe9\\n\\u{1b}[2J é"
        );
        assert_eq!([printable("abc", 3), printable("abcd", 3)], ["abc", "abc…"]);
        assert_eq!(
            [shortened(b"sk-live-0123456789abcdef"), shortened(b"1234")],
            ["sk-live-…", "12…"]
        );
    }
}
