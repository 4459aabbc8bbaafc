//! One line of a file of grants, from its cells.

use foldhash::HashMap;
use jiff::tz::TimeZone;
use serde_json::Value;

use super::caller::Caller;
use super::change::{Change, read_end, read_until};
use super::subject::Who;
use crate::model::Entry;
use crate::model::clock::Micros;
use crate::model::files::time::Times;
use crate::model::text::{choices, quoted};

#[derive(Clone, PartialEq)]
pub(super) enum Column {
    Domain,
    /// All of the caller's entries, or with `Id`, only how it is shown.
    Caller,
    Id,
    /// The value of this key of the policy's.
    Key(String),
    Plan,
    Set,
    ResetsOn,
    Block,
    Allow,
    Label,
    Until,
    For,
    /// A separator too many in the header leaves one of these.
    Unnamed,
}

const COLUMNS: [(&str, Column); 13] = [
    ("domain", Column::Domain),
    ("caller", Column::Caller),
    ("entries", Column::Caller),
    ("id", Column::Id),
    ("plan", Column::Plan),
    ("set", Column::Set),
    ("resets_on", Column::ResetsOn),
    ("block", Column::Block),
    ("allow", Column::Allow),
    ("label", Column::Label),
    ("until", Column::Until),
    ("for", Column::For),
    ("", Column::Unnamed),
];

impl Column {
    /// A name without what people vary in it.
    pub(super) fn plain(name: &str) -> String {
        name.trim().to_lowercase().replace([' ', '-'], "_")
    }

    pub(super) fn named(name: &str, keys: &HashMap<String, String>) -> Result<Self, String> {
        let plain = Self::plain(name);
        let usual = COLUMNS.into_iter().find(|(known, _)| *known == plain);
        let column = usual
            .map(|(_, column)| column)
            .or_else(|| keys.get(&plain).cloned().map(Self::Key));
        column.ok_or_else(|| {
            let usual = COLUMNS
                .map(|(name, _)| name)
                .into_iter()
                .filter(|name| !name.is_empty());
            let known = usual.chain(keys.keys().map(String::as_str));
            format!(
                "{} is neither a field of a grant nor a key of the policy; {}",
                quoted(name),
                choices(&plain, known)
            )
        })
    }
}

pub(super) struct Row<'a> {
    domain: Option<String>,
    entries: Vec<Entry>,
    named: Option<Caller>,
    change: Change,
    now: Micros,
    times: &'a mut Times,
}

impl<'a> Row<'a> {
    pub(super) fn new(domain: Option<&str>, now: Micros, times: &'a mut Times) -> Self {
        Self {
            domain: domain.map(str::to_owned),
            entries: Vec::new(),
            named: None,
            change: Change::default(),
            now,
            times,
        }
    }

    /// An empty cell says nothing.
    pub(super) fn take(&mut self, column: &Column, cell: &str) -> Result<(), String> {
        let change = &mut self.change;
        // This takes a no-break space too.
        let cell = cell.trim();
        match column {
            _ if cell.is_empty() => {}
            Column::Domain => self.domain = Some(cell.to_owned()),
            Column::Caller => self
                .entries
                .extend(Entry::read_all(cell).ok_or("write `caller` as KEY=VALUE")?),
            Column::Id => self.named = Some(Caller::from_text(cell)?),
            Column::Key(key) => self.entries.push(Entry::new(key, cell)),
            Column::Plan => change.plan = Some(cell.to_owned()),
            Column::Set => {
                for pair in cell.split([';', ' ']).filter(|pair| !pair.is_empty()) {
                    let (name, count) = pair.split_once('=').ok_or("write `set` as NAME=COUNT")?;
                    change.set.insert(name.to_owned(), number("set", count)?);
                }
            }
            Column::ResetsOn => change.resets_on = Some(number("resets_on", cell)?),
            Column::Block => change.block = flag("block", cell)?,
            Column::Allow => change.allow = flag("allow", cell)?,
            Column::Label => change.label = Some(cell.to_owned()),
            Column::Until | Column::For if change.until.is_some() => {
                return Err("give `until` or `for`, and not both".to_owned());
            }
            Column::Until => change.until = Some(read_until(cell, self.times)?),
            Column::For => change.until = read_end(None, Some(cell), self.now)?,
            Column::Unnamed => return Err("it has a value in a column without a name".to_owned()),
        }
        Ok(())
    }

    /// Takes `entries` and `set` as the admin API does too.
    pub(super) fn take_json(&mut self, column: &Column, value: Value) -> Result<(), String> {
        match (column, value) {
            (Column::Caller, Value::Array(entries)) => {
                for entry in entries {
                    let texts = entry["key"].as_str().zip(entry["value"].as_str());
                    let (key, value) =
                        texts.ok_or("each of `entries` needs a `key` and a `value`, in quotes")?;
                    self.entries.push(Entry::new(key, value));
                }
            }
            (Column::Set, Value::Object(counts)) => {
                for (name, count) in counts {
                    self.change.set.insert(name, number("set", &text(count)?)?);
                }
            }
            (Column::Key(_), Value::Number(number)) if number.is_f64() => {
                return Err(
                    "a key's value is a number that JSON cannot hold exactly; put it in quotes"
                        .to_owned(),
                );
            }
            (_, value) => self.take(column, &text(value)?)?,
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Result<(Who, Change), String> {
        let who = match self.named {
            Some(caller)
                if self
                    .domain
                    .as_ref()
                    .is_none_or(|domain| *domain == caller.domain) =>
            {
                Who::Named(caller)
            }
            Some(_) => return Err("its `id` is of another domain".to_owned()),
            None if self.entries.is_empty() => return Err(
                "it names no caller; for a key that is named like a field, use the column `caller`"
                    .to_owned(),
            ),
            None => Who::Entries {
                domain: self.domain,
                entries: self.entries,
            },
        };
        Ok((who, self.change))
    }
}

/// Reads one grant from the names and texts of its fields.
pub(crate) fn read_grant(
    domain: &str,
    fields: &[(String, String)],
    now: Micros,
) -> Result<(Who, Change), String> {
    let mut times = Times::new(None, TimeZone::UTC);
    let mut row = Row::new(Some(domain), now, &mut times);
    for (name, text) in fields {
        row.take(&Column::named(name, &HashMap::default())?, text)?;
    }
    row.finish()
}

fn text(value: Value) -> Result<String, String> {
    match value {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text),
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
        Value::Array(_) | Value::Object(_) => {
            Err("only `entries` and `set` can hold several values".to_owned())
        }
    }
}

fn number(field: &str, text: &str) -> Result<u64, String> {
    let digits = text.trim().strip_suffix(".0").unwrap_or(text.trim());
    digits.parse().map_err(|_| {
        format!(
            "`{field}` needs a whole number in plain digits, and not {}",
            quoted(text)
        )
    })
}

fn flag(field: &str, text: &str) -> Result<bool, String> {
    match &*text.to_lowercase() {
        "true" | "yes" | "y" | "x" | "1" => Ok(true),
        "false" | "no" | "n" | "0" => Ok(false),
        _ => Err(format!(
            "`{field}` is true or false, and not {}",
            quoted(text)
        )),
    }
}
