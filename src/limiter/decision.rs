//! From a plan and its readings to the verdict. There is no clock and no I/O here.

use std::cmp::Reverse;
use std::ops::Range;

use serde_json::{Map, Value};

use super::plan::{Match, Origin, Plan};
use super::receipt::{Receipt, ReceiptItem};
use super::request::Descriptor;
use super::verdict::{Queue, Refusal, Standing, Status, Verdict};
use crate::algorithm::Admission;
use crate::model::Role;
use crate::model::clock::Micros;
use crate::policy::Rule;
use crate::store::{Charge, Reading};

/// Stands for a block, where otherwise a rule's label would.
pub(crate) const BLOCKED: &str = "(blocked)";
const UNCLEAR_PATH: &str = "(unclear path)";

/// A plan with a reading for each charge. A client gets its verdict; metrics and replays count its
/// charges.
pub(crate) struct Decision<'a, 'p> {
    pub plan: &'a Plan<'p>,
    readings: &'a [Reading],
    admission: Admission,
    /// The whole service is in shadow mode, so no rule is enforced.
    pub shadow_mode: bool,
}

/// One charge of a decision, with everything that belongs to it.
pub(crate) struct Decided<'a, 'p> {
    pub charge: &'a Charge,
    pub origin: Origin<'p>,
    pub descriptor: &'a Descriptor,
    pub matched: &'a Match<'p>,
    pub reading: &'a Reading,
    pub outcome: Outcome,
    /// Its limit had room, and its caller was not banned.
    pub fits: bool,
    /// The length of the ban that its refusal has just begun.
    pub begins_a_ban: Option<Micros>,
}

/// What became of one charge, as the `outcome` label of the metrics tells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Allowed,
    Denied,
    /// It had room, but another rule refused the request.
    DeniedElsewhere,
    /// It would have refused the request, were it enforced.
    ShadowDenied,
    /// It is a quota without room, while another had some.
    QuotaExhausted,
    Refunded,
}

impl Outcome {
    pub(crate) const NAMES: [&str; 6] = [
        "allowed",
        "denied",
        "denied_elsewhere",
        "shadow_denied",
        "quota_exhausted",
        "refunded",
    ];
}

impl<'a, 'p> Decision<'a, 'p> {
    pub(crate) fn new(plan: &'a Plan<'p>, readings: &'a [Reading], shadow_mode: bool) -> Self {
        let charges = plan.charges.iter().zip(readings);
        let mut admission =
            Admission::of(charges.map(|(charge, reading)| charge.vote(reading.fits)));
        admission.admitted &= !plan.is_barred();
        Self {
            plan,
            readings,
            admission,
            shadow_mode,
        }
    }

    /// Whether the limits admit the request. In shadow mode it passes even if they do not.
    pub(crate) fn is_admitted(&self) -> bool {
        self.admission.admitted
    }

    /// The charges of the limits. A ban's counts as a part of its limit's.
    pub(crate) fn charges(&self) -> impl Iterator<Item = Decided<'a, 'p>> {
        let plan = self.plan;
        self.limits().map(move |index| Decided {
            charge: &plan.charges[index],
            origin: plan.origins[index],
            descriptor: &plan.request.descriptors[plan.origins[index].descriptor],
            matched: &plan.matches[plan.origins[index].descriptor],
            reading: &self.readings[index],
            outcome: self.outcome(&plan.charges[index], self.fits(index)),
            fits: self.fits(index),
            begins_a_ban: self
                .ban_of(index)
                .filter(|ban| self.readings[*ban].fits)
                .map(|ban| self.retry_after(ban))
                .filter(|length| *length > 0),
        })
    }

    /// The indices of the charges that are no bans.
    fn limits(&self) -> impl Iterator<Item = usize> {
        (0..self.readings.len()).filter(|index| !self.plan.charges[*index].is_ban())
    }

    fn ban_of(&self, index: usize) -> Option<usize> {
        let next = self.plan.charges.get(index + 1)?;
        next.is_ban().then_some(index + 1)
    }

    fn fits(&self, index: usize) -> bool {
        self.readings[index].fits && self.ban_of(index).is_none_or(|ban| self.readings[ban].fits)
    }

