//! Gets an answer for every charge of a plan: from recent refusals, from the store, or by the failure mode.

use std::sync::atomic::Ordering;

use smallvec::{SmallVec, smallvec};
use tokio::time::Instant;

use super::answer::{Answer, Answers};
use super::{Limiter, Plan, Undecided};
use crate::algorithm::Admission;
use crate::model::Role;
use crate::model::clock::{Micros, SECOND};
use crate::policy::spec::FailureMode;
use crate::store::{Charge, Charges, Reading, Readings, Store};

/// How long after a call that it left undecided Redis counts as strained.
const STRAINED_FOR: Micros = SECOND;

impl Limiter {
    pub(super) async fn consult(
        &self,
        plan: &Plan<'_>,
        deadline: Instant,
    ) -> Result<Answers, Undecided> {
        let (engine, charges) = (&*self.engine, &plan.charges[..]);
        if let Store::Memory(memory, clock) = &self.store {
            return Ok(answers_of(&memory.decide(charges, clock.now())));
        }
        let asked_at = engine.clock.steady();
        if let Some(answers) = self.recall(charges, asked_at) {
            return Ok(answers);
        }
        let mut local = match self.count_while_strained(plan, asked_at) {
            Ok(readings) => readings,
            Err(refusal) => return Ok(*refusal),
        };
        let shared = self.store.decide(charges, deadline).await;
        let now = engine.clock.steady();
        for (charge, reading) in charges.iter().zip(&shared) {
            reading
                .iter()
                .for_each(|reading| engine.refusals.learn(charge, reading, asked_at, now));
        }
        let mut answers = answers_of(&shared);
        let must_fail = shared.contains(&None) && self.degrade(plan, &mut answers, &mut local, now);
        let admission = admission(plan, &answers);
        if !admission.admitted && shared.contains(&None) && shared.iter().any(Option::is_some) {
            // The part that went unanswered may yet be charged, and nothing will undo that.
            metrics::counter!("penstock_give_backs_total", "result" => "lost").increment(1);
        }

        // Parts of a request that were decided apart may have spent what the whole does not.
        let [shared, local] = [&shared[..], &local].map(|readings| {
            let give_back = |(index, (charge, reading)): (usize, (&Charge, &Option<_>))| {
                let Reading {
                    spent, snapshot, ..
                } = (*reading)?;
                let terms = (spent && !admission.spends(index))
                    .then(|| charge.terms.give_back(snapshot))??;
                Some(Charge {
                    terms,
                    ..charge.clone()
                })
            };
            charges
                .iter()
                .zip(readings)
                .enumerate()
                .filter_map(give_back)
                .collect::<Charges>()
        });
        if !local.is_empty() {
            engine.memory.decide(&local, engine.clock.now());
        }
        if !shared.is_empty() {
            Box::pin(self.store.give_back(shared, deadline)).await;
        }
        // Envoy lets a failed call through. So its charges stay, and a refusal that is certain comes first.
        if must_fail && admission.admitted {
            Err(Undecided::StoreFailed)
        } else {
            Ok(answers)
        }
    }

    /// Answers if a counter that refuses on its own has only just done so, and nothing needs recording.
    fn recall(&self, charges: &[Charge], now: Micros) -> Option<Answers> {
        if charges.iter().any(|charge| charge.terms.must_record()) {
            return None;
        }
        let recall = |charge: &Charge| {
            (charge.role == Role::Enforced).then(|| self.engine.refusals.fresh(charge, now))?
        };
        let fresh: Readings = charges.iter().map(recall).collect();
        fresh.iter().any(Option::is_some).then(|| {
            self.engine.meters.remembered_refusals.increment(1);
            // Another of its limits may be known to stand in the way for longer.
            let known = |(fresh, charge): (Option<Reading>, _)| {
                fresh.or_else(|| self.engine.refusals.standing(charge, now))
            };
            fresh
                .into_iter()
                .zip(charges)
                .map(known)
                .map(Answer::from)
                .collect()
        })
    }

