//! What a request is answered.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::receipt::Receipt;

use crate::algorithm::{Algorithm, Limit};
use crate::model::Role;
use crate::model::clock::Micros;
use crate::policy::spec::HeaderNames;

/// The answer to a whole request.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdict {
    /// `None` if the request is admitted.
    pub refusal: Option<Refusal>,
    /// There is one for each descriptor.
    pub statuses: Vec<Status>,
    /// The limits that a tighter one of the same descriptor keeps out of its status.
    pub looser: Vec<Standing>,
    /// The index of the descriptor whose limit the headers show.
    pub headline: Option<usize>,
    /// How long a leaky bucket holds the call.
    pub delay: Micros,
    /// The `metadata` of the rules that passed. Earlier descriptors win, and nested maps combine.
    pub metadata: Option<Map<String, Value>>,
    /// For each first key of the descriptors that made claims, their receipt.
    pub receipts: Vec<(String, Receipt)>,
    /// The label of the first limit that would have refused, were it not in shadow mode.
    pub shadow_refused_by: Option<String>,
}

impl Verdict {
    pub fn is_allowed(&self) -> bool {
        self.refusal.is_none()
    }

    pub fn headline(&self) -> Option<&Standing> {
        self.statuses[self.headline?].standing()
    }

    /// Every limit that a caller may be told of.
    pub(crate) fn enforced_standings(&self) -> impl Iterator<Item = &Standing> {
        let shown = self.statuses.iter().filter_map(Status::standing);
        shown
            .chain(&self.looser)
            .filter(|standing| standing.role != Role::Shadow)
    }

    /// Turns this into the refusal of a call that cannot be held for the rest of its delay.
    pub(super) fn refuse_for_stopping(&mut self, queue: Queue, rest: Micros) {
        self.refusal = Some(Refusal {
            rule: "(stopping)".to_owned(),
            retry_after: Some(rest),
        });
        self.headline = Some(queue.descriptor);
        self.looser.retain(|standing| *standing != queue.standing);
        let refusing = Status::Limited(Standing {
            exhausted: true,
            remaining: 0,
            reset_after: rest,
            ..queue.standing.clone()
        });
        if let Status::Limited(shown) =
            std::mem::replace(&mut self.statuses[queue.descriptor], refusing)
            && shown != queue.standing
        {
            self.looser.push(shown);
        }
    }
}

/// The leaky bucket in which a request waits longest.
pub(super) struct Queue {
    pub descriptor: usize,
    pub standing: Standing,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    /// The label of the rule that refused.
    pub rule: String,
    /// The wait until the same request passes. `None` if it never will.
    pub retry_after: Option<Micros>,
}

/// The part of a verdict that is about one descriptor.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Status {
    /// No rule applies, or nothing is known of its counter.
    #[default]
    NoLimit,
    Unlimited,
    /// A grant refuses the request.
    Blocked,
    /// Of several limits, this shows the one that is closest to refusing.
    Limited(Standing),
}

impl Status {
    pub fn standing(&self) -> Option<&Standing> {
        match self {
            Self::Limited(standing) => Some(standing),
            Self::NoLimit | Self::Unlimited | Self::Blocked => None,
        }
    }
}

/// Where a caller stands with one limit.
#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    pub limit: Limit,
    /// It is empty if the limit has no name.
    pub name: String,
    pub role: Role,
    /// The headers that show this limit alone.
    pub headers: Option<Arc<HeaderNames>>,
    /// The charge did not fit.
    pub exhausted: bool,
    pub remaining: u64,
    /// The wait until nothing is in use, or if the limit is exhausted, until a retry passes.
    pub reset_after: Micros,
}

impl Standing {
    /// An exhausted limit is the closest to refusing, and of two, the one with the longer wait.
    pub(crate) fn is_tighter_than(&self, other: &Self) -> bool {
        match (self.exhausted, other.exhausted) {
            (true, true) => self.reset_after > other.reset_after,
            (false, false) => self.room() < other.room(),
            (exhausted, _) => exhausted,
        }
    }

    /// What is left, for comparing. Free places say little of what a caller can still do, so any
    /// rate counts as tighter.
    pub(super) fn room(&self) -> (bool, u64) {
        (self.is_concurrent(), self.remaining)
    }

    pub(crate) fn is_concurrent(&self) -> bool {
        self.limit.algorithm == Algorithm::Concurrent
    }

    /// A descriptor's status shows its tightest limit, but one in shadow mode only if all are.
    pub(super) fn is_shown_before(&self, other: &Self) -> bool {
        match (self.role == Role::Shadow, other.role == Role::Shadow) {
            (true, false) => false,
            (false, true) => true,
            _ => self.is_tighter_than(other),
        }
    }
}

/// Why a request has no verdict. Nothing that an end user controls can be the cause.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Undecided {
    /// Redis gave no reading, and a rule's failure mode is `error`.
    #[error("the rate-limit store is unavailable")]
    StoreFailed,
    #[error("no policy has arrived yet")]
    NoPolicy,
    /// The message is one word, since it is encoded for every call of a flood.
    #[error("overloaded")]
    Shed,
}
