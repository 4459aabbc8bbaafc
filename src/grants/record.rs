//! All that has been granted to one caller, or taken away again.
//!
//! Nothing is ever simply removed: a revocation is a fact too, and the newer of two facts wins. So
//! a copy from before a revocation cannot bring a grant back.

use std::cmp::{Ordering, Reverse};
use std::fmt;

use prost::Message;

use super::caller::Caller;
use crate::model::clock::{Micros, as_text};

/// No stored piece holds more records, so that none keeps Redis from deciding for long.
const RECORDS_PER_PIECE: usize = 2_000;

/// This is the format of grants, so a tag or a number never changes its meaning.
#[derive(Clone, PartialEq, Message)]
pub struct Record {
    #[prost(message, required, tag = 1)]
    pub caller: Caller,
    /// They are in order, the oldest first, and none has been overtaken by another.
    #[prost(message, repeated, tag = 2)]
    pub(crate) facts: Vec<Fact>,
}

/// So they are stored, in Redis and in the state file.
#[derive(Message)]
pub(crate) struct Records {
    #[prost(message, repeated, tag = 1)]
    pub list: Vec<Record>,
}

impl Records {
    /// Packs records into pieces of a bounded size.
    pub(crate) fn pieces(
        mut records: impl Iterator<Item = Record>,
    ) -> impl Iterator<Item = Vec<u8>> {
        std::iter::from_fn(move || {
            let list: Vec<_> = records.by_ref().take(RECORDS_PER_PIECE).collect();
            (!list.is_empty()).then(|| Self { list }.encode_to_vec())
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, prost::Enumeration)]
pub(crate) enum Kind {
    /// Only a revocation has this kind.
    Everything = 0,
    Plan = 1,
    /// Another count for one limit.
    Set = 2,
    ResetsOn = 3,
    Block = 4,
    Allow = 5,
    Label = 6,
}

impl Kind {
    /// As the API and files of grants have it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Everything => "everything",
            Self::Plan => "plan",
            Self::Set => "set",
            Self::ResetsOn => "resets_on",
            Self::Block => "block",
            Self::Allow => "allow",
            Self::Label => "label",
        }
    }
}

#[derive(Clone, PartialEq, Eq, Message)]
pub(crate) struct Fact {
    /// When it was made, but always later than all that its replica knew of.
    #[prost(fixed64, tag = 1)]
    pub version: Micros,
    /// When it ends, or 0 for never.
    #[prost(uint64, tag = 2)]
    pub until: Micros,
    #[prost(enumeration = "Kind", tag = 3)]
    pub kind: i32,
    /// The name of the plan or the limit, or the label.
    #[prost(string, tag = 4)]
    pub text: String,
    /// The count, or the day.
    #[prost(uint64, tag = 5)]
    pub number: u64,
    /// It takes away the older facts about the same thing.
    #[prost(bool, tag = 6)]
    pub is_revocation: bool,
}

/// The greater is the newer. Of those that were made together, it is the one that ends first.
impl Ord for Fact {
    fn cmp(&self, other: &Self) -> Ordering {
        let numbers = |fact: &Self| {
            (
                fact.version,
                Reverse(fact.end()),
                fact.kind,
                fact.number,
                fact.is_revocation,
            )
        };
        (numbers(self), &self.text).cmp(&(numbers(other), &other.text))
    }
}

impl PartialOrd for Fact {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Fact {
    pub(super) fn new(kind: Kind, text: &str, number: u64) -> Self {
        Self {
            kind: kind.into(),
            text: text.to_owned(),
            number,
            ..Self::default()
        }
    }

    pub(crate) fn is(&self, kind: Kind) -> bool {
        self.kind == i32::from(kind)
    }

    pub(super) fn is_about_the_same_as(&self, other: &Self) -> bool {
        self.kind == other.kind && (!self.is(Kind::Set) || self.text == other.text)
    }

    fn end(&self) -> Micros {
        if self.until == 0 {
            Micros::MAX
        } else {
            self.until
        }
    }

    /// A fact leaves one that outlasts it in place, so that a caller returns to that.
    pub(super) fn overtakes(&self, older: &Self) -> bool {
        let covers = self.is(Kind::Everything) || self.is_about_the_same_as(older);
        covers && self > older && self.end() >= older.end()
    }

    fn holds_at(&self, now: Micros) -> bool {
        !self.is_revocation && now < self.end()
    }
}

impl fmt::Display for Fact {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { text, number, .. } = self;
        match self.kind() {
            Kind::Everything => write!(out, "everything"),
            Kind::Plan => write!(out, "plan {text}"),
            Kind::Set => write!(out, "{text} set to {number}"),
            Kind::ResetsOn => write!(out, "resets on day {number}"),
            Kind::Block => write!(out, "blocked"),
            Kind::Allow => write!(out, "allowed"),
            Kind::Label => write!(out, "labelled {text}"),
        }?;
        match self.until {
            0 => Ok(()),
            until => write!(out, " until {}", as_text(until)),
        }
    }
}

impl Record {
    pub(super) fn merge(&mut self, other: Self) {
        if other.caller.node != 0 || self.caller.node == 0 {
            self.caller = other.caller;
        }
        let mut all = std::mem::take(&mut self.facts);
        all.extend(other.facts);
        all.sort_unstable();
        all.dedup();
        let stands = |fact: &&Fact| !all.iter().any(|newer| newer.overtakes(fact));
        self.facts = all.iter().filter(stands).cloned().collect();
    }

    /// The facts that have neither ended nor been revoked, the oldest first.
    pub(crate) fn holding(&self, now: Micros) -> impl DoubleEndedIterator<Item = &Fact> {
        self.facts.iter().filter(move |fact| fact.holds_at(now))
    }

    /// The fact of this kind that is in force.
    pub(crate) fn newest(&self, kind: Kind, now: Micros) -> Option<&Fact> {
        self.holding(now).rfind(|fact| fact.is(kind))
    }

    pub(crate) fn label(&self, now: Micros) -> Option<&str> {
        self.newest(Kind::Label, now).map(|label| &*label.text)
    }

    /// When the last of its facts ends, or was revoked.
    pub(super) fn ends_at(&self) -> Micros {
        let end = |fact: &Fact| {
            if fact.is_revocation {
                fact.version
            } else {
                fact.end()
            }
        };
        self.facts.iter().map(end).max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_merge_to_the_same_in_any_order_and_any_number_of_times() {
        for seed in 0..2_000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut record = |_| {
                let kind = rng
                    .choice([Kind::Everything, Kind::Plan, Kind::Set, Kind::Set])
                    .unwrap();
                let is_revocation = kind == Kind::Everything || rng.u8(..4) == 0;
                let fact = Fact {
                    version: rng.u64(..6),
                    until: if is_revocation { 0 } else { rng.u64(..3) },
                    is_revocation,
                    ..Fact::new(kind, rng.choice(["a", "b"]).unwrap(), 0)
                };
                Record {
                    facts: vec![fact],
                    ..Record::default()
                }
            };
            let mut records: Vec<_> = (0..7).map(&mut record).collect();
            let merged = |records: &[Record]| {
                let mut all = Record::default();
                records.iter().for_each(|record| all.merge(record.clone()));
                all
            };
            let expected = merged(&records);
            rng.shuffle(&mut records);
            let in_parts = [
                merged(&records[3..]),
                merged(&records[..5]),
                records[6].clone(),
            ];
            assert_eq!(merged(&in_parts), expected, "seed {seed}");
        }
    }
}
