//! The keys of one descriptor that a proxy makes.

use std::sync::Arc;

use super::key::Key;
use crate::policy::Rule;
use crate::policy::sources::{Estimate, KeySource, TrueCost};
use crate::policy::spec::CostKind;

/// It stands for all the rules that lie at the end of these keys, whatever their values.
#[derive(PartialEq)]
pub(crate) struct Sequence {
    /// Each has a source.
    pub keys: Vec<Arc<Key>>,
    pub kinds: Kinds,
}

impl Sequence {
    pub(crate) fn sources(&self) -> impl Iterator<Item = (&Key, &KeySource)> {
        self.keys
            .iter()
            .filter_map(|key| Some((&**key, key.source.as_ref()?)))
    }

    /// The last of its keys that has a cost gives the descriptor its own.
    pub(in crate::policy) fn costing_key(&self) -> Option<&Key> {
        self.keys
            .iter()
            .rfind(|key| key.has_a_cost())
            .map(|key| &**key)
    }

    /// `None` if the descriptor has no cost of its own.
    pub(crate) fn estimate(&self) -> Option<&Estimate> {
        // Where the whole cost is reported afterwards, the call before the work only checks.
        let only_checks = self.kinds.reported.then_some(&Estimate::Fixed(0));
        self.costing_key()?.estimate.as_ref().or(only_checks)
    }

    pub(crate) fn true_cost(&self) -> Option<&TrueCost> {
        self.costing_key()?.true_cost.as_ref()
    }
}

/// Which kinds of limit there are among some rules.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Kinds {
    pub reserved: bool,
    pub reported: bool,
    /// A rate that is neither of those.
    pub plain: bool,
    pub concurrent: bool,
}

impl Kinds {
    pub(in crate::policy) fn add(&mut self, other: Self) {
        self.reserved |= other.reserved;
        self.reported |= other.reported;
        self.plain |= other.plain;
        self.concurrent |= other.concurrent;
    }

    pub(in crate::policy) fn note(&mut self, rule: &Rule) {
        match rule.cost {
            _ if rule.limit.is_none() => {}
            _ if rule.is_concurrent() => self.concurrent = true,
            Some(CostKind::Reserved) => self.reserved = true,
            Some(CostKind::Reported) => self.reported = true,
            Some(CostKind::Asked) | None => self.plain = true,
        }
    }
}
