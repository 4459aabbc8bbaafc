//! A verdict in the terms of Envoy's `RateLimitResponse`.
//!
//! gRPC copies these fields into protobuf. Serializing them gives the same message in the JSON
//! mapping of proto3, which leaves out zero values.

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

use super::echo::echo;
use super::headers::{Header, request_headers, response_headers};
use super::settings::{MetadataStyle, ResponseSettings};
use crate::algorithm::{Period, Unit};
use crate::limiter::{Receipt, Request, Standing, Status, Verdict};
use crate::model::Role;
use crate::model::clock::whole_seconds;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Response {
    pub overall_code: Code,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub statuses: Vec<DescriptorStatus>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub response_headers_to_add: Vec<Header>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub request_headers_to_add: Vec<Header>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dynamic_metadata: Option<Map<String, Value>>,
    /// The receipts whose places must be freed if the client never gets this.
    #[serde(skip)]
    pub places: Vec<(String, Receipt)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    #[default]
    Ok,
    OverLimit,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DescriptorStatus {
    pub code: Code,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_limit: Option<CurrentLimit>,
    #[serde(skip_serializing_if = "is_zero")]
    pub limit_remaining: u32,
    /// It is in whole seconds. Envoy cuts off a fraction, which would send callers back too early.
    #[serde(
        skip_serializing_if = "Option::is_none",
        serialize_with = "as_duration"
    )]
    pub duration_until_reset: Option<u32>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CurrentLimit {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "is_zero")]
    pub requests_per_unit: u32,
    #[serde(
        skip_serializing_if = "Option::is_none",
        serialize_with = "in_capitals"
    )]
    pub unit: Option<Unit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit_multiplier: Option<u32>,
}

impl Response {
    pub fn new(request: &Request, verdict: Verdict, settings: &ResponseSettings) -> Self {
        let response_headers_to_add = response_headers(&verdict, settings);
        let request_headers_to_add = request_headers(&verdict, &settings.request_headers);
        let overall_code = Code::of(!verdict.is_allowed());
        let mut metadata = match settings.metadata {
            MetadataStyle::Request => echo(request, &verdict),
            MetadataStyle::Rules | MetadataStyle::None => Map::new(),
        };
        if let Some(refusal) = verdict.refusal {
            metadata.insert("refused_by".to_owned(), refusal.rule.into());
        }
        if let Some(of_rules) = verdict.metadata {
            metadata.insert("metadata".to_owned(), of_rules.into());
        }
        if let Some(rule) = verdict.shadow_refused_by {
            metadata.insert("shadow_refused_by".to_owned(), rule.into());
        }
        if settings.metadata == MetadataStyle::None {
            metadata.clear();
        }
        let mut receipts = verdict.receipts;
        if !receipts.is_empty() {
            let texts = receipts
                .iter()
                .map(|(key, receipt)| (key.clone(), receipt.to_text()));
            metadata.insert("receipts".to_owned(), texts.collect());
            receipts.retain(|(_, receipt)| receipt.holds_a_place());
        }
        Self {
            overall_code,
            statuses: verdict
                .statuses
                .into_iter()
                .map(DescriptorStatus::of)
                .collect(),
            response_headers_to_add,
            request_headers_to_add,
            dynamic_metadata: (!metadata.is_empty()).then_some(metadata),
            places: receipts,
        }
    }
}

impl Code {
    pub(super) fn of(over_limit: bool) -> Self {
        if over_limit {
            Self::OverLimit
        } else {
            Self::Ok
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Ok => "OK",
            Self::OverLimit => "OVER_LIMIT",
        }
    }
}

impl DescriptorStatus {
    fn of(status: Status) -> Self {
        match status {
            Status::NoLimit => Self::default(),
            Status::Unlimited => Self {
                limit_remaining: u32::MAX,
                ..Self::default()
            },
            Status::Blocked => Self {
                code: Code::OverLimit,
                ..Self::default()
            },
            Status::Limited(standing) => Self::of_standing(standing),
        }
    }

    fn of_standing(standing: Standing) -> Self {
        let period = (!standing.is_concurrent()).then_some(standing.limit.period);
        let (unit, unit_multiplier) = in_units(period);
        Self {
            code: Code::of(standing.exhausted && standing.role != Role::Shadow),
            current_limit: Some(CurrentLimit {
                name: standing.name,
                requests_per_unit: saturate(standing.limit.count),
                unit,
                unit_multiplier,
            }),
            limit_remaining: saturate(standing.remaining),
            duration_until_reset: Some(saturate(whole_seconds(standing.reset_after))),
        }
    }
}

/// A period as a unit and a multiplier other than 1. One with a fraction of a second has neither.
pub(super) fn in_units(period: Option<Period>) -> (Option<Unit>, Option<u32>) {
    match period.and_then(Period::in_units) {
        None => (None, None),
        Some((1, unit)) => (Some(unit), None),
        Some((multiplier, unit)) => (Some(unit), Some(saturate(multiplier))),
    }
}

fn saturate(count: u64) -> u32 {
    u32::try_from(count).unwrap_or(u32::MAX)
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

fn as_duration<S: Serializer>(seconds: &Option<u32>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{}s", seconds.unwrap_or_default()))
}

fn in_capitals<S: Serializer>(unit: &Option<Unit>, serializer: S) -> Result<S::Ok, S::Error> {
    unit.map(|unit| unit.name().to_ascii_uppercase())
        .serialize(serializer)
}
