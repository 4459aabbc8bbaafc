//! Where a request's descriptors led in the policy, and where its charges came from.

use crate::limiter::request::Descriptor;
use crate::policy::{Domain, Node, Path, Policy, Rule};

/// Where one descriptor led in the policy.
pub struct Match<'a> {
    pub path: Path<'a, 'a>,
    /// The node whose rules apply. There is none under an override.
    pub node: Option<&'a Node>,
    /// The node's rule without a limit, if it has one that no other rule replaced.
    pub unlimited: Option<&'a Rule>,
}

/// Where one charge came from.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    /// The index of its descriptor in the request.
    pub descriptor: usize,
    /// `None` for an override.
    pub rule: Option<&'a Rule>,
    /// Its cost is recorded even if it is refused, only because the limit has no `cost` key.
    pub is_taken_for_a_report: bool,
}

impl<'a> Origin<'a> {
    pub(crate) const OVERRIDE_LABEL: &'static str = "(override)";

    pub fn label(self) -> &'a str {
        self.rule.map_or(Self::OVERRIDE_LABEL, |rule| &rule.label)
    }

    pub fn name(self) -> &'a str {
        self.rule.map_or("", Rule::name)
    }
}

impl<'a> Match<'a> {
    pub(super) fn of(policy: &'a Policy, domain: &'a Domain, descriptor: &'a Descriptor) -> Self {
        let path = policy.walk(domain, &descriptor.entries);
        let is_overridden = descriptor.usable_override().is_some();
        Self {
            node: path
                .end()
                .filter(|_| !is_overridden && descriptor.receipt().is_none()),
            path,
            unlimited: None,
        }
    }
}

pub(super) fn nodes<'a>(matches: &[Match<'a>]) -> impl Iterator<Item = &'a Node> {
    matches.iter().filter_map(|matched| matched.node)
}
