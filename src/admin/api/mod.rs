//! The admin API. Values from requests may be credentials, so no answer holds one unless its key is
//! no secret, or `reveal` asks for it.

mod callers;
mod grants;
mod live;
mod operations;
mod rules;
mod subject;
mod usage;

pub(crate) use callers::{CallerView, CounterView, Question};
pub(crate) use grants::{
    Found, GrantRequest, GrantView, MAX_IMPORT_BYTES, RevokeRequest, Revoked, Search,
};
pub(super) use operations::{changes_something, routes};
pub(crate) use rules::{RefusedView, RuleTraffic, Top};
pub(crate) use subject::{EntryText, Subject};
pub(crate) use usage::UsageView;
