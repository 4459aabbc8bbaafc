//! One case, as its file has it.

use crate::limiter::Request;
use crate::model::clock::Micros;

/// Each starts with no usage and no grants.
pub(crate) struct Case {
    pub(super) name: String,
    pub(super) domain: String,
    pub(super) starts: Micros,
    /// Each with its line.
    pub(super) steps: Vec<(u32, Step)>,
}

pub(super) enum Step {
    Send {
        request: Request,
        times: u64,
        expected: Expected,
    },
    Wait(Micros),
    /// The fields of one line of a file of grants.
    Grant(Vec<(String, String)>),
    /// The true cost of the latest request that still has its receipts.
    Settle(u64),
}

pub(super) struct Expected {
    /// For each of the requests.
    pub answer: Answer,
    /// The rest is for the last of them.
    pub by: Option<String>,
    pub remaining: Option<u64>,
    pub retry_after: Option<Micros>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Answer {
    Allowed,
    Refused,
    /// It passes, and no limit counts it. Keeping this apart catches a misspelt key.
    Unlimited,
}

impl Answer {
    pub(super) const ALL: [Self; 3] = [Self::Allowed, Self::Refused, Self::Unlimited];

    pub(super) fn name(self) -> &'static str {
        ["allowed", "refused", "unlimited"][self as usize]
    }
}
