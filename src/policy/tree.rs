//! A validated policy, and the walk of a descriptor down it.

use std::fmt;
use std::net::IpAddr;

use bytes::Bytes;
use foldhash::HashMap;
use ipnet::IpNet;
use smallvec::SmallVec;

use super::level::Level;
use super::{Defaults, Position, Rule};
use crate::store::{DescriptorHasher, DescriptorId};
use crate::text::printable;

/// How much of a key or value goes into a label.
const LABEL_CHARACTERS: usize = 128;

/// One key and value of a descriptor. Either may hold any bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Entry {
    pub key: Bytes,
    pub value: Bytes,
}

impl Entry {
    pub fn new(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        Self {
            key: Bytes::copy_from_slice(key.as_ref()),
            value: Bytes::copy_from_slice(value.as_ref()),
        }
    }
}

#[derive(Default)]
pub struct Policy {
    pub(super) domains: Vec<Domain>,
    pub(super) domain_by_name: HashMap<Box<[u8]>, usize>,
    /// In file order.
    pub(super) nodes: Vec<Node>,
    pub(super) defaults: Defaults,
    pub(super) rule_count: usize,
    pub(super) version: String,
}

pub struct Domain {
    pub name: String,
    /// Its place in [`Policy::domains`].
    pub index: usize,
    pub(super) top: Level,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Selector {
    Any,
    Exact(String),
    Wildcard(String),
    Regex(String),
    Ranges(Vec<IpNet>),
}

impl Selector {
    /// The value or pattern as written; ranges are sorted.
    pub fn text(&self) -> String {
        match self {
            Self::Any => String::new(),
            Self::Exact(text) | Self::Wildcard(text) | Self::Regex(text) => text.clone(),
            Self::Ranges(ranges) => ranges
                .iter()
                .map(IpNet::to_string)
                .collect::<Vec<_>>()
                .join(" "),
        }
    }
}

pub struct Node {
    pub key: String,
    pub selector: Selector,
    /// For descriptors that end here. The usual one lies in the node, which saves a cache miss.
    pub rules: SmallVec<[Rule; 1]>,
    pub exempt: bool,
    pub shadow: bool,
    pub quota: bool,
    pub detailed_metric: bool,
    pub value_to_metric: bool,
    /// With `share_threshold`: what stands for every value in a counter's identity.
    pub shared_as: Option<String>,
    pub metadata: Option<Box<serde_json::Map<String, serde_json::Value>>>,
    /// Its place in [`Policy::domains`].
    pub domain: usize,
    pub(super) parent: Option<usize>,
    pub(super) ipv6_prefix: u8,
    pub(super) file: std::sync::Arc<str>,
    pub(super) at: Position,
    pub(super) children: Level,
}

impl Node {
    /// `file:line:column`.
    pub fn place(&self) -> String {
        super::diagnostic::place(&self.file, self.at)
    }
}

impl fmt::Display for Node {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let relation = match self.selector {
            Selector::Any => "",
            Selector::Exact(_) | Selector::Wildcard(_) => "=",
            Selector::Regex(_) => "~",
            Selector::Ranges(_) => " in ",
        };
        let (key, text) = (
            printable(&self.key, LABEL_CHARACTERS),
            printable(self.selector.text(), LABEL_CHARACTERS),
        );
        write!(formatter, "{key}{relation}{text}")
    }
}

impl Policy {
    pub fn version(&self) -> &str {
        &self.version
    }

    /// Whether this only stands in until the first policy arrives.
    pub fn is_pending(&self) -> bool {
        self.version.is_empty()
    }

    pub fn defaults(&self) -> &Defaults {
        &self.defaults
    }

    pub fn domains(&self) -> &[Domain] {
        &self.domains
    }

    pub fn domain(&self, name: &[u8]) -> Option<&Domain> {
        self.domain_by_name
            .get(name)
            .map(|index| &self.domains[*index])
    }

    /// In file order.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// In file order, each with its node.
    pub fn rules(&self) -> impl Iterator<Item = (&Node, &Rule)> {
        self.nodes
            .iter()
            .flat_map(|node| node.rules.iter().map(move |rule| (node, rule)))
    }

