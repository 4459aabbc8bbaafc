//! Names a caller without its secret values.

use std::fmt::Write;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ipnet::IpNet;
use prost::Message;

use crate::model::Entry;
use crate::model::text::printable;
use crate::policy::{Counted, Domain, Path, Policy, parse_range};
use crate::store::{DescriptorHasher, DescriptorId};

/// How much is kept of a key, and of a value that is no secret.
const MOST_CHARACTERS: usize = 256;

/// This is part of the format of grants, so a tag never changes its meaning.
#[derive(Clone, PartialEq, Message)]
pub struct Caller {
    #[prost(string, tag = 1)]
    pub domain: String,
    /// The hash of its entries, with which its counters' keys begin.
    #[prost(bytes, tag = 2)]
    pub(super) hash: Vec<u8>,
    #[prost(message, repeated, tag = 3)]
    pub(super) parts: Vec<Part>,
    /// The id of the rule that it matched, or 0.
    #[prost(fixed64, tag = 4)]
    pub(crate) node: u64,
}

/// One of a caller's entries.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Part {
    #[prost(string, tag = 1)]
    pub key: String,
    /// It is there only if the key is no secret.
    #[prost(string, optional, tag = 2)]
    value: Option<String>,
    /// If the value stands for a range of addresses: the length of its prefix.
    #[prost(uint32, optional, tag = 3)]
    pub prefix: Option<u32>,
    #[prost(bool, tag = 4)]
    pub is_ipv6: bool,
    /// All values that match the rule are this one caller.
    #[prost(bool, tag = 5)]
    is_shared: bool,
}

impl Caller {
    /// The caller whose counters a descriptor uses. All its entries must have matched.
    pub(crate) fn of_path(path: &Path) -> Self {
        Self {
            node: path.end().map_or(0, |node| node.id),
            ..Self::of(path.domain, path.counted())
        }
    }

    /// The caller by its entries as they are written, as an override counts it.
    pub(crate) fn of_values(domain: &Domain, entries: &[Entry]) -> Self {
        Self::of(domain, entries.iter().map(|entry| (entry, Counted::Value)))
    }

    /// The callers that a block covers: a value that is an address or a range stands for that.
    pub(super) fn of_ranges(domain: &Domain, entries: &[Entry]) -> Self {
        let counted = |entry: &Entry| {
            let range = str::from_utf8(&entry.value).ok().and_then(parse_range);
            range.map_or(Counted::Value, |range| {
                Counted::Network(range.addr(), range.prefix_len())
            })
        };
        Self::of(domain, entries.iter().map(|entry| (entry, counted(entry))))
    }

    fn of<'e, 'p>(
        domain: &Domain,
        entries: impl Iterator<Item = (&'e Entry, Counted<'p>)>,
    ) -> Self {
        let mut hasher = DescriptorHasher::new(domain.name.as_bytes());
        let mut parts = Vec::new();
        for (entry, counted) in entries {
            counted.hash(entry, &mut hasher);
            parts.push(Part::of(entry, counted, domain));
        }
        Self {
            domain: domain.name.clone(),
            hash: hasher.finish().0.to_vec(),
            parts,
            node: 0,
        }
    }

    pub(crate) fn id(&self) -> DescriptorId {
        DescriptorId(self.hash[..].try_into().unwrap_or_default())
    }

    /// Its entries, each with an empty value.
    pub(crate) fn keys(&self) -> Vec<Entry> {
        self.parts
            .iter()
            .map(|part| Entry::new(&part.key, ""))
            .collect()
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.parts.iter().any(|part| part.is_shared)
    }

    /// Each key with its value, or with a fingerprint of the caller where that is secret.
    pub(crate) fn shown_entries(&self, policy: &Policy) -> impl Iterator<Item = (&str, String)> {
        self.parts.iter().map(move |part| {
            let value = match &part.value {
                _ if part.is_shared => "(shared)".to_owned(),
                Some(value) if self.may_show(part, policy) => value.clone(),
                _ => part.fingerprint(self.id()),
            };
            (&*part.key, value)
        })
    }

    /// Such as `tenant=acme api_key=#3f9a1c2e`.
    pub(crate) fn shown(&self, policy: &Policy) -> String {
        let entries = self
            .shown_entries(policy)
            .map(|(key, value)| format!("{key}={value}"));
        entries.collect::<Vec<_>>().join(" ")
    }

    /// What every event about this caller holds.
    pub(crate) fn details(&self, policy: &Policy) -> serde_json::Value {
        serde_json::json!({"domain": self.domain, "caller": self.shown(policy), "caller_id": self.to_text(policy)})
    }

    /// The text by which the admin API names this caller.
    pub fn to_text(&self, policy: &Policy) -> String {
        let mut named = self.clone();
        for part in named
            .parts
            .iter_mut()
            .filter(|part| !self.may_show(part, policy))
        {
            part.value = None;
        }
        BASE64_URL_SAFE_NO_PAD.encode(named.encode_to_vec())
    }

    /// A key may have become secret since the caller was stored.
    fn may_show(&self, part: &Part, policy: &Policy) -> bool {
        let domain = policy.domain(self.domain.as_bytes());
        domain.is_some_and(|domain| !domain.keys.is_secret(part.key.as_bytes()))
    }

    pub(crate) fn from_text(text: &str) -> Result<Self, String> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text.trim()).ok();
        let caller = bytes.and_then(|bytes| Self::decode(&*bytes).ok());
        caller
            .filter(|caller| {
                caller.hash.len() == size_of::<DescriptorId>() && !caller.parts.is_empty()
            })
            .ok_or_else(|| "`id` is not one that Penstock gave to a caller".to_owned())
    }
}

impl Part {
    fn of(entry: &Entry, counted: Counted, domain: &Domain) -> Self {
        let range = match counted {
            Counted::Network(address, prefix) => IpNet::new(address, prefix).ok(),
            Counted::Value | Counted::Shared(_) => None,
        };
        let value = || match range {
            Some(one) if one.prefix_len() == one.max_prefix_len() => one.addr().to_string(),
            Some(range) => range.trunc().to_string(),
            None => printable(&entry.value, MOST_CHARACTERS),
        };
        let is_shared = matches!(counted, Counted::Shared(_));
        Self {
            key: printable(&entry.key, MOST_CHARACTERS),
            value: (!is_shared && !domain.keys.is_secret(&entry.key)).then(value),
            prefix: range.map(|range| range.prefix_len().into()),
            is_ipv6: range.is_some_and(|range| range.addr().is_ipv6()),
            is_shared,
        }
    }

    fn fingerprint(&self, id: DescriptorId) -> String {
        let mut text = format!("#{:08x}", id.number() >> 32);
        let whole = if self.is_ipv6 { 128 } else { 32 };
        if let Some(prefix) = self.prefix.filter(|prefix| *prefix < whole) {
            let _ = write!(text, "/{prefix}");
        }
        text
    }
}
