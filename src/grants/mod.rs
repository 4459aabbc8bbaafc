//! Grants: facts about single callers that are set while the service runs.
//!
//! A `change` is checked in a `draft`, and becomes a `record` for each `caller` that it
//! names. Records can be merged in any order, any number of times, with the same result. That is
//! all that `fleet/` needs to keep every replica's `table` alike.

mod caller;
mod change;
mod coverage;
mod draft;
mod export;
mod import;
mod problem;
mod record;
mod row;
mod section;
mod subject;
mod table;

pub use caller::Caller;
pub use change::{Change, Revocation, read_end};
pub use coverage::Access;
pub(crate) use draft::Draft;
pub(crate) use export::export;
pub use import::Imported;
pub(crate) use import::import;
pub(crate) use problem::problem_of;
pub use record::Record;
pub(crate) use record::{Fact, Kind, Records};
pub(crate) use row::read_grant;
pub use subject::Who;
pub(crate) use subject::find_domain;
pub(crate) use table::Entitlement;
pub use table::GrantTable;
