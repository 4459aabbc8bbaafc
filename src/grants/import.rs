//! Reads a file of grants: CSV or JSON Lines, as people and their programs save them.

use foldhash::HashMap;
use indexmap::IndexMap;
use jiff::tz::TimeZone;
use serde_json::Value;

use super::change::Change;
use super::draft::Draft;
use super::row::{Column, Row};
use super::subject::Who;
use crate::model::files::csv::{Csv, SEPARATORS};
use crate::model::files::lines::{LONGEST_LINE, Lines};
use crate::model::files::time::Times;
use crate::model::text::quoted;
use crate::policy::Policy;

const MOST_LINES_ABOVE_HEADER: usize = 30;
const MOST_FAULTS_NAMED: usize = 20;

#[derive(Debug, Default, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
pub struct Imported {
    /// The lines that granted something.
    pub granted: u64,
    /// The lines whose grants had ended already.
    pub ended: u64,
    /// Of those that granted something, the lines of an export that the policy no longer bears out.
    pub unchecked: u64,
    /// The numbers of the lines that were taken for a title.
    pub skipped: Vec<u64>,
}

enum Format {
    Csv(Csv, Vec<Column>),
    JsonLines,
}

/// Adds every line to the draft. `domain` is for lines that name none. The error names the bad ones.
pub(crate) fn import(
    file: &[u8],
    domain: Option<&str>,
    draft: &mut Draft,
) -> Result<Imported, String> {
    let keys = keys_of(draft.policy);
    let mut lines = Lines::new(file);
    let mut imported = Imported::default();
    let mut format = recognise(&mut lines, &keys, &mut imported.skipped)?;
    let mut times = Times::new(None, TimeZone::UTC);
    let mut faults = Vec::new();
    while faults.len() < MOST_FAULTS_NAMED && lines.advance().map_err(|error| error.to_string())? {
        let number = lines.number;
        let mut row = Row::new(domain, draft.now(), &mut times);
        let read = format
            .read(&mut lines, &keys, &mut row)
            .and_then(|has_cells| match has_cells {
                true => add(row.finish()?, draft, &mut imported),
                false => Ok(()),
            });
        faults.extend(read.err().map(|fault| format!("line {number}: {fault}")));
    }
    if faults.is_empty() {
        Ok(imported)
    } else {
        Err(faults.join("\n"))
    }
}

fn add(
    (who, change): (Who, Change),
    draft: &mut Draft,
    imported: &mut Imported,
) -> Result<(), String> {
    // A list of customers has lines for those who get nothing special.
    if change == Change::default() {
        return Ok(());
    }
    if change.until.is_some_and(|until| until <= draft.now()) {
        imported.ended += 1;
        return Ok(());
    }
    imported.granted += 1;
    match (draft.grant(&who, &change), &who) {
        (Err(_), Who::Named(caller)) => {
            imported.unchecked += 1;
            draft.restore(caller, &change)
        }
        (granted, _) => granted.map(drop),
    }
}

/// The policy's keys, by the names that their columns may have.
fn keys_of(policy: &Policy) -> HashMap<String, String> {
    let keys: foldhash::HashSet<&str> = policy
        .nodes()
        .iter()
        .filter(|node| !node.is_plan)
        .map(|node| &*node.key)
        .collect();
    keys.into_iter()
        .map(|key| (Column::plain(key), key.to_owned()))
        .collect()
}

/// Leaves `lines` just before the first grant.
fn recognise(
    lines: &mut Lines<&[u8]>,
    keys: &HashMap<String, String>,
    skipped: &mut Vec<u64>,
) -> Result<Format, String> {
    let mut above: Vec<Vec<u8>> = Vec::new();
    let mut nearest_miss = None;
    while above.len() <= MOST_LINES_ABOVE_HEADER
        && lines.advance().map_err(|error| error.to_string())?
    {
        let line = lines.text().trim_ascii();
        if line == b"[" || line.starts_with(b"[{") {
            return Err(
                "it is one JSON array; `jq -c '.[]'` turns that into JSON Lines".to_owned(),
            );
        }
        let format = match header(line, keys) {
            _ if line.starts_with(b"{") => Format::JsonLines,
            Some(Ok(format)) => format,
            other => {
                let fault = other.and_then(Result::err);
                nearest_miss =
                    nearest_miss.or(fault.map(|fault| format!("line {}: {fault}", lines.number)));
                above.push(line.to_vec());
                skipped.push(lines.number);
                continue;
            }
        };
        if let Some(index) = above.iter().position(|line| format.would_be_a_grant(line)) {
            return Err(format!(
                "line {}: it is no title, and cannot be read as a grant there",
                skipped[index]
            ));
        }
        if matches!(format, Format::JsonLines) {
            lines.put_back();
        }
        return Ok(format);
    }
    if above.is_empty() {
        return Ok(Format::JsonLines);
    }
    let has_no_format = || {
        "it is neither JSON Lines, nor CSV under a header such as `api_key,plan,label`".to_owned()
    };
    Err(nearest_miss.unwrap_or_else(has_no_format))
}

