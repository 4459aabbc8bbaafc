//! Between protobuf and the limiter's own types.

mod headers;
mod json;
mod request;
mod response;
mod structs;

pub use headers::{HeaderStyle, MetadataStyle, ResponseSettings};
pub use json::{request_from_json, response_to_json};
pub use response::respond;
pub(super) use structs::{from_json, to_json};

use crate::algorithm::Unit;

/// Generated from `proto/`.
#[allow(clippy::all, clippy::pedantic, clippy::restriction)]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/proto.rs"));

    pub use envoy::extensions::common::ratelimit::v3::{
        RateLimitDescriptor, rate_limit_descriptor,
    };
    pub use envoy::service::ratelimit::v3::rate_limit_service_client::RateLimitServiceClient;
    pub use envoy::service::ratelimit::v3::{
        RateLimitRequest, RateLimitResponse, rate_limit_response,
    };
}

pub(super) const FILE_DESCRIPTORS: &[u8] =
    include_bytes!(concat!(env!("OUT_DIR"), "/rate_limit.bin"));

/// By their numbers from 1, which all three unit enums share.
const UNITS: [Unit; 7] = [
    Unit::Second,
    Unit::Minute,
    Unit::Hour,
    Unit::Day,
    Unit::Month,
    Unit::Year,
    Unit::Week,
];

pub fn unit_from_number(number: i32) -> Option<Unit> {
    UNITS
        .into_iter()
        .zip(1..)
        .find_map(|(unit, known)| (known == number).then_some(unit))
}

fn unit_number(unit: Unit) -> i32 {
    UNITS
        .into_iter()
        .zip(1..)
        .find_map(|(known, number)| (known == unit).then_some(number))
        .unwrap_or_default()
}

/// A period as a multiplier and a unit's number. One that is no whole number of seconds has neither.
fn period_fields(period: Option<crate::algorithm::Period>) -> (Option<u32>, i32) {
    let units = period.and_then(crate::algorithm::Period::in_units);
    units.map_or((None, 0), |(multiplier, unit)| {
        (
            (multiplier != 1).then(|| saturate(multiplier)),
            unit_number(unit),
        )
    })
}

fn saturate(count: u64) -> u32 {
    u32::try_from(count).unwrap_or(u32::MAX)
}
