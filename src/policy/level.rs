//! Chooses among sibling nodes: the exact value, then the narrowest range, then the first pattern,
//! then the key alone.

use std::net::IpAddr;

use foldhash::HashMap;
use regex_automata::meta::Regex;

use super::address;
use super::networks::Networks;
use super::wildcards::{Text, Wildcards};
use crate::model::Entry;

/// Siblings by key. Most levels are empty, and then take only a pointer's room.
///
/// Nodes are named by their index in the policy, which follows file order.
#[derive(Default)]
pub(super) struct Level(Option<Box<Branches>>);

type Branches = HashMap<Box<[u8]>, Branch>;

#[derive(Default)]
pub(super) struct Branch {
    pub exact: HashMap<Text, usize>,
    /// A value that equals a wildcard's text goes to that wildcard, whatever stands before it.
    pub by_wildcard_text: HashMap<Text, usize>,
    pub networks: Option<Box<Networks>>,
    pub wildcards: Option<Box<Wildcards>>,
    /// All as one automaton, with the node of each.
    pub regexes: Option<Box<(Regex, Vec<usize>)>>,
    pub any: Option<usize>,
}

pub(super) struct Choice {
    pub node: usize,
    /// For a range: the address, and the length of the range's prefix.
    pub address: Option<(IpAddr, u8)>,
}

impl Level {
    pub(super) fn new(branches: Branches) -> Self {
        Self((!branches.is_empty()).then(|| Box::new(branches)))
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.0
            .iter()
            .flat_map(|branches| branches.keys())
            .map(|key| &**key)
    }

    pub(crate) fn choose(&self, entry: &Entry) -> Option<Choice> {
        let branch = self.0.as_ref()?.get(&entry.key[..])?;
        let value = &entry.value[..];
        if let Some(node) = branch.by_text(value) {
            return Some(Choice {
                node,
                address: None,
            });
        }
        if let Some(choice) = branch.by_range(value) {
            return Some(choice);
        }
        let node = branch.by_pattern(value).or(branch.any)?;
        Some(Choice {
            node,
            address: None,
        })
    }
}

impl Branch {
    fn by_text(&self, value: &[u8]) -> Option<usize> {
        let texts = if value.contains(&b'*') {
            &self.by_wildcard_text
        } else {
            &self.exact
        };
        texts.get(value).copied()
    }

    fn by_range(&self, value: &[u8]) -> Option<Choice> {
        let ranges = self.networks.as_ref()?;
        let mut address = address::parse(value)?;
        let mut found = ranges.find(address);
        if let IpAddr::V6(written) = address
            && let Some((carried, form_prefix)) = address::carried_by(written)
        {
            address = carried.into();
            // A range that names this IPv6 form comes first, and a wider IPv6 range last.
            let names_the_form = found.is_some_and(|(_, prefix)| prefix >= form_prefix);
            if !names_the_form {
                found = ranges.find(address).or(found);
            }
        }
        let (node, prefix) = found?;
        Some(Choice {
            node,
            address: Some((address, prefix)),
        })
    }

    /// Of a wildcard and a regular expression that both match, the earlier in the file wins.
    fn by_pattern(&self, value: &[u8]) -> Option<usize> {
        let by_wildcard = self.wildcards.as_ref().and_then(|all| all.find(value));
        let by_regex = self.regexes.as_deref().and_then(|(automaton, nodes)| {
            let found = automaton.search_half(&value.into())?;
            Some(nodes[found.pattern().as_usize()])
        });
        by_wildcard.into_iter().chain(by_regex).min()
    }
}
