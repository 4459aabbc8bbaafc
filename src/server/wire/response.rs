//! A verdict as Envoy reads it.

use serde_json::{Map, Value, json};

use super::proto::RateLimitResponse;
use super::proto::envoy::config::core::v3::HeaderValue;
use super::proto::rate_limit_response::{Code, DescriptorStatus, RateLimit};
use super::{MetadataStyle, ResponseSettings, period_fields, saturate, structs};
use crate::clock::whole_seconds;
use crate::limiter::{Descriptor, Limited, Request, Status, Verdict};
use crate::store::Role;

pub fn respond(
    request: &Request,
    mut verdict: Verdict,
    settings: &ResponseSettings,
) -> RateLimitResponse {
    let overall_code = code(!verdict.is_allowed());
    let mut response_headers_to_add = Vec::with_capacity(4);
    settings.headers_for(&verdict, |key, value| {
        response_headers_to_add.push(HeaderValue {
            key: key.to_owned(),
            value,
        })
    });
    let mut metadata = if settings.metadata == MetadataStyle::Request {
        echo(request)
    } else {
        Map::new()
    };
    if let Some(refusal) = verdict.refusal.take() {
        metadata.insert("refused_by".to_owned(), refusal.rule.into());
    }
    if let Some(merged) = verdict.metadata.take() {
        metadata.insert("metadata".to_owned(), merged.into());
    }
    RateLimitResponse {
        overall_code,
        statuses: verdict.statuses.into_iter().map(status).collect(),
        response_headers_to_add,
        dynamic_metadata: (!metadata.is_empty() && settings.metadata != MetadataStyle::None)
            .then(|| structs::from_json(metadata)),
    }
}

fn code(over: bool) -> i32 {
    (if over { Code::OverLimit } else { Code::Ok }).into()
}

fn status(status: Status) -> DescriptorStatus {
    let passed = DescriptorStatus {
        code: code(false),
        ..DescriptorStatus::default()
    };
    let Limited {
        limit,
        name,
        role,
        standing,
    } = match status {
        Status::NoLimit => return passed,
        Status::Unlimited => {
            return DescriptorStatus {
                limit_remaining: u32::MAX,
                ..passed
            };
        }
        Status::Limited(limited) => limited,
    };
    let (unit_multiplier, unit) = period_fields(Some(limit.period));
    // Envoy cuts off a fraction of a second, which would send clients back too early.
    let seconds = saturate(whole_seconds(standing.reset_after)).into();
    DescriptorStatus {
        code: code(standing.exhausted && role != Role::Shadow),
        current_limit: Some(RateLimit {
            requests_per_unit: saturate(limit.count),
            unit,
            name,
            unit_multiplier,
        }),
        limit_remaining: saturate(standing.remaining),
        duration_until_reset: Some(prost_types::Duration { seconds, nanos: 0 }),
    }
}

/// The request, in the shape that envoyproxy/ratelimit gives it.
fn echo(request: &Request) -> Map<String, Value> {
    let descriptor = |descriptor: &Descriptor| {
        let text = String::from_utf8_lossy;
        let entries = descriptor
            .entries
            .iter()
            .map(|entry| format!("{}={}", text(&entry.key), text(&entry.value)));
        let mut fields = json!({ "entries": entries.collect::<Vec<_>>() });
        if let Some(limit) = descriptor.limit {
            let unit = limit
                .period
                .and_then(|period| period.in_units())
                .map_or("unknown", |(_, unit)| unit.name());
            fields["limit"] = format!(
                "requests_per_unit:{} unit:{}",
                limit.count,
                unit.to_uppercase()
            )
            .into();
        }
        if let Some(cost) = descriptor.cost {
            fields["hitsAddend"] = cost.into();
        }
        fields
    };
    let mut fields = Map::new();
    fields.insert(
        "domain".to_owned(),
        String::from_utf8_lossy(&request.domain).into(),
    );
    fields.insert(
        "descriptors".to_owned(),
        request.descriptors.iter().map(descriptor).collect(),
    );
    if request.cost > 0 {
        fields.insert("hitsAddend".to_owned(), request.cost.into());
    }
    fields
}
