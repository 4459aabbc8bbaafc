//! From the headers in which a proxy describes a request, to the descriptors that Envoy would make of it.

use std::time::Duration;

use bytes::Bytes;
use http::header::COOKIE;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::limiter::Descriptor;
use crate::model::Entry;
use crate::policy::sources::{Estimate, KeySource};
use crate::policy::{Keys, Sequence, address};

static FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static METHOD: HeaderName = HeaderName::from_static("x-forwarded-method");
static TIMEOUT: HeaderName = HeaderName::from_static("x-penstock-timeout-ms");
static URI: HeaderName = HeaderName::from_static("x-forwarded-uri");

pub(in crate::api) struct Described<'h> {
    pub headers: &'h HeaderMap,
    pub trusted_hops: usize,
}

/// Every request has an address, a path, a host and a method. So if one is missing, the proxy is set
/// up wrongly, and leaving the descriptor out would switch its limit off in silence.
#[derive(Debug, thiserror::Error)]
#[error("the proxy sent no usable {0} header, which the policy's `keys` need")]
pub(super) struct Lack(&'static HeaderName);

impl Described<'_> {
    pub(super) fn descriptors(&self, keys: &Keys) -> Result<Vec<Descriptor>, Lack> {
        let descriptor = |sequence| self.descriptor(sequence).transpose();
        keys.sequences.iter().filter_map(descriptor).collect()
    }

    /// How long the proxy will wait. A leaky bucket refuses a request whose turn comes later.
    pub(super) fn timeout(&self) -> Option<Duration> {
        let digits = str::from_utf8(self.lines(&TIMEOUT).next_back()?).ok()?;
        digits
            .parse::<u32>()
            .ok()
            .map(|millis| Duration::from_millis(millis.into()))
    }

    /// `None` if the request lacks one of its values.
    fn descriptor(&self, sequence: &Sequence) -> Result<Option<Descriptor>, Lack> {
        let mut entries = Vec::with_capacity(sequence.keys.len());
        for (key, source) in sequence.sources() {
            let Some(value) = self.value(source)? else {
                return Ok(None);
            };
            entries.push(Entry {
                key: key.name.clone(),
                value,
            });
        }
        Ok(Some(Descriptor {
            entries,
            cost: sequence.estimate().map(|estimate| self.cost(estimate)),
            ..Descriptor::default()
        }))
    }

    fn value(&self, source: &KeySource) -> Result<Option<Bytes>, Lack> {
        let copy = Bytes::copy_from_slice;
        Ok(match source {
            KeySource::Address => Some(self.address()?),
            KeySource::Method => Some(copy(self.forwarded(&METHOD)?)),
            KeySource::Host => Some(copy(self.forwarded(&HOST)?)),
            KeySource::Path => Some(copy(self.forwarded(&URI)?)),
            KeySource::Header(name) => self.lines(name).next().map(copy),
            KeySource::Query(name) => KeySource::in_query(self.forwarded(&URI)?, name),
            KeySource::Cookie(name) => KeySource::in_cookies(self.lines(&COOKIE), name),
            KeySource::Value(text) => Some(text.clone()),
        })
    }

    fn cost(&self, estimate: &Estimate) -> u64 {
        match estimate {
            Estimate::Fixed(cost) => *cost,
            Estimate::Header(name) => {
                // Envoy joins a repeated header with commas, which makes it no number.
                let lines: Vec<_> = self.lines(name).collect();
                Estimate::in_header(&lines.join(&b','))
            }
        }
    }

    /// As in Envoy, a list that is too short or garbled gives the address that reached the proxy.
    fn address(&self) -> Result<Bytes, Lack> {
        let from_the_end = |hops| {
            let lines = self.lines(&FOR).rev();
            let mut items = lines.flat_map(|line| line.rsplit(|byte| *byte == b','));
            address::parse(items.nth(hops)?)
        };
        let address = from_the_end(self.trusted_hops).or_else(|| from_the_end(0));
        Ok(address.ok_or(Lack(&FOR))?.to_string().into())
    }

    /// A proxy that adds its line, and keeps the caller's, adds it last.
    fn forwarded(&self, name: &'static HeaderName) -> Result<&[u8], Lack> {
        self.lines(name).next_back().ok_or(Lack(name))
    }

    fn lines(&self, name: &HeaderName) -> impl DoubleEndedIterator<Item = &[u8]> + use<'_> {
        self.headers
            .get_all(name)
            .into_iter()
            .map(HeaderValue::as_bytes)
    }
}
