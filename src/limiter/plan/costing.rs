//! What a descriptor costs under one limit, and whether that is recorded if it is refused.
//!
//! Envoy's call before the work and its call after it are the same byte for byte. So only the
//! limit's `cost` key can say whether a cost is a weight that is asked, or usage that is reported.

use crate::algorithm::{Action, Algorithm, Limit, Terms};
use crate::limiter::request::{Descriptor, Request};
use crate::policy::spec::{ChargeMode, CostKind};

pub(super) struct Costing {
    cost: u64,
    carrier: Carrier,
    action: Action,
    mode: ChargeMode,
    kind: Option<CostKind>,
}

/// Where a cost was written.
#[derive(PartialEq)]
enum Carrier {
    /// Nowhere, so it is 1.
    Nobody,
    Request,
    Descriptor,
}

impl Costing {
    pub(super) fn new(
        request: &Request,
        descriptor: &Descriptor,
        mode: ChargeMode,
        kind: Option<CostKind>,
    ) -> Self {
        let (cost, carrier) = match (descriptor.cost, request.cost) {
            (Some(own), _) => (own, Carrier::Descriptor),
            (None, 0) => (1, Carrier::Nobody),
            (None, shared) => (shared.into(), Carrier::Request),
        };
        let action = if descriptor.refund {
            Action::Refund
        } else {
            Action::Spend
        };
        Self {
            cost,
            carrier,
            action,
            mode,
            kind,
        }
    }

    pub(super) fn terms(&self, limit: Limit) -> Terms {
        // A request takes one place, whatever it costs.
        if limit.algorithm == Algorithm::Concurrent {
            return Terms::spend(limit, 1);
        }
        Terms {
            always: self.mode == ChargeMode::Always || self.is_report(),
            asked: matches!(self.kind, Some(CostKind::Asked | CostKind::Reserved)),
            ..Terms::new(limit, self.action, self.cost)
        }
    }

    /// Whether somebody waits for the verdict, as nobody does for a refund or a report.
    pub(super) fn asks_to_pass(&self) -> bool {
        let is_known_report = self.kind.is_some() && self.is_report() && self.cost > 0;
        self.action == Action::Spend && !is_known_report
    }

    fn is_report(&self) -> bool {
        match self.kind {
            Some(CostKind::Asked | CostKind::Reserved) => false,
            Some(CostKind::Reported) => self.carrier != Carrier::Nobody,
            // This is the side on which no budget is overspent.
            None => self.carrier == Carrier::Descriptor,
        }
    }

    /// Whether a refusal would record the cost for no other reason than that the policy is silent.
    pub(super) fn is_taken_for_a_report(&self) -> bool {
        let spends = self.action == Action::Spend && self.cost > 0;
        let policy_is_silent = self.kind.is_none() && self.mode != ChargeMode::Always;
        spends && policy_is_silent && self.is_report()
    }
}
