//! The walk of a descriptor down a policy, and what names its counters.

use std::net::IpAddr;

use smallvec::SmallVec;

use super::address::network_bytes;
use super::tree::{Domain, LABEL_CHARACTERS, Node, Policy};
use crate::model::Entry;
use crate::model::text::printable;
use crate::store::{DescriptorHasher, DescriptorId};

struct Step<'p> {
    node: &'p Node,
    /// Under `cidr`: the entry's address, and the prefix length of the range that holds it.
    address: Option<(IpAddr, u8)>,
}

/// What of an entry's value names its caller.
#[derive(Clone, Copy)]
pub(crate) enum Counted<'p> {
    Value,
    /// The range of this prefix round its address.
    Network(IpAddr, u8),
    /// Nothing: all values that match this pattern are one caller.
    Shared(&'p str),
}

impl Counted<'_> {
    pub(crate) fn hash(self, Entry { key, value }: &Entry, hasher: &mut DescriptorHasher) {
        match self {
            Self::Value => hasher.value(key, value),
            Self::Network(address, prefix) => hasher.network(key, &network_bytes(address, prefix)),
            Self::Shared(pattern) => hasher.shared(key, pattern.as_bytes()),
        }
    }
}

/// The nodes that a descriptor's entries led to, as far as they matched.
pub struct Path<'p, 'e> {
    pub(crate) domain: &'p Domain,
    pub(super) entries: &'e [Entry],
    steps: SmallVec<[Step<'p>; 2]>,
}

impl Policy {
    /// Takes the entries in order, and never turns back.
    pub(crate) fn walk<'p, 'e>(&'p self, domain: &'p Domain, entries: &'e [Entry]) -> Path<'p, 'e> {
        let mut steps = SmallVec::new();
        let mut level = &domain.top;
        for entry in entries {
            let Some(choice) = level.choose(entry) else {
                break;
            };
            let node = &self.nodes[choice.node];
            steps.push(Step {
                node,
                address: choice.address,
            });
            level = &node.children;
        }
        Path {
            domain,
            entries,
            steps,
        }
    }
}

impl<'p> Path<'p, '_> {
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = &'p Node> + ExactSizeIterator {
        self.steps.iter().map(|step| step.node)
    }

    /// The node of the last entry, if all matched. Only its rules apply.
    pub(crate) fn end(&self) -> Option<&'p Node> {
        let all_matched = self.steps.len() == self.entries.len();
        self.nodes().next_back().filter(|_| all_matched)
    }

    /// For each entry that matched, what of it tells one counter from another.
    pub(crate) fn counted(&self) -> impl Iterator<Item = (&Entry, Counted<'p>)> {
        let counted = |Step { node, address }: &Step<'p>| match (&node.shared_as, *address) {
            (Some(pattern), _) => Counted::Shared(pattern),
            (None, Some((address @ IpAddr::V4(_), _))) => Counted::Network(address, 32),
            // A range narrower than the prefix must not share its counter with addresses outside it.
            (None, Some((address, of_range))) => {
                Counted::Network(address, node.ipv6_prefix.max(of_range))
            }
            (None, None) => Counted::Value,
        };
        self.entries.iter().zip(self.steps.iter().map(counted))
    }

    /// Names the caller for the counters of the matched rules.
    pub fn identity(&self) -> DescriptorId {
        let mut hasher = DescriptorHasher::new(self.domain.name.as_bytes());
        for (entry, counted) in self.counted() {
            counted.hash(entry, &mut hasher);
        }
        hasher.finish()
    }

    /// Names the caller by the entries as they came, as an override's counter does.
    pub(crate) fn literal_identity(&self) -> DescriptorId {
        let mut hasher = DescriptorHasher::new(self.domain.name.as_bytes());
        for Entry { key, value } in self.entries {
            hasher.value(key, value);
        }
        hasher.finish()
    }

    /// For each level, its node and the value that the policy asks to see in metrics. `None` if it
    /// asks for no value at all.
    pub(crate) fn metric_values(&self) -> Option<impl Iterator<Item = (&'p Node, Option<&[u8]>)>> {
        let shows_all = self.end()?.detailed_metric;
        let shows_value =
            move |node: &Node| (shows_all || node.value_to_metric) && node.shared_as.is_none();
        if !self.nodes().any(shows_value) {
            return None;
        }
        let levels = self.nodes().zip(self.entries);
        Some(levels.map(move |(node, entry)| (node, shows_value(node).then_some(&entry.value[..]))))
    }

    /// [`Policy::describe`] with the values of [`Self::metric_values`] in it.
    pub(crate) fn describe_with_values(&self) -> Option<String> {
        let level = |(node, value): (&Node, Option<&[u8]>)| match value {
            Some(value) => format!(
                "{}={}",
                printable(&*node.key, LABEL_CHARACTERS),
                printable(value, LABEL_CHARACTERS)
            ),
            None => node.to_string(),
        };
        let levels: Vec<_> = self.metric_values()?.map(level).collect();
        Some(levels.join(", "))
    }
}
