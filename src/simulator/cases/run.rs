//! Runs one case through the service's own limiter, with counters in memory and a clock that only it moves.

use std::sync::Arc;

use serde::Serialize;

use super::case::{Answer, Case, Expected, Step};
use crate::grants::{Draft, read_grant};
use crate::limiter::{
    Descriptor, Engine, EngineSettings, Limiter, Meters, Plan, Request, Timing, Verdict,
};
use crate::model::clock::{Clock, whole_seconds};
use crate::model::text::quoted;
use crate::policy::Policy;
use crate::store::{MemorySettings, MemoryStore, Storage};

#[derive(Serialize)]
pub(crate) struct Outcome {
    pub name: String,
    /// The first step that went otherwise than expected.
    pub failure: Option<Failure>,
}

#[derive(Serialize)]
pub(crate) struct Failure {
    pub line: u32,
    pub message: String,
}

pub(crate) async fn run(case: &Case, policy: &Arc<Policy>, settings: &EngineSettings) -> Outcome {
    let clock = Clock::manual(case.starts);
    let storage = Storage::Memory(Arc::new(MemoryStore::new(
        &MemorySettings::default(),
        clock.clone(),
    )));
    let engine = Engine::new(
        policy.clone(),
        storage,
        settings.clone(),
        Meters::default(),
        clock.clone(),
    );
    let mut stage = Stage {
        limiter: Limiter::new(engine),
        clock,
        domain: &case.domain,
        receipts: Vec::new(),
    };
    let mut failure = None;
    for (line, step) in &case.steps {
        if let Err(message) = stage.take(step).await {
            failure = Some(Failure {
                line: *line,
                message,
            });
            break;
        }
    }
    Outcome {
        name: case.name.clone(),
        failure,
    }
}

struct Stage<'a> {
    limiter: Limiter,
    clock: Clock,
    domain: &'a str,
    /// Those of each request that has not been settled, the latest last.
    receipts: Vec<Vec<String>>,
}

impl Stage<'_> {
    async fn take(&mut self, step: &Step) -> Result<(), String> {
        match step {
            Step::Send {
                request,
                times,
                expected,
            } => self.send(request, *times, expected).await,
            Step::Wait(wait) => {
                self.clock.set(self.clock.now() + wait);
                Ok(())
            }
            Step::Grant(fields) => self.grant(fields).await,
            Step::Settle(cost) => self.settle(*cost).await,
        }
    }

    /// A leaky bucket's delay takes no time here, as if each request had a connection of its own.
    async fn decide(&self, request: &Request) -> Result<Verdict, String> {
        let timing = Timing::starting_now(None);
        let verdict = self.limiter.decide_and_hold(request, &timing, async |_| ());
        verdict.await.map_err(|undecided| undecided.to_string())
    }

    async fn send(
        &mut self,
        request: &Request,
        times: u64,
        expected: &Expected,
    ) -> Result<(), String> {
        for number in 1..=times {
            let verdict = self.decide(request).await?;
            if !verdict.receipts.is_empty() {
                self.receipts.push(
                    verdict
                        .receipts
                        .iter()
                        .map(|(_, receipt)| receipt.to_text())
                        .collect(),
                );
            }
            let which = || {
                if times == 1 {
                    "the request".to_owned()
                } else {
                    format!("request {number} of {times}")
                }
            };
            if answer_of(&verdict) != expected.answer {
                let (was, expected) = (self.describe(request, &verdict), expected.answer.name());
                return Err(format!("{} should be {expected}, but was {was}", which()));
            }
            if number == times {
                check_details(&verdict, expected)
                    .map_err(|fault| format!("{} {fault}", which()))?;
            }
        }
        Ok(())
    }

    fn describe(&self, request: &Request, verdict: &Verdict) -> String {
        if let Some(refusal) = &verdict.refusal {
            return format!("refused by {}", quoted(&refusal.rule));
        }
        if let Some(standing) = verdict.headline() {
            return format!("allowed, with {} remaining", standing.remaining);
        }
        let policy = self.limiter.engine().policy();
        let request = request.respelled(&policy);
        let stop = Plan::new(&policy, &request)
            .matches
            .iter()
            .find_map(|matched| matched.path.stop());
        stop.map_or(answer_of(verdict).name().to_owned(), |stop| {
            format!("unlimited: {stop}")
        })
    }

    async fn grant(&self, fields: &[(String, String)]) -> Result<(), String> {
        let engine = self.limiter.engine();
        let policy = engine.policy();
        let (who, change) = read_grant(self.domain, fields, self.clock.now())?;
        let mut draft = Draft::new(&policy, &engine.grants);
        draft.grant(&who, &change)?;
        for piece in draft.pieces() {
            engine.grants.merge_piece(&piece);
        }
        self.limiter
            .realign(&draft.moved)
            .await
            .map_err(|error| error.to_string())
    }

    async fn settle(&mut self, cost: u64) -> Result<(), String> {
        let receipts = self
            .receipts
            .pop()
            .ok_or("no request has a receipt that is still to be settled")?;
        let descriptor = |receipt| Descriptor {
            cost: Some(cost),
            ..Descriptor::new([(Descriptor::RECEIPT_KEY, receipt)])
        };
        self.decide(&Request::new(
            self.domain,
            receipts.into_iter().map(descriptor),
        ))
        .await
        .map(drop)
    }
}

fn answer_of(verdict: &Verdict) -> Answer {
    if !verdict.is_allowed() {
        Answer::Refused
    } else if verdict
        .statuses
        .iter()
        .any(|status| status.standing().is_some())
    {
        Answer::Allowed
    } else {
        Answer::Unlimited
    }
}

fn check_details(verdict: &Verdict, expected: &Expected) -> Result<(), String> {
    let or_none = |text: Option<String>| text.unwrap_or_else(|| "none".to_owned());
    if let Some(name) = &expected.by {
        let label = verdict
            .refusal
            .as_ref()
            .map(|refusal| &refusal.rule)
            .or(verdict.shadow_refused_by.as_ref());
        // The label of a plan's limit starts with the plan.
        if !label.is_some_and(|label| label == name || label.ends_with(&format!("/{name}"))) {
            return Err(format!(
                "should be refused by {}, but was by {}",
                quoted(name),
                or_none(label.map(quoted))
            ));
        }
    }
    let remaining = verdict.headline().map(|standing| standing.remaining);
    if let Some(expected) = expected
        .remaining
        .filter(|expected| remaining != Some(*expected))
    {
        return Err(format!(
            "should leave {expected} remaining, but left {}",
            or_none(remaining.map(|left| left.to_string()))
        ));
    }
    let wait = verdict
        .refusal
        .as_ref()
        .and_then(|refusal| refusal.retry_after)
        .map(whole_seconds);
    if let Some(expected) = expected
        .retry_after
        .map(whole_seconds)
        .filter(|expected| wait != Some(*expected))
    {
        return Err(format!(
            "should have a Retry-After of {expected}s, but had {}",
            or_none(wait.map(|wait| format!("{wait}s")))
        ));
    }
    Ok(())
}
