//! One JSON object on each line.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::fields::same_name;
use crate::model::text::quoted;

pub(super) struct Object(Map<String, Value>);

impl Object {
    pub(super) fn parse(line: &[u8]) -> Result<Self, String> {
        serde_json::from_slice(line)
            .map(Self)
            .map_err(|error| match error.classify() {
                // The message for another type would quote the line, which may hold credentials.
                serde_json::error::Category::Data => "it is not a JSON object".to_owned(),
                _ => format!(
                    "it is not one JSON object: {}",
                    error.to_string().replace("line 1 column", "column")
                ),
            })
    }

    /// The value under the first of these names that is there; empty if none is.
    pub(super) fn field(&self, names: &[String]) -> Result<Cow<'_, [u8]>, String> {
        match names
            .iter()
            .find_map(|name| Some((name, find(&self.0, name)?)))
        {
            None | Some((_, Value::Null)) => Ok(Cow::default()),
            Some((_, Value::String(text))) => Ok(text.trim().as_bytes().into()),
            Some((name, Value::Array(_) | Value::Object(_))) => {
                Err(format!("{} is not a single value", quoted(name)))
            }
            Some((_, other)) => Ok(other.to_string().into_bytes().into()),
        }
    }
}

/// A dot leads into a nested object.
fn find<'a>(object: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    let alike = || {
        object
            .iter()
            .find(|(key, _)| same_name(key, name))
            .map(|(_, value)| value)
    };
    let nested = || {
        name.split_once('.')
            .and_then(|(outer, inner)| find(find(object, outer)?.as_object()?, inner))
    };
    object.get(name).or_else(nested).or_else(alike)
}