    /// The receipts for the claims that were made, each with the first key of its descriptors.
    pub(super) fn receipts(&self) -> Vec<(String, Receipt)> {
        let mut receipts = Vec::<(String, Receipt)>::new();
        for (index, (charge, reading)) in self.plan.charges.iter().zip(self.readings).enumerate() {
            let Some(id) = charge.claim.filter(|_| reading.spent) else {
                continue;
            };
            let origin = self.plan.origins[index];
            let descriptor = &self.plan.request.descriptors[origin.descriptor];
            let node = self.plan.matches[origin.descriptor]
                .node
                .map_or(0, |node| node.id);
            let shadow = origin.rule.is_some_and(|rule| rule.shadow);
            let key = String::from_utf8_lossy(&descriptor.entries[0].key);
            let position = receipts.iter().position(|(known, _)| *known == key);
            let position = position.unwrap_or_else(|| {
                receipts.push((key.into_owned(), Receipt::default()));
                receipts.len() - 1
            });
            receipts[position].1.items.push(ReceiptItem {
                node,
                shadow,
                ..ReceiptItem::of(id, charge, reading)
            });
        }
        receipts
    }

    fn shadow_refused_by(&self) -> Option<String> {
        let is_shadow_denied = |index: &usize| {
            self.outcome(&self.plan.charges[*index], self.readings[*index].fits)
                == Outcome::ShadowDenied
        };
        let index = (0..self.readings.len()).find(is_shadow_denied)?;
        Some(self.plan.origins[index].label().to_owned())
    }

    fn outcome(&self, charge: &Charge, fits: bool) -> Outcome {
        let request_passes = self.admission.admitted || self.shadow_mode;
        if !charge.terms.needs_room() {
            Outcome::Refunded
        } else if fits && request_passes {
            Outcome::Allowed
        } else if fits {
            Outcome::DeniedElsewhere
        } else if charge.role == Role::Quota && !self.admission.quotas_exhausted {
            Outcome::QuotaExhausted
        } else if charge.role == Role::Shadow || self.shadow_mode {
            Outcome::ShadowDenied
        } else {
            Outcome::Denied
        }
    }

    pub(crate) fn verdict(&self) -> Verdict {
        let (statuses, looser) = self.statuses();
        let mut verdict = Verdict {
            metadata: self.metadata(&statuses),
            statuses,
            looser,
            shadow_refused_by: self.shadow_refused_by(),
            ..Verdict::default()
        };
        if self.admission.admitted {
            verdict.headline = tightest_with_room(&verdict.statuses);
            verdict.delay = self.delay();
            verdict.receipts = self.receipts();
        } else if let Some(block) = self.plan.block() {
            self.bar(&mut verdict, block.descriptor, BLOCKED, block.lasts);
        } else if let Some(descriptor) = self.plan.unclear {
            self.bar(&mut verdict, descriptor, UNCLEAR_PATH, None);
        } else {
            self.refuse(&mut verdict);
        }
        if self.shadow_mode {
            verdict.refusal = None;
            verdict.headline = None;
            verdict.delay = 0;
        }
        verdict
    }

    /// Also returns the standings that no status shows.
    fn statuses(&self) -> (Vec<Status>, Vec<Standing>) {
        let mut looser = Vec::new();
        let mut statuses = vec![Status::NoLimit; self.plan.request.descriptors.len()];
        for (status, matched) in statuses.iter_mut().zip(&self.plan.matches) {
            if matched.unlimited.is_some() {
                *status = Status::Unlimited;
            }
        }
        for index in self.limits() {
            let Some(mut standing) = self.standing(index) else {
                continue;
            };
            match &mut statuses[self.plan.origins[index].descriptor] {
                Status::Limited(shown) => {
                    if standing.is_shown_before(shown) {
                        std::mem::swap(shown, &mut standing);
                    }
                    looser.push(standing);
                }
                status => *status = Status::Limited(standing),
            }
        }
        (statuses, looser)
    }

    /// `None` for a charge that passed without a look at its counter.
    fn standing(&self, index: usize) -> Option<Standing> {
        let charge = &self.plan.charges[index];
        let limit = &charge.terms.limit;
        let exhausted = !self.fits(index);
        let (remaining, reset_after) = if exhausted {
            let of_ban = self.ban_of(index).map_or(0, |ban| self.retry_after(ban));
            (0, self.retry_after(index).max(of_ban).max(1))
        } else {
            let reading = &self.readings[index];
            let counter = reading.snapshot?;
            (
                counter.remaining(limit, reading.now),
                counter.reset_after(limit, reading.now),
            )
        };
        Some(Standing {
            limit: limit.clone(),
            name: self.plan.origins[index].name().to_owned(),
            role: charge.role,
            headers: self.plan.origins[index]
                .rule
                .and_then(Rule::headers)
                .cloned(),
            exhausted,
            remaining,
            reset_after,
        })
    }

    /// The request waits for its turn in every leaky bucket that it went into.
    fn delay(&self) -> Micros {
        let delays = (0..self.readings.len()).map(|index| self.delay_of(index));
        delays.max().unwrap_or(0)
    }

