//! Seeded random requests, and damage to their bytes.

use penstock::api::grpc::proto::rate_limit_descriptor::{Entry, RateLimitOverride};
use penstock::api::grpc::proto::{RateLimitDescriptor, RateLimitRequest};
use proptest::prelude::*;
use proptest::sample::{Index, select};

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

/// A request in the domain `test`, with the keys `a`, `b` and `c`.
pub fn request() -> impl Strategy<Value = RateLimitRequest> {
    let value = prop_oneof![
        prop::collection::vec(any::<u8>(), 0..6),
        select(&["xzy", "::1", "1.2.3.4"][..]).prop_map(Vec::from)
    ];
    let entry = (select(&["a", "b", "c", ""][..]), value).prop_map(|(key, value)| Entry {
        key: key.into(),
        value: value.into(),
    });
    let number = || prop_oneof![0..3u32, any::<u32>()];
    let limit = (number(), -1..9, prop::option::of(number())).prop_map(
        |(requests_per_unit, unit, unit_multiplier)| RateLimitOverride {
            requests_per_unit,
            unit,
            unit_multiplier,
        },
    );
    let cost = prop::option::of(prop_oneof![0..3u64, any::<u64>()]);
    let descriptor = (
        prop::collection::vec(entry, 0..3),
        prop::option::weighted(0.2, limit),
        cost,
        prop::bool::weighted(0.2),
    )
        .prop_map(
            |(entries, limit, hits_addend, is_negative_hits)| RateLimitDescriptor {
                entries,
                limit,
                hits_addend,
                is_negative_hits,
            },
        );
    (prop::collection::vec(descriptor, 0..8), number()).prop_map(|(descriptors, hits_addend)| {
        RateLimitRequest {
            domain: "test".into(),
            descriptors,
            hits_addend,
        }
    })
}

pub fn damage() -> impl Strategy<Value = Vec<(Index, usize, Vec<u8>)>> {
    let pieces = [
        "*a",
        "&a ",
        "<<: ",
        "[",
        "{",
        "}",
        ": ",
        "- ",
        "\n",
        "---\n",
        "!!str ",
        "~",
        "-1",
        "0",
        "é",
        "9999999999999999999",
        "? ",
        "\t",
    ];
    let piece = prop_oneof![
        select(pieces.to_vec()).prop_map(Vec::from),
        prop::collection::vec(any::<u8>(), 0..3)
    ];
    prop::collection::vec((any::<Index>(), 0..4usize, piece), 0..4)
}

pub fn damaged(mut bytes: Vec<u8>, edits: Vec<(Index, usize, Vec<u8>)>) -> Vec<u8> {
    for (at, removed, inserted) in edits {
        let start = at.index(bytes.len() + 1);
        bytes.splice(start..bytes.len().min(start + removed), inserted);
    }
    bytes
}
