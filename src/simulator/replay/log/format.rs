//! Tells the format of a log from its first lines.

use std::io::Read;

use anyhow::{Result, bail};

use super::access_log;
use super::fields::Fields;
use crate::model::files::csv::{self, Csv};
use crate::model::files::lines::{LONGEST_LINE, Lines};

const MOST_LINES_ABOVE_HEADER: usize = 30;

/// Those with columns hold the column of each field.
pub(super) enum Format {
    Csv(Csv, Vec<Option<usize>>),
    AccessLog(Vec<Option<usize>>),
    JsonLines,
}

/// Leaves `lines` just before the first request.
pub(super) fn recognise(
    lines: &mut Lines<impl Read>,
    fields: &Fields,
    notes: &mut Vec<String>,
) -> Result<Format> {
    let (mut skipped, mut nearest_miss) = (Vec::new(), None);
    while skipped.len() <= MOST_LINES_ABOVE_HEADER && lines.advance()? {
        let line = lines.text().trim_ascii();
        let format = if line.starts_with(b"\x1f\x8b") {
            bail!("it is compressed; unpack it into `--log -`, as with zcat");
        } else if line == b"[" || line.starts_with(b"[{") {
            bail!("it is one JSON array; `jq -c '.[]'` turns that into JSON Lines");
        } else if lines.text().len() > LONGEST_LINE {
            bail!(
                "line {} is longer than {} MiB",
                lines.number,
                LONGEST_LINE >> 20
            );
        } else if line.starts_with(b"{") {
            Some(Format::JsonLines)
        } else if access_log::begins(line) {
            Some(Format::AccessLog(
                fields.locate(&access_log::FIELDS.map(str::to_owned))?,
            ))
        } else {
            let splits = csv::SEPARATORS.map(|separator| Csv::with_header(lines.text(), separator));
            let scored = splits
                .into_iter()
                .map(|csv| (fields.found_in(&csv.header), csv));
            let Some((found, csv)) = scored.max_by_key(|(found, csv)| (*found, csv.header.len()))
            else {
                continue;
            };
            match fields.locate(&csv.header) {
                Ok(places) => Some(Format::Csv(csv, places)),
                Err(error) => {
                    // A line that names none of the fields may be a request, and the error would
                    // quote it.
                    if found > nearest_miss.as_ref().map_or(0, |(best, _)| *best) {
                        nearest_miss = Some((found, error));
                    }
                    None
                }
            }
        };
        let Some(format) = format else {
            skipped.push(lines.number.to_string());
            continue;
        };
        if !matches!(format, Format::Csv(..)) {
            lines.put_back();
        }
        if !skipped.is_empty() {
            notes.push(format!(
                "Taken for a title, and skipped: line {}.",
                skipped.join(", ")
            ));
        }
        return Ok(format);
    }
    match nearest_miss {
        Some((_, error)) => Err(error),
        None if skipped.is_empty() => bail!("it is empty"),
        None => bail!(
            "it is not JSON Lines, Envoy's default access log, or CSV under a header with a time column; \
             --time names that column"
        ),
    }
}