    /// While Redis decides some calls and not others, a caller could get one capacity from it and another from this
    /// replica. So then every call is counted here first, and one that has no room here is refused.
    ///
    /// Returns the local readings, which are none while all is well, or the refusal.
    fn count_while_strained(
        &self,
        plan: &Plan<'_>,
        now: Micros,
    ) -> Result<Vec<Option<Reading>>, Box<Answers>> {
        let strained =
            now.abs_diff(self.engine.last_undecided.load(Ordering::Relaxed)) < STRAINED_FOR;
        let all_local = || {
            plan.origins
                .iter()
                .all(|origin| origin.on_store_failure == FailureMode::Local)
        };
        if !strained || !all_local() || plan.charges.iter().any(|charge| charge.terms.must_record())
        {
            return Ok(Vec::new());
        }
        let readings = self
            .engine
            .memory
            .decide(&plan.charges, self.engine.clock.now());
        let answers = answers_of(&readings);
        if admission(plan, &answers).admitted {
            return Ok(readings.into_vec());
        }
        self.engine.meters.degraded[FailureMode::Local as usize].increment(1);
        Err(Box::new(answers))
    }

    /// Fills in the answers that Redis did not give. True if a rule wants the call to fail instead.
    fn degrade(
        &self,
        plan: &Plan<'_>,
        answers: &mut Answers,
        local: &mut Vec<Option<Reading>>,
        now: Micros,
    ) -> bool {
        let engine = &*self.engine;
        engine.last_undecided.store(now, Ordering::Relaxed);
        local.resize(answers.len(), None);
        let (mut modes_used, mut uncounted): (_, SmallVec<[usize; 8]>) =
            ([false; FailureMode::ALL.len()], smallvec![]);
        for (index, (charge, answer)) in plan.charges.iter().zip(answers.iter_mut()).enumerate() {
            if *answer != Answer::Waived {
                continue;
            }
            let enforced = charge.role != Role::Shadow && !engine.settings.shadow_mode;
            let mode = match plan.origins[index].on_store_failure {
                FailureMode::Error if !enforced => FailureMode::Allow,
                mode => mode,
            };
            modes_used[mode as usize] = true;
            let standing = engine.refusals.standing(charge, now);
            if standing.is_some() || !charge.terms.needs_room() {
                engine.refusals.record(charge, now);
            }
            match (mode, standing, local[index]) {
                // A caller whom Redis last refused stays refused.
                (FailureMode::Local, Some(refusal), _) => {
                    engine.memory.record_refused(charge, engine.clock.now());
                    *answer = Answer::Read(refusal);
                }
                (FailureMode::Local, None, Some(reading)) => *answer = Answer::Read(reading),
                (FailureMode::Local, None, None) => uncounted.push(index),
                (FailureMode::Deny, ..) if charge.terms.needs_room() => *answer = Answer::Denied,
                (FailureMode::Allow | FailureMode::Deny | FailureMode::Error, ..) => {}
            }
        }
        let whole = uncounted.len() == plan.charges.len();
        let charge = |index: &usize| {
            if whole {
                plan.charges[*index].clone()
            } else {
                plan.charges[*index].in_part()
            }
        };
        let readings = engine.memory.decide(
            &uncounted.iter().map(charge).collect::<Charges>(),
            engine.clock.now(),
        );
        for (index, reading) in uncounted.into_iter().zip(readings) {
            (answers[index], local[index]) = (reading.into(), reading);
        }
        for mode in FailureMode::ALL
            .into_iter()
            .filter(|mode| modes_used[*mode as usize])
        {
            engine.meters.degraded[mode as usize].increment(1);
        }
        modes_used[FailureMode::Error as usize]
    }
}

fn answers_of(readings: &Readings) -> Answers {
    readings.iter().copied().map(Answer::from).collect()
}

fn admission(plan: &Plan, answers: &[Answer]) -> Admission {
    Admission::of(
        plan.charges
            .iter()
            .zip(answers)
            .map(|(charge, answer)| charge.vote(answer.fits())),
    )
}