    /// Every [`Rule::index`] is below this.
    pub fn rule_count(&self) -> usize {
        self.rule_count
    }

    /// The nodes from the top of the domain down to this one.
    pub fn lineage<'p>(&'p self, node: &'p Node) -> Vec<&'p Node> {
        let mut nodes: Vec<_> =
            std::iter::successors(Some(node), |node| Some(&self.nodes[node.parent?])).collect();
        nodes.reverse();
        nodes
    }

    /// Such as `tenant=acme, path=/api/*, user`.
    pub fn describe(&self, node: &Node) -> String {
        self.lineage(node)
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// Takes the entries in order, and never turns back.
    pub fn walk<'p, 'e>(&'p self, domain: &'p Domain, entries: &'e [Entry]) -> Path<'p, 'e> {
        let (mut steps, mut level) = (SmallVec::new(), &domain.top);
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

struct Step<'p> {
    node: &'p Node,
    address: Option<(IpAddr, u8)>,
}

/// The nodes that a descriptor's entries led to, as far as they matched.
pub struct Path<'p, 'e> {
    pub(super) domain: &'p Domain,
    pub(super) entries: &'e [Entry],
    steps: SmallVec<[Step<'p>; 2]>,
}

impl<'p> Path<'p, '_> {
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = &'p Node> + ExactSizeIterator {
        self.steps.iter().map(|step| step.node)
    }

    /// The node of the last entry, if all matched. Only its rules apply.
    pub fn end(&self) -> Option<&'p Node> {
        self.nodes()
            .next_back()
            .filter(|_| self.steps.len() == self.entries.len())
    }

    /// What the counters of the matched rules are kept by.
    pub fn identity(&self) -> DescriptorId {
        let mut hasher = DescriptorHasher::new(self.domain.name.as_bytes());
        for (Step { node, address }, Entry { key, value }) in self.steps.iter().zip(self.entries) {
            match (&node.shared_as, address) {
                (Some(pattern), _) => hasher.shared(key, pattern.as_bytes()),
                (None, Some((IpAddr::V4(address), _))) => hasher.network(key, &address.octets()),
                (None, Some((IpAddr::V6(address), range_prefix))) => {
                    // A range narrower than the prefix must not share its counter with addresses outside it.
                    let prefix = node.ipv6_prefix.max(*range_prefix);
                    let mask = u128::MAX.checked_shl(128 - u32::from(prefix)).unwrap_or(0);
                    let mut network = [prefix; 17];
                    network[..16].copy_from_slice(&(address.to_bits() & mask).to_be_bytes());
                    hasher.network(key, &network);
                }
                (None, None) => hasher.value(key, value),
            }
        }
        hasher.finish()
    }

    /// What an override's counter is kept by: the entries as they came.
    pub fn literal_identity(&self) -> DescriptorId {
        let mut hasher = DescriptorHasher::new(self.domain.name.as_bytes());
        self.entries
            .iter()
            .for_each(|Entry { key, value }| hasher.value(key, value));
        hasher.finish()
    }

    /// For each level, its node and the value that the policy asks to see in metrics. `None` if it asks for none.
    pub fn metric_values(&self) -> Option<impl Iterator<Item = (&'p Node, Option<&[u8]>)>> {
        let detailed = self.end()?.detailed_metric;
        let shown =
            move |node: &Node| (detailed || node.value_to_metric) && node.shared_as.is_none();
        let levels = self
            .nodes()
            .zip(self.entries)
            .map(move |(node, entry)| (node, shown(node).then_some(&entry.value[..])));
        self.nodes().any(shown).then_some(levels)
    }

    /// [`Policy::describe`] with the values of [`Self::metric_values`] in it.
    pub fn describe_with_values(&self) -> Option<String> {
        let level = |(node, value): (&Node, Option<&[u8]>)| match value {
            Some(value) => format!(
                "{}={}",
                printable(&node.key, LABEL_CHARACTERS),
                printable(value, LABEL_CHARACTERS)
            ),
            None => node.to_string(),
        };
        Some(
            self.metric_values()?
                .map(level)
                .collect::<Vec<_>>()
                .join(", "),
        )
    }
}
