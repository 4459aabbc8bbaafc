//! One JSON object on each line. A nested value's column is named like `request.uri`.

use std::fmt;
use std::io::Write;

use foldhash::HashMap;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::row::Row;

/// A log of request headers has as many columns as callers make up. Later ones are left out.
const MOST_COLUMNS: usize = 2_000;

/// The members that the objects at one place have had so far.
#[derive(Default)]
pub(super) struct Object {
    members: Vec<Member>,
    index_by_key: HashMap<String, usize>,
    /// Such as `request.`, or empty at the top.
    prefix: String,
}

struct Member {
    key: String,
    column: usize,
    /// It is there once the member has been an object.
    inner: Option<Object>,
    has_been_a_value: bool,
}

impl Object {
    pub(super) fn split(&mut self, line: &[u8], row: &mut Row) -> Result<(), String> {
        let line = String::from_utf8_lossy(line);
        let mut parser = serde_json::Deserializer::from_str(&line);
        let parsed = parser
            .deserialize_map(Members { object: self, row })
            .and_then(|()| parser.end());
        parsed.map_err(|error| match error.classify() {
            // The message for another type would quote the line, which may hold credentials.
            serde_json::error::Category::Data => "it is not a JSON object".to_owned(),
            _ => format!(
                "it is not one JSON object: {}",
                error.to_string().replace("line 1 column", "column")
            ),
        })
    }

    /// Most lines have the keys of the last, in the same order, so `likely` is tried first.
    fn index_of(&mut self, key: &str, likely: usize, row: &mut Row) -> Option<usize> {
        if self
            .members
            .get(likely)
            .is_some_and(|member| member.key == key)
        {
            return Some(likely);
        }
        if let Some(index) = self.index_by_key.get(key) {
            return Some(*index);
        }
        if row.width() == MOST_COLUMNS {
            return None;
        }
        self.index_by_key.insert(key.to_owned(), self.members.len());
        self.members.push(Member {
            key: key.to_owned(),
            column: row.add_column(format!("{}{key}", self.prefix)),
            inner: None,
            has_been_a_value: false,
        });
        Some(self.members.len() - 1)
    }
}

struct Members<'a> {
    object: &'a mut Object,
    row: &'a mut Row,
}

impl<'de> Visitor<'de> for Members<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self { object, row } = self;
        let mut likely = 0;
        while let Some(index) =
            map.next_key_seed(Key(|key: &str| object.index_of(key, likely, row)))?
        {
            likely = index.map_or(likely, |index| index + 1);
            let member = index.map(|index| &mut object.members[index]);
            match member.filter(|member| {
                row.wants(member.column) || !member.has_been_a_value || member.inner.is_some()
            }) {
                Some(member) => map.next_value_seed(Value { member, row })?,
                None => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}

/// Gives a key to a function, without copying it.
struct Key<F>(F);

impl<'de, T, F: FnOnce(&str) -> T> DeserializeSeed<'de> for Key<F> {
    type Value = T;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<T, D::Error> {
        parser.deserialize_str(self)
    }
}

impl<T, F: FnOnce(&str) -> T> Visitor<'_> for Key<F> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<T, E> {
        Ok(self.0(key))
    }
}

struct Value<'a> {
    member: &'a mut Member,
    row: &'a mut Row,
}

impl Value<'_> {
    fn keep<E>(self, value: impl fmt::Display) -> Result<(), E> {
        self.member.has_been_a_value = true;
        // Writing to memory cannot fail.
        let _ = write!(self.row.begin_cell(self.member.column), "{value}");
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Value<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Value<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        self.keep(text.trim())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<(), E> {
        self.keep(number)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<(), E> {
        self.keep(number)
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<(), E> {
        self.keep(number)
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<(), E> {
        self.keep(flag)
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.row.begin_cell(self.member.column);
        Ok(())
    }

    /// Caddy logs each header as a list, of which the first counts.
    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        list.next_element_seed(self)?;
        while list.next_element::<IgnoredAny>()?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<(), A::Error> {
        let Self { member, row } = self;
        let object = member.inner.get_or_insert_with(|| Object {
            prefix: format!("{}.", row.name(member.column)),
            ..Object::default()
        });
        Members { object, row }.visit_map(map)
    }
}
