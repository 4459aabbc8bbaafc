//! Builds one level from its nodes, and finds those that clash or can never match.

use foldhash::HashMap;
use indexmap::IndexMap;
use ipnet::IpNet;
use regex_automata::meta::Regex;

use super::selector::parse_regex;
use crate::model::text::quoted;
use crate::policy::level::{Branch, Level};
use crate::policy::networks::Networks;
use crate::policy::wildcards::Wildcards;
use crate::policy::{Diagnostics, Node, Selector};

#[derive(Default)]
pub(super) struct Siblings(HashMap<Box<[u8]>, Draft>);

/// The siblings with one key.
#[derive(Default)]
struct Draft {
    branch: Branch,
    ranges: HashMap<IpNet, usize>,
    wildcards: Vec<(Box<str>, usize)>,
    regexes: IndexMap<Box<str>, usize>,
}

impl Siblings {
    pub(crate) fn add(&mut self, index: usize, nodes: &[Node], diagnostics: &mut Diagnostics) {
        let node = &nodes[index];
        let draft = self.0.entry(node.key.as_bytes().into()).or_default();
        let twin = match &node.selector {
            Selector::Any => draft.branch.any.replace(index),
            Selector::Exact(value) => draft.branch.exact.insert(value.as_bytes().into(), index),
            Selector::Wildcard(pattern) => draft
                .branch
                .by_wildcard_text
                .insert(pattern.as_bytes().into(), index),
            Selector::Regex(pattern) => draft.regexes.insert(pattern.clone(), index),
            Selector::Ranges(ranges) => {
                for range in ranges {
                    if let Some(other) = draft.ranges.insert(*range, index) {
                        let message =
                            format!("{range} is also in the rule at {}", nodes[other].place());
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
            let message = format!(
                "{} repeats the rule at {}",
                quoted(node.to_string()),
                nodes[twin].place()
            );
            diagnostics.error(
                node.at,
                message,
                "merge the two; several limits on one descriptor go under `rate_limits`",
            );
        } else if let Selector::Wildcard(pattern) = &node.selector {
            draft.wildcards.push((pattern.clone(), index));
        }
    }

    pub(super) fn finish(self, nodes: &[Node], diagnostics: &mut Diagnostics) -> Level {
        Level::new(
            self.0
                .into_iter()
                .map(|(key, draft)| (key, draft.finish(nodes, diagnostics)))
                .collect(),
        )
    }
}

impl Draft {
    fn finish(mut self, nodes: &[Node], diagnostics: &mut Diagnostics) -> Branch {
        let mut too_large = |first: usize| {
            diagnostics.enter(&nodes[first].file);
            let message = "the patterns for this key need more than 10 MiB";
            diagnostics.error(
                nodes[first].at,
                message,
                "use fewer, or smaller repetition counts",
            );
        };
        if let Some((_, first)) = self.wildcards.first() {
            let wildcards = Wildcards::new(
                self.wildcards
                    .iter()
                    .map(|(pattern, node)| (&**pattern, *node)),
            );
            self.branch.wildcards = wildcards.map(Box::new).map_err(|_| too_large(*first)).ok();
        }
        if let Some(first) = self.regexes.values().next() {
            let expressions: Vec<_> = self
                .regexes
                .keys()
                .filter_map(|text| parse_regex(text).ok())
                .collect();
            let regex = Regex::builder()
                .configure(Regex::config().utf8_empty(false))
                .build_many_from_hir(&expressions);
            let nodes = self.regexes.values().copied().collect();
            self.branch.regexes = regex
                .map(|regex| Box::new((regex, nodes)))
                .map_err(|_| too_large(*first))
                .ok();
        }
        self.warn_of_hidden(nodes, diagnostics);
        if !self.ranges.is_empty() {
            self.branch.networks = Some(Box::new(Networks::new(self.ranges.into_iter().collect())));
        }
        self.branch
    }

    /// Only a star matches a star, so a wildcard that matches another's text matches every value
    /// that it does.
    fn warn_of_hidden(&self, nodes: &[Node], diagnostics: &mut Diagnostics) {
        let Some(wildcards) = &self.branch.wildcards else {
            return;
        };
        let patterns = self
            .wildcards
            .iter()
            .map(|(pattern, node)| (&**pattern, *node));
        let others = self
            .regexes
            .values()
            .chain(&self.branch.any)
            .map(|node| ("*", *node));
        for (text, hidden) in patterns.chain(others) {
            let comes_last = Some(hidden) == self.branch.any;
            let Some(winner) = wildcards
                .find(text.as_bytes())
                .filter(|winner| *winner < hidden || comes_last)
            else {
                continue;
            };
            let (hidden, winner) = (&nodes[hidden], &nodes[winner]);
            let (name, winner_name) = (quoted(hidden.to_string()), quoted(winner.to_string()));
            diagnostics.enter(&hidden.file);
            let message = format!(
                "{name} can never match: {winner_name} at {} takes all its values",
                winner.place()
            );
            diagnostics.warn(
                hidden.at,
                message,
                if comes_last {
                    "remove one of the two"
                } else {
                    "put this rule first"
                },
            );
        }
    }
}
