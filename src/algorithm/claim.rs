//! A claim: what one admitted request holds of one counter, until its receipt comes back.
//!
//! The store keeps one for each, so that neither making it nor settling it can happen twice,
//! whichever replicas ask and in whichever order. `lua/claim.lua` is the twin of this file.

use super::counter::Counter;
use super::snapshot::Snapshot;
use super::terms::{Action, Stamp, Terms};
use crate::model::clock::Micros;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub expires: Micros,
    /// The units that it added, and the counter as it left it. `None` once it is settled.
    open: Option<(u64, Snapshot)>,
}

/// What terms with a claim have done.
pub(crate) struct Effect {
    /// They made the claim or found it made, or they found it open and settled it.
    pub counts: bool,
    pub changed_the_counter: bool,
    /// The claim afterwards.
    pub claim: Option<Claim>,
}

impl Claim {
    /// Carries out terms that take effect. `known` is their claim, if the store has it.
    pub(crate) fn carry_out(
        known: Option<Self>,
        counter: &mut Counter,
        terms: &Terms,
        now: Micros,
    ) -> Effect {
        let known = known.filter(|claim| now < claim.expires);
        match terms.action {
            Action::Settle {
                estimate,
                stamp,
                leaves_a_mark,
                ..
            } => {
                let open = known.and_then(|claim| claim.open);
                let mark = Self {
                    expires: now + terms.claim_lasts,
                    open: None,
                };
                Effect {
                    counts: open.is_some(),
                    changed_the_counter: open
                        .is_some_and(|open| settle(open, counter, terms, (estimate, stamp), now)),
                    // The mark stands in the way of the same claim, should that still arrive.
                    claim: if leaves_a_mark {
                        Some(mark)
                    } else {
                        known.filter(|_| open.is_none())
                    },
                }
            }
            _ => Effect {
                counts: true,
                changed_the_counter: known.is_none() && terms.cost > 0,
                claim: known.or_else(|| Some(Self::make(counter, terms, now))),
            },
        }
    }

    /// The claim as the state file has it, which is also how Redis does.
    pub(crate) fn to_numbers(self) -> Vec<u64> {
        let open = self
            .open
            .into_iter()
            .flat_map(|(units, Snapshot([a, b, c]))| [units, a, b, c]);
        [self.expires].into_iter().chain(open).collect()
    }

    pub(crate) fn from_numbers(numbers: &[u64]) -> Option<Self> {
        let (expires, open) = match *numbers {
            [expires] => (expires, None),
            [expires, units, a, b, c] => (expires, Some((units, Snapshot([a, b, c])))),
            _ => return None,
        };
        Some(Self { expires, open })
    }

    fn make(counter: &mut Counter, terms: &Terms, now: Micros) -> Self {
        let stamp = match terms.action {
            Action::Record(stamp) => stamp,
            _ => Stamp::NOW,
        };
        let units = match terms.cost {
            0 => 0,
            cost => counter.add_up_to_ceiling(&terms.limit, now, cost, stamp),
        };
        let mut charged = counter.snapshot(terms, now);
        if !terms.limit.algorithm.is_log() {
            // Usage that is recorded late may have gone into a sliding counter's last window.
            charged.0[2] = charged.0[2].min(stamp.0);
        }
        Self {
            expires: now + terms.claim_lasts,
            open: Some((units, charged)),
        }
    }
}

/// Puts the true cost in the place of the units that a claim added. False if they are the same.
fn settle(
    (units, charged): (u64, Snapshot),
    counter: &mut Counter,
    terms: &Terms,
    (estimate, stamp): (u64, Stamp),
    now: Micros,
) -> bool {
    if terms.cost < units {
        counter.give_back(&terms.limit, now, units - terms.cost, charged);
    } else if terms.cost > estimate {
        counter.add_up_to_ceiling(&terms.limit, now, terms.cost - estimate, stamp);
    } else {
        return false;
    }
    true
}
