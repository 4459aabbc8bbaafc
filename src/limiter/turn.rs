//! The turn that an admitted call waits for in a leaky bucket.

use std::time::Duration;

use super::decision::Decision;
use super::holds::Seat;
use super::plan::Plan;
use super::verdict::{Queue, Verdict};
use crate::algorithm::{Action, Terms};
use crate::store::{Charge, Charges, Reading};

pub(super) struct Turn<'a> {
    pub delay: Duration,
    /// This and the refunds are for refusing the call after all, if the service stops.
    pub queue: Queue,
    pub refunds: Charges,
    _seat: Option<Box<Seat<'a>>>,
}

impl<'a> Turn<'a> {
    /// `None` if the call need not wait. `time_left` is as long as its client will.
    pub(super) fn of(
        verdict: &Verdict,
        plan: &Plan,
        readings: &[Reading],
        time_left: Duration,
        seat: Option<Box<Seat<'a>>>,
    ) -> Option<Box<Self>> {
        if verdict.delay == 0 {
            return None;
        }
        Some(Box::new(Self {
            delay: Duration::from_micros(verdict.delay).min(time_left),
            queue: Decision::new(plan, readings, false).longest_queue()?,
            refunds: refunds(&plan.charges, readings),
            _seat: seat,
        }))
    }
}

/// What returns the costs of a request that is refused after all. Its turns stay taken, since later
/// requests have been given theirs.
fn refunds(charges: &[Charge], readings: &[Reading]) -> Charges {
    let refund = |(charge, reading): (&Charge, &Reading)| {
        let terms = &charge.terms;
        let is_returned =
            reading.spent && terms.cost > 0 && !terms.must_record() && !terms.takes_a_turn();
        (is_returned && charge.claim.is_none()).then(|| Charge {
            terms: Terms {
                action: Action::Refund,
                ..terms.clone()
            },
            ..charge.clone()
        })
    };
    charges.iter().zip(readings).filter_map(refund).collect()
}
