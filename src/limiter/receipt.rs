//! Receipts: the text by which a request's claims are settled, through any replica.
//!
//! A receipt holds all that it takes, so it still works after its limit has left the policy. It has
//! a checksum against damage, and no signature: a client may spend and refund as it likes anyway.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use prost::Message;

use super::plan::CallerLimits;
use crate::algorithm::{Algorithm, Limit, PackedLimit, Period, Terms};
use crate::grants::GrantTable;
use crate::model::clock::Micros;
use crate::policy::Policy;
use crate::store::{Charge, ClaimId, CounterKey, DecidedBy, LimitId, Reading, RuleId};

const CHECKSUM_BYTES: usize = 4;
/// No clock is this far ahead, and sums of such times are still exact in Redis.
const LATEST_TIME: Micros = 1 << 52;

/// The claims of those descriptors of one request that start with the same key.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Receipt {
    pub(super) items: Vec<ReceiptItem>,
}

/// One claim.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct ReceiptItem {
    pub counter: CounterKey,
    pub id: ClaimId,
    pub limit: Limit,
    pub rule: RuleId,
    pub estimate: u64,
    /// When it was made, by the store's clock.
    pub made_at: Micros,
    pub lasts: Micros,
    /// It was made without Redis, which may not have heard of it yet.
    pub is_unconfirmed: bool,
    /// The id of its node, or 0 under an override; and whether its rule is a shadow in a list.
    pub node: u64,
    pub shadow: bool,
}

impl ReceiptItem {
    pub(super) fn of(id: ClaimId, charge: &Charge, reading: &Reading) -> Self {
        Self {
            counter: charge.key,
            id,
            limit: charge.terms.limit.clone(),
            rule: charge.rule,
            estimate: charge.terms.cost,
            made_at: reading.now,
            lasts: charge.terms.claim_lasts,
            is_unconfirmed: reading.decided_by != DecidedBy::Store,
            node: 0,
            shadow: false,
        }
    }

    /// Its limit may have been changed since, and an outdated rate would drain other requests' usage.
    pub(super) fn limit_in_force(&self, policy: &Policy, grants: &GrantTable) -> Option<Limit> {
        let node = policy.node_with_id(self.node)?;
        let limit_id = if self.shadow {
            LimitId::of_shadow(&self.limit)
        } else {
            LimitId::of(&self.limit)
        };
        let limits = CallerLimits::of(self.counter.caller(limit_id), node, policy, Some(grants));
        limits.limit_of_counter(self.counter)
    }

    pub(super) fn is_place(&self) -> bool {
        self.limit.algorithm == Algorithm::Concurrent
    }
}

impl Receipt {
    pub(crate) fn holds_a_place(&self) -> bool {
        self.items.iter().any(ReceiptItem::is_place)
    }

    pub fn to_text(&self) -> String {
        let items = self.items.iter().map(PackedItem::from).collect();
        let mut bytes = Packed { items }.encode_to_vec();
        bytes.extend(checksum(&bytes));
        BASE64_URL_SAFE_NO_PAD.encode(bytes)
    }

    /// `None` if it is damaged.
    pub(super) fn from_text(text: &[u8]) -> Option<Self> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text.trim_ascii()).ok()?;
        let (message, written_checksum) = bytes.split_last_chunk()?;
        if checksum(message) != *written_checksum {
            return None;
        }
        let packed = Packed::decode(message).ok()?;
        let items = packed.items.into_iter().map(PackedItem::unpack);
        Some(Self {
            items: items.collect::<Option<_>>()?,
        })
    }
}

fn checksum(bytes: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let hash = blake3::hash(bytes);
    std::array::from_fn(|index| hash.as_bytes()[index])
}

/// Replicas of different versions read each other's receipts, so a tag never changes its meaning.
#[derive(Message)]
struct Packed {
    #[prost(message, repeated, tag = 1)]
    items: Vec<PackedItem>,
}

#[derive(Message)]
struct PackedItem {
    #[prost(bytes, tag = 1)]
    counter: Vec<u8>,
    #[prost(fixed64, tag = 2)]
    id: u64,
    #[prost(message, required, tag = 3)]
    limit: PackedLimit,
    #[prost(uint32, tag = 4)]
    rule: u32,
    #[prost(uint64, tag = 5)]
    estimate: u64,
    #[prost(uint64, tag = 6)]
    made_at: u64,
    #[prost(uint64, tag = 7)]
    lasts: u64,
    #[prost(bool, tag = 8)]
    is_unconfirmed: bool,
    #[prost(fixed64, tag = 9)]
    node: u64,
    #[prost(bool, tag = 10)]
    shadow: bool,
}

impl From<&ReceiptItem> for PackedItem {
    fn from(item: &ReceiptItem) -> Self {
        Self {
            counter: item.counter.0.to_vec(),
            id: item.id.0.get(),
            limit: (&item.limit).into(),
            rule: item.rule.0.into(),
            estimate: item.estimate,
            made_at: item.made_at,
            lasts: item.lasts,
            is_unconfirmed: item.is_unconfirmed,
            node: item.node,
            shadow: item.shadow,
        }
    }
}

impl PackedItem {
    /// `None` unless it is one that a policy could have led to.
    fn unpack(self) -> Option<ReceiptItem> {
        let limit = self.limit.unpack()?;
        let most_estimated = if limit.algorithm == Algorithm::Concurrent {
            1
        } else {
            Terms::MAX_COST
        };
        if self.estimate > most_estimated || self.made_at > LATEST_TIME {
            return None;
        }
        Some(ReceiptItem {
            counter: CounterKey(self.counter.try_into().ok()?),
            id: ClaimId(self.id.try_into().ok()?),
            limit,
            rule: RuleId(self.rule.try_into().ok()?),
            estimate: self.estimate,
            made_at: self.made_at,
            lasts: Period::from_micros(self.lasts).ok()?.micros(),
            is_unconfirmed: self.is_unconfirmed,
            node: self.node,
            shadow: self.shadow,
        })
    }
}
