//! Says why a descriptor gets no limit.

use std::fmt;

use super::Path;
use super::level::Level;
use crate::model::text::{nearest, quoted};

/// Why a walk found no rule.
#[derive(Debug, PartialEq)]
pub enum Stop {
    NoEntries,
    /// Entries are counted from 1.
    UnknownKey {
        entry: usize,
        key: String,
        known: Vec<String>,
    },
    UnknownValue {
        entry: usize,
        key: String,
    },
    /// The descriptor ended at a node with no limit, which has children with these keys.
    NoLimit {
        deeper: Vec<String>,
    },
}

impl Path<'_, '_> {
    /// `None` if the descriptor has a rule or is exempt.
    pub fn stop(&self) -> Option<Stop> {
        let matched = self.nodes().len();
        let level = self
            .nodes()
            .next_back()
            .map_or(&self.domain.top, |node| &node.children);
        let Some(entry) = self.entries.get(matched) else {
            let Some(end) = self.end() else {
                return Some(Stop::NoEntries);
            };
            return (!end.has_limits() && !end.exempt).then(|| Stop::NoLimit {
                deeper: keys(level),
            });
        };
        let key = String::from_utf8_lossy(&entry.key).into_owned();
        Some(if level.keys().any(|key| key == entry.key) {
            Stop::UnknownValue {
                entry: matched + 1,
                key,
            }
        } else {
            Stop::UnknownKey {
                entry: matched + 1,
                key,
                known: keys(level),
            }
        })
    }
}

fn keys(level: &Level) -> Vec<String> {
    let mut keys: Vec<_> = level
        .keys()
        .map(|key| String::from_utf8_lossy(key).into_owned())
        .collect();
    keys.sort();
    keys
}

fn listed(keys: &[String]) -> String {
    let more = if keys.len() > 8 { ", …" } else { "" };
    keys.iter()
        .take(8)
        .map(quoted)
        .collect::<Vec<_>>()
        .join(", ")
        + more
}

impl fmt::Display for Stop {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoEntries => write!(out, "the descriptor has no entries"),
            Self::UnknownKey { entry, key, known } if known.is_empty() => write!(
                out,
                "entry {entry} ({}) goes deeper than the policy; a rule applies only to descriptors that end at it",
                quoted(key)
            ),
            Self::UnknownKey { entry, key, known } => {
                write!(
                    out,
                    "entry {entry} has key {}, but the keys at that level are {}",
                    quoted(key),
                    listed(known)
                )?;
                nearest(key, known.iter().map(String::as_str)).map_or(Ok(()), |meant| {
                    write!(out, "; did you mean {}?", quoted(meant))
                })
            }
            Self::UnknownValue { entry, key } => {
                write!(
                    out,
                    "no rule for key {} matches the value of entry {entry}",
                    quoted(key)
                )
            }
            Self::NoLimit { deeper } if deeper.is_empty() => {
                write!(out, "the rule that it matches sets no limit")
            }
            Self::NoLimit { deeper } => {
                write!(
                    out,
                    "it ends too early; the limits lie deeper, under a further entry with key {}",
                    listed(deeper)
                )
            }
        }
    }
}
