//! Finds the header of a CSV log, below any title.

use anyhow::Result;

use super::field::Field;
use super::options::LogOptions;
use super::row::Row;
use super::time_field;
use crate::model::files::csv::{Csv, SEPARATORS};
use crate::model::files::lines::Lines;

const MOST_LINES_ABOVE: usize = 30;

pub(super) struct Header {
    pub csv: Csv,
    pub line: u64,
    /// The numbers of the lines above it that are not blank.
    pub title: Vec<u64>,
}

/// It is the line that names the most of what is wanted. One that names nothing may be a request, which
/// no message must quote.
pub(super) fn find(
    sample: &[u8],
    fields: &[Field],
    options: &LogOptions,
) -> Result<Option<Header>> {
    let mut lines = Lines::new(sample);
    let mut above = Vec::new();
    let mut best = None;
    let mut best_score = (0, usize::MAX);
    while above.len() <= MOST_LINES_ABOVE && lines.advance()? && !is_json(lines.text()) {
        for separator in SEPARATORS {
            let csv = Csv::with_header(lines.text(), separator);
            let row = Row::of(csv.header.iter().map(String::as_str));
            let found = fields
                .iter()
                .filter(|field| row.find(&field.names).is_some())
                .count();
            let has_a_time = time_field::candidates(&row, options).next().is_some();
            let score = (found + usize::from(has_a_time), csv.header.len());
            if score > best_score {
                best_score = score;
                best = Some(Header {
                    csv,
                    line: lines.number,
                    title: above.clone(),
                });
            }
        }
        if best_score.0 > fields.len() {
            break;
        }
        above.push(lines.number);
    }
    Ok(best)
}

/// A container's prefix may stand before it.
fn is_json(line: &[u8]) -> bool {
    line.trim_ascii().starts_with(b"{") || memchr::memmem::find(line, br#" {""#).is_some()
}
