//! Which requests a block or an allow covers.
//!
//! A grant is found by a hash, so a descriptor is hashed once for each *shape* that is in use: each
//! list of keys, with the lengths of its ranges.

use std::net::IpAddr;

use super::caller::Caller;
use crate::model::Entry;
use crate::model::clock::Micros;
use crate::policy::{Counted, address};
use crate::store::{DescriptorHasher, DescriptorId};

/// A block or an allow that covers a request.
#[derive(Clone, Debug)]
pub struct Access {
    pub is_block: bool,
    /// The index of the descriptor that it covers.
    pub descriptor: usize,
    /// Whom it was granted to.
    pub caller: Caller,
    /// What is left of it. `None` if it has no end.
    pub lasts: Option<Micros>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    domain: String,
    /// Each key; and for a range, the length of its prefix and whether it is of IPv6.
    parts: Vec<(String, Option<(u8, bool)>)>,
}

impl Shape {
    pub(super) fn of(caller: &Caller) -> Self {
        let parts = caller.parts.iter().map(|part| {
            let prefix = part.prefix.and_then(|prefix| prefix.try_into().ok());
            (
                part.key.clone(),
                prefix.map(|prefix| (prefix, part.is_ipv6)),
            )
        });
        Self {
            domain: caller.domain.clone(),
            parts: parts.collect(),
        }
    }

    /// The id of the grant of this shape that would cover a descriptor with these entries.
    pub(super) fn id_for(&self, domain: &str, entries: &[Entry]) -> Option<DescriptorId> {
        let entries = entries.get(..self.parts.len())?;
        let has_the_keys = entries
            .iter()
            .zip(&self.parts)
            .all(|(entry, (key, _))| entry.key == key);
        if !has_the_keys || domain != self.domain {
            return None;
        }
        let mut hasher = DescriptorHasher::new(domain.as_bytes());
        for (entry, (_, range)) in entries.iter().zip(&self.parts) {
            let counted = match *range {
                Some((prefix, is_ipv6)) => {
                    Counted::Network(address_in(&entry.value, is_ipv6)?, prefix)
                }
                None => Counted::Value,
            };
            counted.hash(entry, &mut hasher);
        }
        Some(hasher.finish())
    }
}

/// The value's address in one of the two families.
fn address_in(value: &[u8], is_ipv6: bool) -> Option<IpAddr> {
    match address::parse(value)? {
        IpAddr::V6(address) if !is_ipv6 => Some(address::carried_by(address)?.0.into()),
        address => (address.is_ipv6() == is_ipv6).then_some(address),
    }
}
