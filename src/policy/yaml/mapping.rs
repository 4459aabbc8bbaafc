//! Makes one mapping of keys that may be repeated, or merged in with `<<`.

use bytes::Bytes;
use indexmap::IndexMap;

use super::value::{Kind, Yaml};
use crate::model::text::quoted;
use crate::policy::{Diagnostics, Position};

/// Keys and values, by the key's text.
type Pairs = IndexMap<Bytes, (Yaml, Yaml), foldhash::fast::RandomState>;

/// Looks at a mapping's keys as they come, since most mappings need no resolving.
#[derive(Default)]
pub(super) struct Keys {
    seen: foldhash::HashSet<Bytes>,
    pub need_resolving: bool,
}

impl Keys {
    /// `None` is a key that is a collection.
    pub(super) fn note(&mut self, key: Option<&Yaml>) {
        let plain = key.filter(|key| key.text().is_some_and(|name| name != "<<"));
        self.need_resolving |= !plain.is_some_and(|key| self.seen.insert(key.content.clone()));
    }
}

pub(super) fn resolve(written: &Yaml, diagnostics: &mut Diagnostics) -> Yaml {
    let mut pairs = Pairs::default();
    let mut lines = foldhash::HashMap::default();
    for (key, value) in written.pairs() {
        let Some(name) = key.text() else {
            diagnostics.error(key.at, "a key must be text", "write it as `name: value`");
            continue;
        };
        if name == "<<" && key.kind == Kind::Plain {
            merge(&mut pairs, key.at, &value, diagnostics);
            continue;
        }
        if let Some(line) = lines.insert(key.content.clone(), key.at.line) {
            let message = format!(
                "{} is repeated, and overrides the one on line {line}",
                quoted(name)
            );
            let fix = if name == "rate_limit" {
                "list both under `rate_limits`"
            } else {
                "remove one"
            };
            diagnostics.warn(key.at, message, fix);
        }
        set(&mut pairs, key, value);
    }
    Yaml::mapping(written.at, pairs.into_values())
}

/// Of several mappings, the first wins.
fn merge(pairs: &mut Pairs, at: Position, merged: &Yaml, diagnostics: &mut Diagnostics) {
    let sources = match merged.kind {
        Kind::List => merged.items().collect(),
        _ => vec![merged.clone()],
    };
    for source in sources.iter().rev() {
        if source.kind == Kind::Map {
            source
                .pairs()
                .for_each(|(key, value)| set(pairs, key, value));
        } else {
            diagnostics.error(
                at,
                "`<<` merges only mappings",
                "give it an alias of a mapping",
            );
        }
    }
}

fn set(pairs: &mut Pairs, key: Yaml, mut value: Yaml) {
    if key.content == "rate_limit"
        && let Some((_, earlier)) = pairs.get(&key.content)
        && (earlier.kind, value.kind) == (Kind::Map, Kind::Map)
    {
        let by_name = |(key, value): (Yaml, Yaml)| (key.content.clone(), (key, value));
        let fields: Pairs = earlier.pairs().chain(value.pairs()).map(by_name).collect();
        value = Yaml::mapping(value.at, fields.into_values());
    }
    pairs.insert(key.content.clone(), (key, value));
}
