//! The proto3 JSON mapping of requests and responses, spelt out because reflection takes longer than the decision.
//!
//! Either spelling of a field is read, null is absence, and an unknown field is an error. Zero values are left out.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use super::proto::envoy::r#type::v3::RateLimitUnit;
use super::proto::rate_limit_descriptor::{Entry, RateLimitOverride};
use super::proto::rate_limit_response::DescriptorStatus;
use super::proto::{RateLimitDescriptor, RateLimitRequest, RateLimitResponse};
use crate::text::quoted;

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "an object with a domain and descriptors"
)]
struct RequestIn {
    domain: Option<String>,
    descriptors: Option<Vec<DescriptorIn>>,
    #[serde(alias = "hitsAddend")]
    hits_addend: Option<Count<u32>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with entries")]
struct DescriptorIn {
    entries: Option<Vec<EntryIn>>,
    limit: Option<OverrideIn>,
    #[serde(alias = "hitsAddend")]
    hits_addend: Option<Count<u64>>,
    #[serde(alias = "isNegativeHits")]
    is_negative_hits: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a key and a value")]
struct EntryIn {
    key: Option<String>,
    value: Option<String>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "an object with requestsPerUnit and a unit"
)]
struct OverrideIn {
    #[serde(alias = "requestsPerUnit")]
    requests_per_unit: Option<Count<u32>>,
    unit: Option<UnitIn>,
    #[serde(alias = "unitMultiplier")]
    unit_multiplier: Option<Count<u32>>,
}

/// A whole number in any notation, quoted or not.
struct Count<T>(T);

impl<'de, T: TryFrom<u64>> Deserialize<'de> for Count<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match Value::deserialize(deserializer)? {
            Value::String(text) => text,
            other => other.to_string(),
        };
        // A double prints as digits alone if it is whole.
        let count = text
            .parse::<u64>()
            .ok()
            .or_else(|| text.parse::<f64>().ok()?.to_string().parse().ok());
        let count = count.and_then(|count| T::try_from(count).ok());
        count.map(Self).ok_or_else(|| {
            D::Error::custom(format!("{} is not a whole number in range", quoted(text)))
        })
    }
}

/// By name or by number.
struct UnitIn(i32);

impl<'de> Deserialize<'de> for UnitIn {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let unit = Value::deserialize(deserializer)?;
        let named = unit
            .as_str()
            .and_then(RateLimitUnit::from_str_name)
            .map(i32::from);
        let number = named.or_else(|| unit.as_i64()?.try_into().ok());
        number
            .map(Self)
            .ok_or_else(|| D::Error::custom("a unit is SECOND, MINUTE, HOUR, DAY, MONTH or YEAR"))
    }
}

pub fn request_from_json(json: &[u8]) -> serde_json::Result<RateLimitRequest> {
    let text = |text: Option<String>| text.unwrap_or_default().into();
    let entry = |entry: EntryIn| Entry {
        key: text(entry.key),
        value: text(entry.value),
    };
    let limit = |limit: OverrideIn| RateLimitOverride {
        requests_per_unit: limit.requests_per_unit.map_or(0, |count| count.0),
        unit: limit.unit.map_or(0, |unit| unit.0),
        unit_multiplier: limit.unit_multiplier.map(|count| count.0),
    };
    let descriptor = |descriptor: DescriptorIn| RateLimitDescriptor {
        entries: descriptor
            .entries
            .unwrap_or_default()
            .into_iter()
            .map(entry)
            .collect(),
        limit: descriptor.limit.map(limit),
        hits_addend: descriptor.hits_addend.map(|count| count.0),
        is_negative_hits: descriptor.is_negative_hits == Some(true),
    };
    let request: RequestIn = serde_json::from_slice(json)?;
    Ok(RateLimitRequest {
        domain: text(request.domain),
        descriptors: request
            .descriptors
            .unwrap_or_default()
            .into_iter()
            .map(descriptor)
            .collect(),
        hits_addend: request.hits_addend.map_or(0, |count| count.0),
    })
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ResponseOut<'a> {
    overall_code: &'static str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    statuses: Vec<StatusOut<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    response_headers_to_add: Vec<HeaderOut<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dynamic_metadata: Option<Map<String, Value>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct StatusOut<'a> {
    code: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    current_limit: Option<LimitOut<'a>>,
    #[serde(skip_serializing_if = "is_zero")]
    limit_remaining: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    duration_until_reset: Option<DurationOut>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct LimitOut<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    name: &'a str,
    #[serde(skip_serializing_if = "is_zero")]
    requests_per_unit: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    unit: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unit_multiplier: Option<u32>,
}

#[derive(Serialize)]
struct HeaderOut<'a> {
    key: &'a str,
    value: &'a str,
}

struct DurationOut(prost_types::Duration);

impl Serialize for DurationOut {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

pub fn response_to_json(response: &RateLimitResponse) -> serde_json::Result<Vec<u8>> {
    fn status(status: &DescriptorStatus) -> StatusOut<'_> {
        StatusOut {
            code: status.code().as_str_name(),
            current_limit: status.current_limit.as_ref().map(|limit| LimitOut {
                name: &limit.name,
                requests_per_unit: limit.requests_per_unit,
                unit: (limit.unit != 0).then(|| limit.unit().as_str_name()),
                unit_multiplier: limit.unit_multiplier,
            }),
            limit_remaining: status.limit_remaining,
            duration_until_reset: status.duration_until_reset.map(DurationOut),
        }
    }
    let headers = response
        .response_headers_to_add
        .iter()
        .map(|header| HeaderOut {
            key: &header.key,
            value: &header.value,
        });
    let response = ResponseOut {
        overall_code: response.overall_code().as_str_name(),
        statuses: response.statuses.iter().map(status).collect(),
        response_headers_to_add: headers.collect(),
        dynamic_metadata: response.dynamic_metadata.clone().map(super::to_json),
    };
    let mut json = Vec::with_capacity(512);
    serde_json::to_writer(&mut json, &response).map(|()| json)
}
