//! Requests, both ways. Nothing that decodes can fail to convert.

use super::proto::rate_limit_descriptor::{Entry as WireEntry, RateLimitOverride};
use super::proto::{RateLimitDescriptor, RateLimitRequest};
use super::{period_fields, unit_from_number};
use crate::algorithm::Period;
use crate::limiter::{Descriptor, Override, Request};
use crate::policy::Entry;

impl From<RateLimitRequest> for Request {
    fn from(request: RateLimitRequest) -> Self {
        let limit = |limit: RateLimitOverride| Override {
            count: limit.requests_per_unit,
            period: unit_from_number(limit.unit).and_then(|unit| {
                Period::of(limit.unit_multiplier.unwrap_or(1).max(1).into(), unit).ok()
            }),
        };
        let descriptor = |descriptor: RateLimitDescriptor| Descriptor {
            entries: descriptor
                .entries
                .into_iter()
                .map(|WireEntry { key, value }| Entry { key, value })
                .collect(),
            cost: descriptor.hits_addend,
            refund: descriptor.is_negative_hits,
            limit: descriptor.limit.map(limit),
        };
        let descriptors = request.descriptors.into_iter().map(descriptor).collect();
        Self {
            domain: request.domain,
            descriptors,
            cost: request.hits_addend,
        }
    }
}

impl From<Request> for RateLimitRequest {
    fn from(request: Request) -> Self {
        let limit = |limit: Override| {
            let (unit_multiplier, unit) = period_fields(limit.period);
            RateLimitOverride {
                requests_per_unit: limit.count,
                unit,
                unit_multiplier,
            }
        };
        let descriptor = |descriptor: Descriptor| RateLimitDescriptor {
            entries: descriptor
                .entries
                .into_iter()
                .map(|Entry { key, value }| WireEntry { key, value })
                .collect(),
            hits_addend: descriptor.cost,
            is_negative_hits: descriptor.refund,
            limit: descriptor.limit.map(limit),
        };
        let descriptors = request.descriptors.into_iter().map(descriptor).collect();
        Self {
            domain: request.domain,
            descriptors,
            hits_addend: request.cost,
        }
    }
}
