//! Builds one level from its nodes, and finds those that clash or can never match.

use foldhash::HashMap;
use ipnet::IpNet;
use regex_automata::meta::Regex;

use super::selector::parse_regex;
use crate::policy::level::{Branch, Level};
use crate::policy::networks::Networks;
use crate::policy::{Diagnostics, Node, Selector};
use crate::text::quoted;

#[derive(Default)]
pub(super) struct Siblings(HashMap<Box<[u8]>, Draft>);

#[derive(Default)]
struct Draft {
    branch: Branch,
    ranges: HashMap<IpNet, usize>,
    regexes: indexmap::IndexMap<String, usize>,
}

impl Draft {
    /// The wildcard that matches every value, if there is one.
    fn catch_all(&self) -> Option<usize> {
        self.branch.wildcards.as_ref()?.find(b"*")
    }
}

impl Siblings {
    pub fn add(&mut self, index: usize, nodes: &[Node], diagnostics: &mut Diagnostics) {
        let node = &nodes[index];
        let draft = self.0.entry(node.key.as_bytes().into()).or_default();
        let mut hidden_by = None;
        let twin = match &node.selector {
            Selector::Any => draft.branch.any.replace(index),
            Selector::Exact(value) => draft.branch.exact.insert(value.as_bytes().into(), index),
            Selector::Wildcard(pattern) => {
                let wildcards = draft.branch.wildcards.get_or_insert_default();
                // Only a star matches a star, so a pattern that matches this one's text matches all that it does.
                hidden_by = wildcards.find(pattern.as_bytes());
                wildcards.add(pattern, index);
                draft.branch.exact.insert(pattern.as_bytes().into(), index)
            }
            Selector::Regex(pattern) => {
                hidden_by = draft.catch_all();
                draft.regexes.insert(pattern.clone(), index)
            }
            Selector::Ranges(ranges) => {
                for range in ranges {
                    if let Some(other) = draft.ranges.insert(*range, index) {
                        let message = format!("{range} is also in the rule at {}", nodes[other].place());
                        diagnostics.error(
                            node.at,
                            message,
                            "keep it in one rule; several limits go under `rate_limits`",
                        );
                    }
                }
                None
            }
        };
        if let Some(twin) = twin {
            let message = format!("{} repeats the rule at {}", quoted(node.to_string()), nodes[twin].place());
            diagnostics.error(
                node.at,
                message,
                "merge the two; several limits on one descriptor go under `rate_limits`",
            );
        } else if let Some(earlier) = hidden_by {
            warn_hidden(node, &nodes[earlier], "put this rule first", diagnostics);
        }
    }

    pub fn finish(self, nodes: &[Node], diagnostics: &mut Diagnostics) -> Level {
        let finish = |(key, draft): (Box<[u8]>, Draft)| {
            if let Some((any, catch_all)) = draft.branch.any.zip(draft.catch_all()) {
                warn_hidden(&nodes[any], &nodes[catch_all], "remove one of the two", diagnostics);
            }
            let Draft { mut branch, ranges, regexes } = draft;
            branch.networks = (!ranges.is_empty()).then(|| Box::new(Networks::new(ranges.into_iter().collect())));
            if let Some(first) = regexes.values().next() {
                let expressions: Vec<_> = regexes.keys().filter_map(|text| parse_regex(text).ok()).collect();
                match Regex::builder().configure(Regex::config().utf8_empty(false)).build_many_from_hir(&expressions) {
                    Ok(regex) => branch.regexes = Some(Box::new((regex, regexes.into_values().collect()))),
                    Err(_) => {
                        diagnostics.enter(&nodes[*first].file);
                        let message = "the regular expressions for this key need more than 10 MiB";
                        diagnostics.error(nodes[*first].at, message, "use wildcards, or smaller repetition counts");
                    }
                }
            }
            (key, branch)
        };
        Level(self.0.into_iter().map(finish).collect())
    }
}

fn warn_hidden(node: &Node, by: &Node, fix: &str, diagnostics: &mut Diagnostics) {
    diagnostics.enter(&node.file);
    let (hidden, winner) = (quoted(node.to_string()), quoted(by.to_string()));
    diagnostics.warn(
        node.at,
        format!("{hidden} can never match: {winner} at {} takes all its values", by.place()),
        fix,
    );
}
