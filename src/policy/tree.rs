//! A validated policy: for each domain, a tree of nodes.

use std::fmt;
use std::sync::OnceLock;

use foldhash::HashMap;
use indexmap::IndexMap;
use ipnet::IpNet;
use smallvec::SmallVec;

use super::keys::Keys;
use super::level::Level;
use super::{Defaults, Position, Rule};
use crate::model::text::printable;

/// How much of a key or value goes into a label.
pub(super) const LABEL_CHARACTERS: usize = 128;

#[derive(Default)]
pub struct Policy {
    pub(super) domains: Vec<Domain>,
    pub(super) domain_by_name: HashMap<Box<[u8]>, usize>,
    /// In file order.
    pub(super) nodes: Vec<Node>,
    pub(super) defaults: Defaults,
    pub(super) rule_count: usize,
    pub(super) version: String,
    /// Whether any domain has keys whose values are respelled.
    pub(super) respells: bool,
    /// It is made when it is first needed.
    pub(super) node_by_id: OnceLock<HashMap<u64, usize>>,
}

#[derive(Default)]
pub struct Domain {
    pub name: String,
    /// Its index in [`Policy::domains`].
    pub index: usize,
    pub(super) top: Level,
    /// The index of each plan's node.
    pub(super) plans: IndexMap<Box<str>, usize, foldhash::fast::RandomState>,
    pub(crate) keys: Keys,
}

impl Domain {
    /// Whether a rule starts with this key, or a proxy sends it alone.
    pub(crate) fn expects_first(&self, key: &[u8]) -> bool {
        self.top.keys().any(|known| known == key) || self.keys.source_of(key).is_some()
    }

    pub(crate) fn plan_names(&self) -> impl Iterator<Item = &str> + Clone {
        self.plans.keys().map(|name| &**name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Selector {
    Any,
    Exact(Box<str>),
    Wildcard(Box<str>),
    Regex(Box<str>),
    Ranges(Box<[IpNet]>),
}

impl Selector {
    /// The value or pattern as written; ranges are sorted.
    pub fn text(&self) -> String {
        match self {
            Self::Any => String::new(),
            Self::Exact(text) | Self::Wildcard(text) | Self::Regex(text) => text.to_string(),
            Self::Ranges(ranges) => ranges
                .iter()
                .map(IpNet::to_string)
                .collect::<Vec<_>>()
                .join(" "),
        }
    }
}

/// A policy may have a million of these, so its fields are kept small.
pub struct Node {
    /// Names it for other replicas and later policies, without the values that it matches. It is never 0.
    pub id: u64,
    pub key: Box<str>,
    pub selector: Selector,
    /// For descriptors that end here. The usual one lies in the node, which saves a cache miss.
    pub rules: SmallVec<[Rule; 1]>,
    /// It is no place in the tree, but holds the rules of the plan that its key names.
    pub is_plan: bool,
    /// Instead of rules: the index of the node of its usual plan.
    pub(super) plan: Option<u32>,
    pub exempt: bool,
    pub shadow: bool,
    pub quota: bool,
    pub detailed_metric: bool,
    pub value_to_metric: bool,
    /// With `share_threshold`: what stands for every value in a counter's identity.
    pub shared_as: Option<Box<str>>,
    pub metadata: Option<Box<serde_json::Map<String, serde_json::Value>>>,
    /// The index of its domain in [`Policy::domains`].
    pub domain: usize,
    pub(super) parent: Option<usize>,
    pub(super) ipv6_prefix: u8,
    pub(super) file: std::sync::Arc<str>,
    pub(super) at: Position,
    pub(super) children: Level,
}

impl Node {
    /// Whether descriptors that end here have limits, of their own or from a plan.
    pub(crate) fn has_limits(&self) -> bool {
        !self.is_plan && (self.plan.is_some() || !self.rules.is_empty())
    }

    /// `file:line:column`.
    pub(crate) fn place(&self) -> String {
        super::diagnostic::place(&self.file, self.at)
    }
}

impl fmt::Display for Node {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_plan {
            return write!(
                formatter,
                "plan {}",
                printable(&*self.key, LABEL_CHARACTERS)
            );
        }
        let relation = match self.selector {
            Selector::Any => "",
            Selector::Exact(_) | Selector::Wildcard(_) => "=",
            Selector::Regex(_) => "~",
            Selector::Ranges(_) => " in ",
        };
        let (key, text) = (
            printable(&*self.key, LABEL_CHARACTERS),
            printable(self.selector.text(), LABEL_CHARACTERS),
        );
        write!(formatter, "{key}{relation}{text}")
    }
}

impl Policy {
    pub(crate) fn version(&self) -> &str {
        &self.version
    }

    /// Whether this only stands in until the first policy arrives.
    pub(crate) fn is_pending(&self) -> bool {
        self.version.is_empty()
    }

    pub fn defaults(&self) -> &Defaults {
        &self.defaults
    }

    pub(crate) fn domains(&self) -> &[Domain] {
        &self.domains
    }

    pub(crate) fn domain(&self, name: &[u8]) -> Option<&Domain> {
        self.domain_by_name
            .get(name)
            .map(|index| &self.domains[*index])
    }

    /// The domain, if any of its values are respelled. Most policies need no search for that.
    pub(crate) fn respelling_domain(&self, name: &[u8]) -> Option<&Domain> {
        let domain = self.respells.then(|| self.domain(name))??;
        domain.keys.respells().then_some(domain)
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

    pub(crate) fn rules_of<'p>(
        &'p self,
        domain: &Domain,
    ) -> impl Iterator<Item = &'p Rule> + use<'p> {
        let index = domain.index;
        let nodes = self.nodes.iter().filter(move |node| node.domain == index);
        nodes.flat_map(|node| &node.rules)
    }

    pub(crate) fn plan(&self, domain: &Domain, name: &str) -> Option<&Node> {
        domain.plans.get(name).map(|index| &self.nodes[*index])
    }

    /// The plan of this node's callers, unless they are granted another.
    pub(crate) fn usual_plan(&self, node: &Node) -> Option<&Node> {
        node.plan.map(|index| &self.nodes[index as usize])
    }

    pub(crate) fn node_with_id(&self, id: u64) -> Option<&Node> {
        let index = || self.nodes.iter().map(|node| node.id).zip(0..).collect();
        Some(&self.nodes[*self.node_by_id.get_or_init(index).get(&id)?])
    }

    /// Every [`Rule::index`] is below this.
    pub fn rule_count(&self) -> usize {
        self.rule_count
    }

    /// The nodes from the top of the domain down to this one.
    pub(crate) fn lineage<'p>(&'p self, node: &'p Node) -> Vec<&'p Node> {
        let mut nodes: Vec<_> =
            std::iter::successors(Some(node), |node| Some(&self.nodes[node.parent?])).collect();
        nodes.reverse();
        nodes
    }

    /// Such as `tenant=acme, path=/api/*, user`.
    pub(crate) fn describe(&self, node: &Node) -> String {
        self.lineage(node)
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(", ")
    }
}
