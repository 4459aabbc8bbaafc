//! Reads a `RateLimitRequest` in the JSON mapping of proto3.
//!
//! Either spelling of a field is read, null is absence, and an unknown field is an error. The
//! mapping is spelt out here because reflection would take longer than the decision.

use bytes::Bytes;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::algorithm::Unit;
use crate::limiter::{Descriptor, Override, Request};
use crate::model::Entry;
use crate::model::text::quoted;
use crate::net::protobuf::unit_from_number;

pub fn request_from_json(json: &[u8]) -> serde_json::Result<Request> {
    let request: RequestIn = serde_json::from_slice(json)?;
    let descriptors = request.descriptors.unwrap_or_default();
    Ok(Request {
        domain: bytes(request.domain),
        descriptors: descriptors.into_iter().map(descriptor).collect(),
        cost: request.hits_addend.map_or(0, |count| count.0),
    })
}

fn descriptor(descriptor: DescriptorIn) -> Descriptor {
    let entries = descriptor.entries.unwrap_or_default();
    let entry = |entry: EntryIn| Entry {
        key: bytes(entry.key),
        value: bytes(entry.value),
    };
    Descriptor {
        entries: entries.into_iter().map(entry).collect(),
        cost: descriptor.hits_addend.map(|count| count.0),
        refund: descriptor.is_negative_hits == Some(true),
        limit: descriptor.limit.map(limit_override),
    }
}

fn limit_override(limit: OverrideIn) -> Override {
    Override::of(
        limit.requests_per_unit.map_or(0, |count| count.0),
        limit.unit.and_then(|unit| unit.0),
        limit.unit_multiplier.map(|count| count.0),
    )
}

fn bytes(text: Option<String>) -> Bytes {
    text.unwrap_or_default().into()
}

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

/// A unit by its name or its number. `UNKNOWN`, and a number that has no name, are no unit.
struct UnitIn(Option<Unit>);

impl<'de> Deserialize<'de> for UnitIn {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = Value::deserialize(deserializer)?;
        let unit = match written.as_str() {
            Some("UNKNOWN") => None,
            Some("SECOND") => Some(Unit::Second),
            Some("MINUTE") => Some(Unit::Minute),
            Some("HOUR") => Some(Unit::Hour),
            Some("DAY") => Some(Unit::Day),
            Some("MONTH") => Some(Unit::Month),
            Some("YEAR") => Some(Unit::Year),
            _ => {
                let unknown =
                    |_| D::Error::custom("a unit is SECOND, MINUTE, HOUR, DAY, MONTH or YEAR");
                unit_from_number(i32::deserialize(written).map_err(unknown)?)
            }
        };
        Ok(Self(unit))
    }
}
