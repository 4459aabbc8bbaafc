//! What a caller asks.

use std::borrow::Cow;

use bytes::Bytes;

use crate::algorithm::{Period, Unit};
use crate::model::Entry;
use crate::policy::Policy;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub domain: Bytes,
    pub descriptors: Vec<Descriptor>,
    /// The cost of each descriptor that has none of its own. 0 means 1, since the wire cannot tell
    /// it from none.
    pub cost: u32,
}

impl Request {
    /// A call with more is refused.
    pub(crate) const MAX_DESCRIPTORS: usize = 256;

    pub(super) fn has_receipts(&self) -> bool {
        self.descriptors
            .iter()
            .any(|descriptor| descriptor.receipt().is_some())
    }

    /// With each path, host and method in its usual spelling, where the policy's `keys` say which they are.
    pub(crate) fn respelled(&self, policy: &Policy) -> Cow<'_, Self> {
        let mut request = Cow::Borrowed(self);
        let Some(domain) = policy.respelling_domain(&self.domain) else {
            return request;
        };
        let keys = &domain.keys;
        for (index, Descriptor { entries, .. }) in self.descriptors.iter().enumerate() {
            if entries.iter().all(|entry| keys.respell(entry).is_none()) {
                continue;
            }
            let usual = keys.respell_all(entries);
            // A back end that does not resolve `/api/../static` would serve it under that exemption.
            let is_exempt = || {
                policy
                    .walk(domain, &usual)
                    .end()
                    .is_some_and(|node| node.exempt)
            };
            if !(entries.iter().any(|entry| keys.climbs(entry)) && is_exempt()) {
                request.to_mut().descriptors[index].entries = usual;
            }
        }
        request
    }

    pub fn new(domain: &str, descriptors: impl IntoIterator<Item = Descriptor>) -> Self {
        Self {
            domain: Bytes::copy_from_slice(domain.as_bytes()),
            descriptors: descriptors.into_iter().collect(),
            cost: 0,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Descriptor {
    pub entries: Vec<Entry>,
    /// The descriptor's own cost. A cost of 0 only checks.
    pub cost: Option<u64>,
    /// The cost is refunded instead of spent.
    pub refund: bool,
    pub limit: Option<Override>,
}

impl Descriptor {
    pub(crate) const BACKEND_KEYS: [&str; 2] = ["backend_name", "model_name_override"];

    /// A descriptor whose one entry has this key brings a receipt back.
    pub const RECEIPT_KEY: &str = "penstock.receipt";

    pub(super) fn receipt(&self) -> Option<&[u8]> {
        match &self.entries[..] {
            [entry] if entry.key == Self::RECEIPT_KEY => Some(&entry.value),
            _ => None,
        }
    }

    /// The count and period of its override, unless that is to be ignored.
    pub(super) fn usable_override(&self) -> Option<(u64, Period)> {
        let limit = self
            .limit
            .filter(|_| !self.entries.is_empty() && self.receipt().is_none())?;
        Some((limit.count.into(), limit.period?))
    }

    /// The back end that Envoy AI Gateway is asking about: its name and its model.
    pub(crate) fn backend(&self) -> Option<[&[u8]; 2]> {
        let backend = Self::BACKEND_KEYS.map(|key| {
            let entry = self.entries.iter().rfind(|entry| entry.key == key);
            entry.map_or(&[][..], |entry| &entry.value)
        });
        backend
            .iter()
            .any(|value| !value.is_empty())
            .then_some(backend)
    }

    pub fn new<K: AsRef<[u8]>, V: AsRef<[u8]>>(entries: impl IntoIterator<Item = (K, V)>) -> Self {
        Self {
            entries: entries
                .into_iter()
                .map(|(key, value)| Entry::new(key, value))
                .collect(),
            ..Self::default()
        }
    }
}

/// A limit that the request brings with it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Override {
    pub count: u32,
    /// Without one, the override is ignored.
    pub period: Option<Period>,
}

impl Override {
    /// From the fields that Envoy's API has for it. A multiplier of 0 is one that was not set.
    pub(crate) fn of(count: u32, unit: Option<Unit>, multiplier: Option<u32>) -> Self {
        let multiplier = multiplier.unwrap_or(1).max(1);
        let period = unit.and_then(|unit| Period::of(multiplier.into(), unit).ok());
        Self { count, period }
    }
}

impl Override {
    /// As [`str::parse`] reads it. `None` for one that is ignored.
    pub(crate) fn to_text(self) -> Option<String> {
        Some(format!("{}/{}", self.count, self.period?))
    }
}

impl std::str::FromStr for Override {
    type Err = String;

    /// Reads `100/1m` or `100/minute`.
    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text.split_once('/').and_then(|(count, period)| {
            let period: Period = period
                .parse()
                .or_else(|_| format!("1{period}").parse())
                .ok()?;
            period.in_units().and(Some(Self {
                count: count.trim().parse().ok()?,
                period: Some(period),
            }))
        });
        parsed.ok_or_else(|| {
            "write a limit as COUNT/PERIOD in whole seconds, such as 100/minute or 5/10s".to_owned()
        })
    }
}
