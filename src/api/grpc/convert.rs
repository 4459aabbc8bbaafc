//! Between protobuf and our own types. Nothing that decodes can fail to convert.
//!
//! The service reads requests and writes responses; `ask` and `bench` go the other way.

use tonic::Status;

use super::proto::rate_limit_descriptor::{self, RateLimitOverride};
use super::proto::rate_limit_response::{self, RateLimit};
use super::proto::{RateLimitDescriptor, RateLimitRequest, RateLimitResponse};
use crate::api::decider::CallError;

use crate::api::response::{Code, CurrentLimit, DescriptorStatus, Response, in_units};
use crate::limiter::{Descriptor, Override, Request, Undecided};
use crate::model::Entry;
use crate::net::protobuf::{struct_from_json, struct_to_json, unit_from_number, unit_number};

impl From<RateLimitRequest> for Request {
    fn from(request: RateLimitRequest) -> Self {
        let entry = |entry: rate_limit_descriptor::Entry| Entry {
            key: entry.key,
            value: entry.value,
        };
        let limit = |limit: RateLimitOverride| {
            let unit = unit_from_number(limit.unit);
            Override::of(limit.requests_per_unit, unit, limit.unit_multiplier)
        };
        let descriptor = |descriptor: RateLimitDescriptor| Descriptor {
            entries: descriptor.entries.into_iter().map(entry).collect(),
            cost: descriptor.hits_addend,
            refund: descriptor.is_negative_hits,
            limit: descriptor.limit.map(limit),
        };
        Self {
            domain: request.domain,
            descriptors: request.descriptors.into_iter().map(descriptor).collect(),
            cost: request.hits_addend,
        }
    }
}

impl From<Request> for RateLimitRequest {
    fn from(request: Request) -> Self {
        let entry = |entry: Entry| rate_limit_descriptor::Entry {
            key: entry.key,
            value: entry.value,
        };
        let limit = |limit: Override| {
            let (unit, unit_multiplier) = in_units(limit.period);
            RateLimitOverride {
                requests_per_unit: limit.count,
                unit: unit_number(unit),
                unit_multiplier,
            }
        };
        let descriptor = |descriptor: Descriptor| RateLimitDescriptor {
            entries: descriptor.entries.into_iter().map(entry).collect(),
            hits_addend: descriptor.cost,
            is_negative_hits: descriptor.refund,
            limit: descriptor.limit.map(limit),
        };
        Self {
            domain: request.domain,
            descriptors: request.descriptors.into_iter().map(descriptor).collect(),
            hits_addend: request.cost,
        }
    }
}

impl From<Response> for RateLimitResponse {
    fn from(response: Response) -> Self {
        let limit = |limit: CurrentLimit| RateLimit {
            name: limit.name,
            requests_per_unit: limit.requests_per_unit,
            unit: unit_number(limit.unit),
            unit_multiplier: limit.unit_multiplier,
        };
        let duration = |seconds: u32| prost_types::Duration {
            seconds: seconds.into(),
            nanos: 0,
        };
        let status = |status: DescriptorStatus| rate_limit_response::DescriptorStatus {
            code: code_number(status.code),
            current_limit: status.current_limit.map(limit),
            limit_remaining: status.limit_remaining,
            duration_until_reset: status.duration_until_reset.map(duration),
        };

        Self {
            overall_code: code_number(response.overall_code),
            statuses: response.statuses.into_iter().map(status).collect(),
            response_headers_to_add: response.response_headers_to_add,
            request_headers_to_add: response.request_headers_to_add,
            dynamic_metadata: response.dynamic_metadata.map(struct_from_json),
        }
    }
}

impl From<RateLimitResponse> for Response {
    fn from(response: RateLimitResponse) -> Self {
        let code = |number| Code::of(number == code_number(Code::OverLimit));
        let limit = |limit: RateLimit| CurrentLimit {
            name: limit.name,
            requests_per_unit: limit.requests_per_unit,
            unit: unit_from_number(limit.unit),
            unit_multiplier: limit.unit_multiplier,
        };
        let seconds = |duration: prost_types::Duration| duration.seconds.try_into().ok();
        let status = |status: rate_limit_response::DescriptorStatus| DescriptorStatus {
            code: code(status.code),
            current_limit: status.current_limit.map(limit),
            limit_remaining: status.limit_remaining,
            duration_until_reset: status.duration_until_reset.and_then(seconds),
        };

        Self {
            overall_code: code(response.overall_code),
            statuses: response.statuses.into_iter().map(status).collect(),
            response_headers_to_add: response.response_headers_to_add,
            request_headers_to_add: response.request_headers_to_add,
            dynamic_metadata: response.dynamic_metadata.map(struct_to_json),
            places: Vec::new(),
        }
    }
}

fn code_number(code: Code) -> i32 {
    match code {
        Code::Ok => rate_limit_response::Code::Ok.into(),
        Code::OverLimit => rate_limit_response::Code::OverLimit.into(),
    }
}

/// `general` tells these from tonic's own errors by their codes, so they must not overlap.
impl From<CallError> for Status {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Invalid(reason) => Self::invalid_argument(reason),
            CallError::Undecided(shed @ Undecided::Shed) => {
                Self::deadline_exceeded(shed.to_string())
            }
            CallError::Undecided(reason) => Self::unavailable(reason.to_string()),
        }
    }
}
