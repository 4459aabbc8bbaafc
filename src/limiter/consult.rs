//! Gets an answer for every charge of a plan: from recent refusals, from the store, or by the failure mode.

use smallvec::SmallVec;
use tokio::time::Instant;

use super::verdict::{Answer, Answers};
use super::{Limiter, Plan, Undecided};
use crate::clock::Micros;
use crate::policy::spec::FailureMode;
use crate::store::{Charge, Charges, Role, Store};

impl Limiter {
    pub(super) async fn consult(&self, plan: &Plan<'_>, deadline: Instant) -> Result<Answers, Undecided> {
        if plan.charges.is_empty() || matches!(self.store, Store::Memory(..)) {
            return Ok(self.store.decide(&plan.charges, deadline).await.into_iter().map(Answer::from).collect());
        }
        let asked_at = self.engine.clock.now();
        if let Some(answers) = self.recall(&plan.charges, asked_at) {
            return Ok(answers);
        }
        let readings = self.store.decide(&plan.charges, deadline).await;
        let now = self.engine.clock.now();
        for (charge, reading) in plan.charges.iter().zip(&readings) {
            reading.iter().for_each(|reading| self.engine.refusals.learn(charge, reading, asked_at, now));
        }
        let mut answers: Answers = readings.iter().copied().map(Answer::from).collect();
        let must_fail = readings.contains(&None) && self.degrade(plan, &mut answers, now);
        let ruling = plan.ruling(&answers);
        // Envoy lets a failed call through, so a refusal that is certain comes first.
        let fails = must_fail && ruling.admitted;

        // Parts of a request that were decided apart may have spent what the whole does not.
        let (mut shared, mut local) = (Charges::new(), Charges::new());
        for (index, (charge, answer)) in plan.charges.iter().zip(&answers).enumerate() {
            let spent = answer.reading().filter(|reading| reading.spent && (fails || !ruling.spends(index)));
            if let Some(terms) = spent.and_then(|reading| charge.terms.give_back(reading.snapshot)) {
                if readings[index].is_some() { &mut shared } else { &mut local }
                    .push(Charge { terms, ..charge.clone() });
            }
        }
        if !local.is_empty() {
            self.engine.memory.decide(&local, now);
        }
        if !shared.is_empty() {
            Box::pin(self.store.give_back(shared, deadline)).await;
        }
        if fails { Err(Undecided::StoreFailed) } else { Ok(answers) }
    }

    /// Answers if a counter that refuses on its own has only just done so, and nothing needs recording.
    fn recall(&self, charges: &[Charge], now: Micros) -> Option<Answers> {
        if charges.iter().any(|charge| charge.terms.must_record()) {
            return None;
        }
        let recall = |charge: &Charge| self.engine.refusals.fresh(charge, now);
        let answers: Answers = charges
            .iter()
            .map(|charge| (charge.role == Role::Enforced).then(|| recall(charge)).flatten().into())
            .collect();
        answers.iter().any(|answer| !answer.fits()).then(|| {
            self.engine.meters.remembered_refusals.increment(1);
            answers
        })
    }

    /// Fills in the answers that the store did not give. True if a rule wants the call to fail instead.
    fn degrade(&self, plan: &Plan<'_>, answers: &mut Answers, now: Micros) -> bool {
        let (mut modes_used, mut local) = ([false; FailureMode::ALL.len()], SmallVec::<[usize; 8]>::new());
        for (index, (charge, answer)) in plan.charges.iter().zip(answers.iter_mut()).enumerate() {
            if *answer != Answer::Waived {
                continue;
            }
            let enforced = charge.role != Role::Shadow && !self.engine.settings.shadow_mode;
            let mode = match plan.origins[index].on_store_failure {
                FailureMode::Error if !enforced => FailureMode::Allow,
                mode => mode,
            };
            modes_used[mode as usize] = true;
            match mode {
                FailureMode::Local => local.push(index),
                FailureMode::Deny if charge.terms.needs_room() => *answer = Answer::Denied,
                FailureMode::Allow | FailureMode::Deny | FailureMode::Error => {}
            }
        }
        // A caller whom Redis last refused stays refused. A cost that must be recorded still is, here.
        local.retain(|index| {
            let charge = &plan.charges[*index];
            let Some(refusal) = self.engine.refusals.standing(charge, now) else { return true };
            answers[*index] = Answer::Read(refusal);
            self.engine.memory.record_refused(charge, now);
            false
        });
        let whole = local.len() == plan.charges.len();
        let charge = |index: &usize| if whole { plan.charges[*index].clone() } else { plan.charges[*index].in_part() };
        let readings = self.engine.memory.decide(&local.iter().map(charge).collect::<Charges>(), now);
        for (index, reading) in local.into_iter().zip(readings) {
            answers[index] = reading.into();
        }
        for mode in FailureMode::ALL.into_iter().filter(|mode| modes_used[*mode as usize]) {
            self.engine.meters.degraded[mode as usize].increment(1);
        }
        modes_used[FailureMode::Error as usize]
    }
}
