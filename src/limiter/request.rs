//! What a caller asks.

use bytes::Bytes;

use crate::algorithm::Period;
use crate::policy::Entry;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub domain: Bytes,
    pub descriptors: Vec<Descriptor>,
    /// For descriptors without their own. 0 means 1, since the wire cannot tell it from none.
    pub cost: u32,
}

impl Request {
    /// A call with more is refused.
    pub const MAX_DESCRIPTORS: usize = 256;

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
    /// 0 only checks.
    pub cost: Option<u64>,
    /// The cost is given back.
    pub refund: bool,
    pub limit: Option<Override>,
}

impl Descriptor {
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
