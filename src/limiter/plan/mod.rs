//! From a request's descriptors to the charges that a store decides. There is no clock and no I/O
//! here.

mod arrange;
mod costing;
mod origin;
mod planner;

use smallvec::SmallVec;

use self::origin::nodes;
pub(super) use self::origin::{Match, Origin};
use self::planner::Planner;
use super::request::Request;
use crate::algorithm::Algorithm;
use crate::model::clock::Micros;
use crate::model::{FailureMode, Role};
use crate::policy::{Domain, Node, Policy};
use crate::store::{Charge, Charges};

pub struct Plan<'a> {
    pub request: &'a Request,
    /// `None` if the policy does not know it, and then nothing is limited.
    pub domain: Option<&'a Domain>,
    /// There is one for each descriptor, if the domain is known.
    pub matches: Vec<Match<'a>>,
    pub charges: Charges,
    /// There is one for each charge.
    pub origins: SmallVec<[Origin<'a>; 3]>,
    /// The node that exempts the whole request.
    pub exempted_by: Option<&'a Node>,
}

impl<'a> Plan<'a> {
    /// With `quota_mode`, every descriptor that would be enforced is a quota instead.
    pub fn new(policy: &'a Policy, request: &'a Request, quota_mode: bool) -> Self {
        let domain = policy.domain(&request.domain);
        let mut matches = Vec::new();
        if let Some(domain) = domain {
            let descriptors = request.descriptors.iter();
            matches.extend(descriptors.map(|descriptor| Match::of(policy, domain, descriptor)));
        }
        let exempted_by = nodes(&matches).find(|node| node.exempt && !node.shadow);
        let mut planner = Planner {
            request,
            defaults: policy.defaults(),
            usual_role: if quota_mode {
                Role::Quota
            } else {
                Role::Enforced
            },
            charges: Vec::with_capacity(matches.len()),
            origins: SmallVec::new(),
        };
        if exempted_by.is_none() {
            planner.add_all(&mut matches);
        }
        Self {
            request,
            domain,
            matches,
            charges: planner.charges.into(),
            origins: planner.origins,
            exempted_by,
        }
    }

    /// Tells the leaky buckets how long the request can wait for its turn.
    pub(super) fn limit_delay(&mut self, max_delay: Option<Micros>) {
        let takes_a_turn = |charge: &Charge| charge.terms.takes_a_turn();
        self.change_charges(takes_a_turn, |charge| charge.terms.max_delay = max_delay);
    }

    /// A limit that may not refuse a call may not fail it either.
    pub(super) fn excuse_unenforced(&mut self, shadow_mode: bool) {
        let would_fail = |charge: &Charge| {
            let is_unenforced = shadow_mode || charge.role == Role::Shadow;
            is_unenforced && charge.on_store_failure == FailureMode::Error
        };
        self.change_charges(would_fail, |charge| {
            charge.on_store_failure = FailureMode::Allow
        });
    }

    /// For a request that no receipt will follow. It only looks at the places that are taken.
    pub(super) fn drop_claims(&mut self) {
        self.change_charges(
            |charge| charge.claim.is_some(),
            |charge| {
                charge.drop_claim();
                if charge.terms.limit.algorithm == Algorithm::Concurrent {
                    charge.terms.cost = 0;
                }
            },
        );
    }

    fn change_charges(&mut self, which: impl Fn(&Charge) -> bool, change: impl Fn(&mut Charge)) {
        if !self.charges.iter().any(&which) {
            return;
        }
        let mut charges = self.charges.to_vec();
        charges
            .iter_mut()
            .filter(|charge| which(charge))
            .for_each(change);
        self.charges = charges.into();
    }
}