    fn delay_of(&self, index: usize) -> Micros {
        let charge = &self.plan.charges[index];
        let queues = self.admission.spends(index) && charge.role != Role::Shadow;
        let counter = self.readings[index].snapshot.filter(|_| queues);
        counter.map_or(0, |counter| charge.terms.delay(counter))
    }

    pub(super) fn longest_queue(&self) -> Option<Queue> {
        let index = (0..self.readings.len()).max_by_key(|index| self.delay_of(*index))?;
        Some(Queue {
            descriptor: self.plan.origins[index].descriptor,
            standing: self.standing(index)?,
        })
    }

    /// Refuses for a reason that is no limit.
    fn bar(
        &self,
        verdict: &mut Verdict,
        descriptor: usize,
        label: &str,
        retry_after: Option<Micros>,
    ) {
        verdict.statuses[descriptor] = Status::Blocked;
        verdict.refusal = Some(Refusal {
            rule: label.to_owned(),
            retry_after,
        });
        verdict.shadow_refused_by = self.shadow_mode.then(|| label.to_owned());
    }

    /// Names the limit that stands in the way longest, and the wait until the whole request passes.
    fn refuse(&self, verdict: &mut Verdict) {
        // A limit that had room counts toward the wait too: if it records refused costs, this
        // very refusal may have used it up.
        let waits = self.must_have_room().map(|index| self.retry_after(index));
        let retry_after = waits.fold(1, u64::max);
        let refusing = self
            .must_have_room()
            .filter(|index| !self.readings[*index].fits);
        let blamed = refusing.min_by_key(|index| Reverse(self.retry_after(*index)));
        // A request is refused only for a charge that does not fit, so there is always one.
        let blamed = blamed.unwrap_or_default();

        let descriptor = self.plan.origins[blamed].descriptor;
        // Envoy makes its own Retry-After from the statuses.
        if let Status::Limited(standing) = &mut verdict.statuses[descriptor] {
            standing.reset_after = retry_after;
        }
        verdict.headline = Some(descriptor);
        verdict.refusal = Some(Refusal {
            rule: self.plan.origins[blamed].label().to_owned(),
            retry_after: Some(retry_after),
        });
    }

    /// The charges that a retry needs room on: all that are enforced, and since one quota with room
    /// is enough, those of the quota that has room first.
    fn must_have_room(&self) -> impl Iterator<Item = usize> {
        let wait_for_all =
            |charges: &Range<usize>| charges.clone().map(|index| self.retry_after(index)).max();
        let soonest_quota = self.groups_with(Role::Quota).min_by_key(wait_for_all);
        self.groups_with(Role::Enforced)
            .chain(soonest_quota)
            .flatten()
    }

    /// For each group with this role, the indices of its charges.
    fn groups_with(&self, role: Role) -> impl Iterator<Item = Range<usize>> {
        let by_group = self
            .plan
            .charges
            .chunk_by(|left, right| left.group == right.group);
        let mut end = 0;
        by_group.filter_map(move |charges| {
            let start = end;
            end += charges.len();
            (charges[0].role == role).then_some(start..end)
        })
    }

    fn retry_after(&self, index: usize) -> Micros {
        self.readings[index].retry_after(&self.plan.charges[index].terms)
    }

    fn metadata(&self, statuses: &[Status]) -> Option<Map<String, Value>> {
        let mut merged = None;
        for (descriptor, matched) in self.plan.matches.iter().enumerate() {
            if let Some(metadata) = matched.node.and_then(|node| node.metadata.as_deref())
                && statuses[descriptor] != Status::NoLimit
                && self.has_passed(descriptor)
            {
                merge(merged.get_or_insert_default(), metadata);
            }
        }
        merged
    }

    fn has_passed(&self, descriptor: usize) -> bool {
        let passes = |index: usize| {
            self.plan.charges[index].role == Role::Shadow || self.admission.has_room(index)
        };
        let charges = 0..self.plan.charges.len();
        charges
            .filter(|index| self.plan.origins[*index].descriptor == descriptor)
            .all(passes)
    }
}

/// The descriptor that has least left, among those that have room and are not in shadow mode.
fn tightest_with_room(statuses: &[Status]) -> Option<usize> {
    let left = statuses.iter().enumerate().filter_map(|(index, status)| {
        let standing = status.standing()?;
        let may_be_shown = standing.role != Role::Shadow && !standing.exhausted;
        may_be_shown.then_some((standing.room(), index))
    });
    left.min().map(|(_, index)| index)
}

fn merge(earlier: &mut Map<String, Value>, later: &Map<String, Value>) {
    for (key, value) in later {
        match (earlier.get_mut(key), value) {
            (Some(Value::Object(earlier)), Value::Object(later)) => merge(earlier, later),
            (Some(_), _) => {}
            (None, _) => {
                earlier.insert(key.clone(), value.clone());
            }
        }
    }
}
