//! The walk of a descriptor down a policy, and what names its counters.

use std::net::{IpAddr, Ipv6Addr};

use smallvec::SmallVec;

use super::tree::{Domain, LABEL_CHARACTERS, Node, Policy};
use crate::model::Entry;
use crate::model::text::printable;
use crate::store::{DescriptorHasher, DescriptorId};

struct Step<'p> {
    node: &'p Node,
    /// Under `cidr`: the entry's address, and the prefix length of the range that holds it.
    address: Option<(IpAddr, u8)>,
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

    /// Names the caller for the counters of the matched rules.
    pub fn identity(&self) -> DescriptorId {
        let mut hasher = DescriptorHasher::new(self.domain.name.as_bytes());
        for (Step { node, address }, Entry { key, value }) in self.steps.iter().zip(self.entries) {
            match (&node.shared_as, address) {
                (Some(pattern), _) => hasher.shared(key, pattern.as_bytes()),
                (None, Some((IpAddr::V4(address), _))) => hasher.network(key, &address.octets()),
                (None, Some((IpAddr::V6(address), range_prefix))) => {
                    // A range narrower than the prefix must not share its counter with addresses
                    // outside it.
                    let prefix = node.ipv6_prefix.max(*range_prefix);
                    hasher.network(key, &ipv6_network(*address, prefix));
                }
                (None, None) => hasher.value(key, value),
            }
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

/// The address without the bits after the prefix, and then the prefix's length.
fn ipv6_network(address: Ipv6Addr, prefix: u8) -> [u8; 17] {
    let mask = u128::MAX.checked_shl(128 - u32::from(prefix)).unwrap_or(0);
    let mut network = [prefix; 17];
    network[..16].copy_from_slice(&(address.to_bits() & mask).to_be_bytes());
    network
}
