//! What the replicas keep together besides counters: grants, usage, and reports on themselves.
//!
//! With Redis all of that goes through a few shared keys. Without it this process is the whole
//! fleet, and keeps what must last in the state file.

mod boards;
mod grant_log;
mod home;
mod member;
mod report;
mod settings;
mod state;

pub(crate) use boards::Usage;
pub use member::{Fleet, GrantError};
pub(crate) use report::{RefusedRow, Report};
pub use settings::StateSettings;
