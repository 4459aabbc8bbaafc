//! Between JSON values and `google.protobuf.Struct`.

use prost_types::value::Kind;
use prost_types::{ListValue, Struct};
use serde_json::{Map, Value};

pub fn from_json(fields: Map<String, Value>) -> Struct {
    fn value(json: Value) -> prost_types::Value {
        let kind = match json {
            Value::Null => Kind::NullValue(0),
            Value::Bool(flag) => Kind::BoolValue(flag),
            Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or_default()),
            Value::String(text) => Kind::StringValue(text),
            Value::Array(items) => Kind::ListValue(ListValue {
                values: items.into_iter().map(value).collect(),
            }),
            Value::Object(fields) => Kind::StructValue(from_json(fields)),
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

pub fn to_json(Struct { fields }: Struct) -> Map<String, Value> {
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
            Some(Kind::StructValue(fields)) => to_json(fields).into(),
        }
    }
    fields
        .into_iter()
        .map(|(key, value)| (key, json(value)))
        .collect()
}
