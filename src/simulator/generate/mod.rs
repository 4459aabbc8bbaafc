//! One limit, written for several gateways. What a gateway cannot express is said in notes.

mod envoy;
mod nginx;
mod rate;
mod redis_cell;
mod site;
mod target;

pub(crate) use site::Site;
pub(crate) use target::Target;
