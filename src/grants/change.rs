//! What an operator asks to grant or revoke.

use indexmap::IndexMap;
use jiff::tz::TimeZone;

use super::record::{Fact, Kind, Record};
use crate::algorithm::Period;
use crate::model::clock::Micros;
use crate::model::files::time::Times;
use crate::model::text::{choices, quoted};

const LONGEST_LABEL: usize = 200;

/// What to grant one caller.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Change {
    pub plan: Option<String>,
    /// For the name of a limit, its count.
    pub set: IndexMap<String, u64>,
    pub resets_on: Option<u64>,
    pub block: bool,
    pub allow: bool,
    pub label: Option<String>,
    /// When all of these end.
    pub until: Option<Micros>,
}

impl Change {
    pub(super) fn label(&self) -> Result<Option<Fact>, String> {
        let Some(label) = self.label.as_deref().map(str::trim) else {
            return Ok(None);
        };
        if label.is_empty()
            || label.chars().count() > LONGEST_LABEL
            || label.contains(char::is_control)
        {
            return Err(format!(
                "a label has 1 to {LONGEST_LABEL} characters, on one line"
            ));
        }
        Ok(Some(Fact::new(Kind::Label, label, 0)))
    }

    pub(super) fn billing_day(&self) -> Result<Option<Fact>, String> {
        match self.resets_on {
            Some(0 | 32..) => Err("a billing day is from 1 to 31".to_owned()),
            day => Ok(day.map(|day| Fact::new(Kind::ResetsOn, "", day))),
        }
    }

    pub(super) fn access(&self) -> Vec<Fact> {
        let kinds = [
            self.block.then_some(Kind::Block),
            self.allow.then_some(Kind::Allow),
        ];
        kinds
            .into_iter()
            .flatten()
            .map(|kind| Fact::new(kind, "", 0))
            .collect()
    }
}

/// What to take from one caller. With nothing chosen, it is everything.
#[derive(Clone, Debug, Default)]
pub struct Revocation {
    pub plan: bool,
    /// The names of limits.
    pub set: Vec<String>,
    pub resets_on: bool,
    pub block: bool,
    pub allow: bool,
    pub label: bool,
}

/// When a grant ends, from a time or from how long it lasts.
pub fn read_end(
    until: Option<&str>,
    lasts: Option<&str>,
    now: Micros,
) -> Result<Option<Micros>, String> {
    match (until, lasts) {
        (Some(_), Some(_)) => Err("give `until` or `for`, and not both".to_owned()),
        (Some(until), None) => read_until(until, &mut Times::new(None, TimeZone::UTC)).map(Some),
        (None, Some(lasts)) => match lasts.parse::<Period>() {
            Ok(lasts) => Ok(Some(now + lasts.micros())),
            Err(error) => Err(format!("`for` cannot be {}; {error}", quoted(lasts))),
        },
        (None, None) => Ok(None),
    }
}

pub(super) fn read_until(text: &str, times: &mut Times) -> Result<Micros, String> {
    times.read_moment(text.trim()).ok_or_else(|| {
        format!("`until` cannot be {}; write a time before 2100 with the year first, such as 2027-02-05T00:00Z", quoted(text))
    })
}

/// The known name that was written, in any letter case.
pub(super) fn spelled<'a>(
    written: &str,
    what: &str,
    known: impl Iterator<Item = &'a str> + Clone,
) -> Result<&'a str, String> {
    let exact = known.clone().find(|name| *name == written);
    exact
        .or_else(|| {
            known
                .clone()
                .find(|name| name.eq_ignore_ascii_case(written.trim()))
        })
        .ok_or_else(|| {
            format!(
                "there is no {what} {}; {}",
                quoted(written),
                choices(written, known)
            )
        })
}

impl Revocation {
    pub(super) fn facts<'a>(&'a self, version: Micros, record: &'a Record) -> Vec<Fact> {
        let counts = record.facts.iter().filter(|fact| fact.is(Kind::Set));
        let limit = |written: &'a String| {
            spelled(written, "", counts.clone().map(|fact| &*fact.text)).unwrap_or(written)
        };
        let flags = [
            (self.plan, Kind::Plan),
            (self.resets_on, Kind::ResetsOn),
            (self.block, Kind::Block),
            (self.allow, Kind::Allow),
            (self.label, Kind::Label),
        ];
        let kinds = flags
            .into_iter()
            .filter(|(is_chosen, _)| *is_chosen)
            .map(|(_, kind)| (kind, ""));
        let mut chosen: Vec<_> = kinds
            .chain(self.set.iter().map(|name| (Kind::Set, limit(name))))
            .collect();
        if chosen.is_empty() {
            chosen.push((Kind::Everything, ""));
        }
        let fact = |(kind, name)| Fact {
            version,
            is_revocation: true,
            ..Fact::new(kind, name, 0)
        };
        chosen.into_iter().map(fact).collect()
    }
}
