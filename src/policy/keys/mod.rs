//! What a policy says of its keys: where their values come from, and which are secret.

mod key;
mod sequence;
pub(crate) mod spelling;

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderName;
use indexmap::IndexMap;

pub(crate) use self::key::Key;
pub(super) use self::sequence::Kinds;
pub(crate) use self::sequence::Sequence;
use self::spelling::Unclear;
use super::sources::KeySource;
use crate::model::Entry;

/// The keys of one domain.
#[derive(Default)]
pub(crate) struct Keys {
    pub(super) by_name: IndexMap<Bytes, Arc<Key>, foldhash::fast::RandomState>,
    /// Those whose values a caller can spell in several ways. Most domains have none.
    pub(super) respelled: Vec<Arc<Key>>,
    /// The request headers that values come from, each once.
    pub headers: Vec<HeaderName>,
    /// The descriptors that a proxy makes of each request.
    pub sequences: Vec<Sequence>,
}

impl Keys {
    /// Whether this key's values must stay out of Redis, logs and events.
    pub(crate) fn is_secret(&self, name: &[u8]) -> bool {
        self.by_name.get(name).is_none_or(|key| key.is_secret)
    }

    pub(crate) fn source_of(&self, name: &[u8]) -> Option<&KeySource> {
        self.by_name.get(name)?.source.as_ref()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Key> {
        self.by_name.values().map(|key| &**key)
    }

    pub(crate) fn respells(&self) -> bool {
        !self.respelled.is_empty()
    }

    /// The entry's value in its usual spelling, if that is another. An unclear path stays as it is.
    pub(crate) fn respell(&self, entry: &Entry) -> Option<Bytes> {
        match self.spell(entry)? {
            Ok(Cow::Borrowed(part)) if part.len() == entry.value.len() => None,
            Ok(Cow::Borrowed(part)) => Some(entry.value.slice_ref(part)),
            Ok(Cow::Owned(value)) => Some(value.into()),
            Err(Unclear) => None,
        }
    }

    pub(crate) fn respell_all(&self, entries: &[Entry]) -> Vec<Entry> {
        let respelled = |entry: &Entry| Entry {
            key: entry.key.clone(),
            value: self.respell(entry).unwrap_or_else(|| entry.value.clone()),
        };
        entries.iter().map(respelled).collect()
    }

    /// Whether the entry was left as it came, because servers read its path in different ways.
    pub(crate) fn is_unclear(&self, entry: &Entry) -> bool {
        self.spell(entry)
            .is_some_and(|usual| !usual.is_ok_and(|usual| *usual == *entry.value))
    }

    pub(crate) fn climbs(&self, entry: &Entry) -> bool {
        self.source_of(&entry.key) == Some(&KeySource::Path) && spelling::climbs(&entry.value)
    }

    fn spell<'e>(&self, entry: &'e Entry) -> Option<Result<Cow<'e, [u8]>, Unclear>> {
        let key = self.respelled.iter().find(|key| key.name == entry.key)?;
        Some(key.spell(&entry.value))
    }
}
