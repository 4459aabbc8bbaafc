//! Lets a layer above keep further counts for each rule, under names of its own.

use crate::limiter::decision::Decided;
use crate::policy::Node;

/// How many further counts each rule has room for.
pub(crate) const EXTRA_COUNTS: usize = 6;

pub(crate) trait ExtraCounts: Send + Sync {
    /// Names one level of a rule's path. A `value` from the request replaces the policy's own.
    fn name_level(&self, node: &Node, value: Option<&[u8]>) -> String;

    /// What one charge adds to each count, given the units `held` after it, and the number beyond
    /// which a caller is `near` its limit.
    fn of_charge(&self, decided: &Decided, held: u64, near: u64) -> [u64; EXTRA_COUNTS];

    /// Adds to the series of the rule with these levels.
    fn publish(&self, domain: &str, levels: &[String], counts: [u64; EXTRA_COUNTS]);

    /// Drops the series of all rules but those with these domains and levels.
    fn keep_only(&self, rules: &mut dyn Iterator<Item = (String, Vec<String>)>);

    /// Writes the series in Prometheus's format.
    fn render(&self, page: &mut String);
}
