//! The fields that a replay wants, and where a log has them.

use anyhow::{Result, bail, ensure};

use crate::model::text::quoted;
use crate::simulator::replay::Options;
use crate::simulator::replay::mapping::Mapping;

/// In order of preference.
const TIME_NAMES: [&str; 6] = ["timestamp", "start_time", "datetime", "time", "ts", "date"];

/// Fields are numbered: [`TIME`], [`DATE`], [`COST`], and from [`VALUES`] on those of the
/// descriptors.
pub(super) const TIME: usize = 0;
/// For a time that is only the time of day.
pub(super) const DATE: usize = 1;
pub(super) const COST: usize = 2;
pub(super) const VALUES: usize = 3;

pub(super) struct Fields {
    /// For each field, the names that it may go by.
    pub names: Vec<Vec<String>>,
    values_may_lack: bool,
}

/// Letter case and punctuation aside, so that `API Key` is `api_key`.
pub(super) fn same_name(left: &str, right: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars()
            .filter(|character| character.is_alphanumeric())
            .flat_map(char::to_lowercase)
    }
    letters(left).eq(letters(right))
}

impl Fields {
    pub(super) fn new(mapping: &Mapping, options: &Options) -> Self {
        let time = options
            .time
            .clone()
            .map_or_else(|| TIME_NAMES.map(str::to_owned).into(), |name| vec![name]);
        let values = mapping.fields().map(|name| vec![name.to_owned()]);
        let names = [
            time,
            vec!["date".to_owned()],
            options.cost.iter().cloned().collect(),
        ]
        .into_iter()
        .chain(values)
        .collect();
        Self {
            names,
            values_may_lack: mapping.is_guessed,
        }
    }

    /// How many of the fields are among these columns.
    pub(crate) fn found_in(&self, columns: &[String]) -> usize {
        let is_there = |name: &String| columns.iter().any(|column| same_name(name, column));
        self.names
            .iter()
            .filter(|names| names.iter().any(is_there))
            .count()
    }

    /// The column of each field.
    pub(crate) fn locate(&self, columns: &[String]) -> Result<Vec<Option<usize>>> {
        let places = self
            .names
            .iter()
            .map(|names| place(names, columns))
            .collect::<Result<Vec<_>>>()?;
        let known = list(columns.iter().filter(|column| !column.is_empty()));
        ensure!(
            places[TIME].is_some(),
            "it has no field with the time; choose one with --time from {known}"
        );
        let lacking = |from: usize| {
            self.names
                .iter()
                .zip(&places)
                .skip(from)
                .filter(|(_, place)| place.is_none())
        };
        let required = if self.values_may_lack {
            usize::from(places[COST].is_none())
        } else {
            usize::MAX
        };
        if let Some(name) = lacking(COST)
            .take(required)
            .find_map(|(names, _)| names.first())
        {
            bail!("it has no field {}; it has {known}", quoted(name));
        }
        if self.values_may_lack && places[VALUES..].iter().all(Option::is_none) {
            let keys = list(lacking(VALUES).flat_map(|(names, _)| names));
            bail!(
                "no field is named like the policy's keys ({keys}); use --descriptor KEY=FIELD with one of {known}"
            );
        }
        Ok(places)
    }
}

fn place(names: &[String], columns: &[String]) -> Result<Option<usize>> {
    for name in names {
        let alike: Vec<_> = (0..columns.len())
            .filter(|index| same_name(name, &columns[*index]))
            .collect();
        let exact: Vec<_> = alike
            .iter()
            .filter(|index| columns[**index] == *name)
            .collect();
        match (&alike[..], &exact[..]) {
            ([], _) => {}
            ([only], _) | (_, &[only]) => return Ok(Some(*only)),
            _ => bail!(
                "{} of its columns are named {}; rename all but one",
                alike.len(),
                quoted(name)
            ),
        }
    }
    Ok(None)
}

fn list<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let names: indexmap::IndexSet<_> = names.take(30).map(quoted).collect();
    Vec::from_iter(names).join(", ")
}