/// `None` if the line is nothing like a header.
fn header(line: &[u8], keys: &HashMap<String, String>) -> Option<Result<Format, String>> {
    let columns = |csv: &Csv| -> Vec<_> {
        csv.header
            .iter()
            .map(|name| Column::named(name, keys))
            .collect()
    };
    let known = |csv: &Csv| {
        columns(csv)
            .iter()
            .flatten()
            .filter(|column| **column != Column::Unnamed)
            .count()
    };
    let splits = SEPARATORS.map(|separator| Csv::with_header(line, separator));
    let csv = splits
        .into_iter()
        .max_by_key(known)
        .filter(|csv| csv.header.len() > 1 && known(csv) > 0)?;
    let format = columns(&csv)
        .into_iter()
        .collect::<Result<Vec<_>, _>>()
        .and_then(|columns| {
            let may_repeat = |column: &Column| matches!(column, Column::Unnamed | Column::Set);
            let is_repeated = |index: &usize| {
                !may_repeat(&columns[*index]) && columns[..*index].contains(&columns[*index])
            };
            match (0..columns.len()).find(is_repeated) {
                Some(index) => Err(format!(
                    "two columns are named {}",
                    quoted(&csv.header[index])
                )),
                None => Ok(Format::Csv(csv, columns)),
            }
        });
    Some(format)
}

impl Format {
    /// Whether a line above the first grant has the form of one, so that skipping it would lose it.
    fn would_be_a_grant(&self, line: &[u8]) -> bool {
        let Self::Csv(csv, _) = self else {
            return line.ends_with(b"}");
        };
        let cells = Csv::with_header(line, csv.separator).header;
        let is_prose = line.windows(2).any(|pair| pair == [csv.separator, b' ']);
        let filled = cells.iter().filter(|cell| !cell.is_empty()).count();
        cells.len() == csv.header.len() && filled > 1 && !is_prose
    }

    /// Gives the row its cells. False if there are none.
    fn read(
        &mut self,
        lines: &mut Lines<&[u8]>,
        keys: &HashMap<String, String>,
        row: &mut Row,
    ) -> Result<bool, String> {
        if lines.text().len() > LONGEST_LINE {
            return Err(format!("it is longer than {} MiB", LONGEST_LINE >> 20));
        }
        let Self::Csv(csv, columns) = self else {
            // The parser's own words might quote a secret.
            let fields: IndexMap<String, Value> =
                serde_json::from_slice(lines.text()).map_err(|error| {
                    format!(
                        "it is not one JSON object in UTF-8; see column {}",
                        error.column()
                    )
                })?;
            for (name, value) in fields {
                row.take_json(&Column::named(&name, keys)?, value)?;
            }
            return Ok(true);
        };
        let last_named = columns
            .iter()
            .rposition(|column| *column != Column::Unnamed);
        if !csv
            .read(lines, last_named.unwrap_or(0))
            .map_err(|error| error.to_string())??
        {
            return Ok(false);
        }
        for (index, column) in columns.iter().enumerate() {
            let cell = str::from_utf8(csv.cell(index))
                .map_err(|_| "it is not UTF-8 text; save the file as UTF-8")?;
            if matches!(column, Column::Key(_)) && is_a_sum(cell) {
                return Err("it looks like a spreadsheet's sum; remove it, or name such a caller in JSON Lines".to_owned());
            }
            row.take(column, cell)?;
        }
        Ok(true)
    }
}

fn is_a_sum(caller: &str) -> bool {
    ["Total", "TOTAL", "Totals", "Grand Total", "Sum"]
        .contains(&caller.trim().trim_end_matches(':'))
}
