//! What the rate-limit API and xDS have in common: the numbers of units, and `Struct`.

use prost_types::value::Kind;
use prost_types::{ListValue, Struct};
use serde_json::{Map, Value};

use crate::algorithm::Unit;

/// These are in the order of their numbers, from 1, which all three of Envoy's unit enums share.
const UNITS: [Unit; 7] = [
    Unit::Second,
    Unit::Minute,
    Unit::Hour,
    Unit::Day,
    Unit::Month,
    Unit::Year,
    Unit::Week,
];

pub(crate) fn unit_from_number(number: i32) -> Option<Unit> {
    let index = usize::try_from(number).ok()?.checked_sub(1)?;
    UNITS.get(index).copied()
}

/// No unit is 0.
pub(crate) fn unit_number(unit: Option<Unit>) -> i32 {
    let found = (1..).zip(UNITS).find(|(_, known)| Some(*known) == unit);
    found.map_or(0, |(number, _)| number)
}

pub(crate) fn struct_from_json(fields: Map<String, Value>) -> Struct {
    fn value(json: Value) -> prost_types::Value {
        let kind = match json {
            Value::Null => Kind::NullValue(0),
            Value::Bool(flag) => Kind::BoolValue(flag),
            Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or_default()),
            Value::String(text) => Kind::StringValue(text),
            Value::Array(items) => Kind::ListValue(ListValue {
                values: items.into_iter().map(value).collect(),
            }),
            Value::Object(fields) => Kind::StructValue(struct_from_json(fields)),
        };
        prost_types::Value { kind: Some(kind) }
    }
    Struct {
        fields: fields
            .into_iter()
            .map(|(key, json)| (key, value(json)))
            .collect(),
    }
}

pub(crate) fn struct_to_json(Struct { fields }: Struct) -> Map<String, Value> {
    fn json(value: prost_types::Value) -> Value {
        match value.kind {
            None | Some(Kind::NullValue(_)) => Value::Null,
            Some(Kind::BoolValue(flag)) => flag.into(),
            // Whole numbers are written without a fraction.
            Some(Kind::NumberValue(number)) => number
                .to_string()
                .parse()
                .map_or(Value::Null, Value::Number),
            Some(Kind::StringValue(text)) => text.into(),
            Some(Kind::ListValue(list)) => list.values.into_iter().map(json).collect(),
            Some(Kind::StructValue(fields)) => struct_to_json(fields).into(),
        }
    }
    fields
        .into_iter()
        .map(|(key, value)| (key, json(value)))
        .collect()
}
