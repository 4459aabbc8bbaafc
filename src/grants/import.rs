//! Reads a file of grants: CSV or JSON Lines, as people and their programs save them.

use foldhash::HashMap;
use indexmap::IndexMap;
use jiff::tz::TimeZone;
use serde_json::Value;

use super::change::Draft;
use super::row::{Column, Row};
use crate::model::files::csv::{Csv, SEPARATORS};
use crate::model::files::lines::{LONGEST_LINE, Lines};
use crate::model::files::time::Times;
use crate::policy::Policy;

const MOST_LINES_ABOVE_HEADER: usize = 30;
const MOST_FAULTS_NAMED: usize = 20;

#[derive(Debug, Default, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
pub struct Imported {
    /// The lines that granted something.
    pub granted: u64,
    /// The lines whose grants had ended already.
    pub ended: u64,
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
            .and_then(|has_cells| {
                let Some((who, change)) = has_cells.then(|| row.finish()).transpose()? else {
                    return Ok(());
                };
                if change.until.is_some_and(|until| until <= draft.now()) {
                    imported.ended += 1;
                    return Ok(());
                }
                imported.granted += 1;
                draft.grant(&who, &change).map(drop)
            });
        faults.extend(read.err().map(|fault| format!("line {number}: {fault}")));
    }
    if faults.is_empty() {
        Ok(imported)
    } else {
        Err(faults.join("\n"))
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
    while skipped.len() <= MOST_LINES_ABOVE_HEADER
        && lines.advance().map_err(|error| error.to_string())?
    {
        let line = lines.text().trim_ascii();
        if line.starts_with(b"[") {
            return Err(
                "it is one JSON array; `jq -c '.[]'` turns that into JSON Lines".to_owned(),
            );
        }
        if line.starts_with(b"{") {
            lines.put_back();
            return Ok(Format::JsonLines);
        }
        let known = |csv: &Csv| {
            csv.header
                .iter()
                .filter(|name| {
                    Column::named(name, keys).is_ok_and(|column| column != Column::Unnamed)
                })
                .count()
        };
        let splits = SEPARATORS.map(|separator| Csv::with_header(line, separator));
        match splits
            .into_iter()
            .max_by_key(known)
            .filter(|csv| csv.header.len() > 1 && known(csv) > 0)
        {
            Some(csv) => {
                let columns = csv.header.iter().map(|name| Column::named(name, keys));
                let columns = columns
                    .collect::<Result<_, _>>()
                    .map_err(|fault| format!("line {}: {fault}", lines.number))?;
                return Ok(Format::Csv(csv, columns));
            }
            None => skipped.push(lines.number),
        }
    }
    if skipped.is_empty() {
        return Ok(Format::JsonLines);
    }
    Err("it is neither JSON Lines, nor CSV under a header such as `api_key,plan,label`".to_owned())
}

impl Format {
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
            row.take(column, cell)?;
        }
        Ok(true)
    }
}
