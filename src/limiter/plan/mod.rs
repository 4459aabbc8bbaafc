//! From a request's descriptors to the charges that a store decides. There is no clock and no I/O
//! here.

mod arrange;
mod costing;
mod origin;
mod planner;

use smallvec::SmallVec;

pub(crate) use self::origin::OVERRIDE;
pub(super) use self::origin::{CallerLimits, Match, Origin};
use self::planner::Planner;
use super::request::{Descriptor, Request};
use crate::algorithm::Algorithm;
use crate::grants::{Access, Caller, GrantTable};
use crate::model::clock::Micros;
use crate::model::{FailureMode, Role};
use crate::policy::{Domain, Keys, Policy};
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
    /// A rule or an allow lets the whole request pass, and spend nothing.
    pub is_exempt: bool,
    pub access: Option<Box<Access>>,
    /// The index of a descriptor whose path servers read in different ways. It refuses the request.
    pub unclear: Option<usize>,
}

impl<'a> Plan<'a> {
    /// The plan by the policy alone.
    pub fn new(policy: &'a Policy, request: &'a Request) -> Self {
        Self::with(policy, request, None, false)
    }

    /// With `quota_mode`, every descriptor that would be enforced is a quota instead.
    pub(super) fn with(
        policy: &'a Policy,
        request: &'a Request,
        grants: Option<&GrantTable>,
        quota_mode: bool,
    ) -> Self {
        let Some(domain) = policy.domain(&request.domain) else {
            return Self::without_charges(request, None, Vec::new());
        };
        let matched = |descriptor| Match::of(policy, domain, descriptor, grants);
        let mut plan = Self::without_charges(
            request,
            Some(domain),
            request.descriptors.iter().map(matched).collect(),
        );
        let entries = request
            .descriptors
            .iter()
            .map(|descriptor| &descriptor.entries[..]);
        plan.access = grants.and_then(|grants| grants.access(&domain.name, entries));
        if plan.access.is_none() {
            plan.unclear = unclear_descriptor(request, &domain.keys);
        }
        let mut nodes = plan.matches.iter().filter_map(|matched| matched.node);
        plan.is_exempt = match &plan.access {
            Some(access) => !access.is_block,
            None => plan.unclear.is_none() && nodes.any(|node| node.exempt && !node.shadow),
        };
        if !plan.is_exempt {
            plan.add_charges(policy, quota_mode);
        }
        if plan.is_barred() {
            plan.keep_only_what_must_be_recorded();
        }
        plan
    }

    /// The charges of a request with one descriptor, whatever blocks or allows it. With a `caller`,
    /// that descriptor's values play no part.
    pub(super) fn of_one(
        policy: &'a Policy,
        domain: &'a Domain,
        request: &'a Request,
        caller: Option<&Caller>,
        grants: &GrantTable,
    ) -> Self {
        let descriptor = &request.descriptors[0];
        let matched = match caller {
            Some(caller) => Match::of_caller(policy, domain, descriptor, caller, grants),
            None => Match::of(policy, domain, descriptor, Some(grants)),
        };
        let mut plan = Self::without_charges(request, Some(domain), vec![matched]);
        plan.add_charges(policy, false);
        plan
    }

    fn without_charges(
        request: &'a Request,
        domain: Option<&'a Domain>,
        matches: Vec<Match<'a>>,
    ) -> Self {
        Self {
            request,
            domain,
            matches,
            charges: Charges::default(),
            origins: SmallVec::new(),
            is_exempt: false,
            access: None,
            unclear: None,
        }
    }

    fn add_charges(&mut self, policy: &'a Policy, quota_mode: bool) {
        let mut planner = Planner {
            request: self.request,
            defaults: policy.defaults(),
            usual_role: if quota_mode {
                Role::Quota
            } else {
                Role::Enforced
            },
            charges: Vec::with_capacity(self.matches.len()),
            origins: &mut self.origins,
        };
        planner.add_all(&mut self.matches);
        self.charges = planner.charges.into();
    }

    pub(super) fn block(&self) -> Option<&Access> {
        self.access.as_deref().filter(|access| access.is_block)
    }

    /// Whether the request is refused whatever room its limits have.
    pub(super) fn is_barred(&self) -> bool {
        self.block().is_some() || self.unclear.is_some()
    }

    /// The request will not pass, but it may report work that is done.
    pub(super) fn keep_only_what_must_be_recorded(&mut self) {
        let mut is_kept = self.charges.iter().map(|charge| charge.terms.must_record());
        self.origins.retain(|_| is_kept.next() == Some(true));
        self.charges = self
            .charges
            .iter()
            .filter(|charge| charge.terms.must_record())
            .cloned()
            .collect();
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

fn unclear_descriptor(request: &Request, keys: &Keys) -> Option<usize> {
    if !keys.respells() {
        return None;
    }
    let is_unclear = |descriptor: &Descriptor| {
        descriptor
            .entries
            .iter()
            .any(|entry| keys.is_unclear(entry))
    };
    request.descriptors.iter().position(is_unclear)
}
