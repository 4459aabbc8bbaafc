//! Chooses among sibling nodes: the exact value, then the narrowest range, then the first pattern, then the key alone.

use std::net::IpAddr;

use foldhash::HashMap;
use regex_automata::meta::Regex;
use smallvec::SmallVec;

use super::Entry;
use super::networks::{self, Networks};
use super::wildcards::Wildcards;

/// Short text lies in the table itself: in a large policy, each pointer to follow is a cache miss.
pub(super) type Text = SmallVec<[u8; 24]>;

/// Siblings by key. Nodes are named by their place in the policy, which follows file order.
#[derive(Default)]
pub(super) struct Level(pub HashMap<Box<[u8]>, Branch>);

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
    pub fn choose(&self, Entry { key, value }: &Entry) -> Option<Choice> {
        let branch = self.0.get(&key[..])?;
        let plain = |node| Choice {
            node,
            address: None,
        };
        let by_range = || {
            let (ranges, address) = (branch.networks.as_ref()?, networks::parse_address(value)?);
            ranges.find(address).map(|(node, prefix)| Choice {
                node,
                address: Some((address, prefix)),
            })
        };
        let by_pattern = || {
            let wildcard = branch
                .wildcards
                .as_ref()
                .and_then(|wildcards| wildcards.find(value));
            let regex = branch.regexes.as_deref().and_then(|(regex, nodes)| {
                regex
                    .search_half(&value[..].into())
                    .map(|found| nodes[found.pattern().as_usize()])
            });
            wildcard.into_iter().chain(regex).min()
        };
        let texts = if value.contains(&b'*') {
            &branch.by_wildcard_text
        } else {
            &branch.exact
        };
        let exact = texts.get(&value[..]).copied().map(plain);
        exact
            .or_else(by_range)
            .or_else(|| by_pattern().or(branch.any).map(plain))
    }
}
