//! The decision: a `Request` becomes a plan of charges, a store reads them, and the readings become
//! a `Verdict`.
//!
//! One [`Engine`] is shared by all threads. Each thread decides through its own [`Limiter`].

mod decide;
mod decision;
mod engine;
mod holds;
mod inspect;
mod meters;
mod most_refused;
mod plan;
mod receipt;
mod rehearsal;
mod request;
mod settings;
mod settlement;
mod timeouts;
mod turn;
mod verdict;
mod watch;

pub use decide::Limiter;
pub(crate) use decision::{BLOCKED, Decided, Outcome};
pub use engine::Engine;
pub use inspect::{BanState, CounterState, Explanation, Inquiry, LimitInForce, NoCounter};
pub use meters::Meters;
pub(crate) use meters::{
    CallResult, Calls, EXTRA_COUNTS, ExtraCounts, RefusedCaller, RuleRates, RuleTotals,
};
pub(crate) use most_refused::MostRefused;
pub(crate) use plan::OVERRIDE;
pub use plan::Plan;
pub use receipt::Receipt;
pub(crate) use rehearsal::Rehearsal;
pub use request::{Descriptor, Override, Request};
pub use settings::EngineSettings;
pub(crate) use timeouts::{Timing, timeout_for};
pub use verdict::{Standing, Status, Undecided, Verdict};
pub(crate) use watch::{Leader, Leaders};
