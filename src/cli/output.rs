//! What commands print.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
}

/// Unlike `println!`, it does not panic when the reader has gone.
pub(super) fn say(text: impl Display) -> Result<()> {
    Ok(writeln!(std::io::stdout().lock(), "{text}")?)
}

pub(super) fn json(value: &impl serde::Serialize) -> Result<()> {
    say(serde_json::to_string_pretty(value)?)
}

/// Aligned columns, without a final line end.
pub(super) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    // One long cell must not widen every row.
    const WIDEST: usize = 100;
    let rows: Vec<_> = std::iter::once(header.map(str::to_owned))
        .chain(rows)
        .collect();
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .fold(0, usize::max)
            .min(WIDEST)
    };
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        row.iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect::<String>()
            .trim_end()
            .to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Rounded up to whole seconds, such as `1h 20m 5s`.
pub(super) fn wait(seconds: f64) -> String {
    jiff::SignedDuration::try_from_secs_f64(seconds.ceil())
        .map_or_else(|_| "never".to_owned(), |wait| format!("{wait:#}"))
}

/// The answer was "no": a refusal, a blocked caller, or a descriptor without a rule. An error is 1,
/// bad usage 2.
const NEGATIVE: u8 = 3;

pub(super) fn exit_code(positive: bool) -> ExitCode {
    if positive {
        ExitCode::SUCCESS
    } else {
        NEGATIVE.into()
    }
}
