//! Nothing that a caller sends, and nothing in a policy file, causes a panic or an error for Envoy.

use futures_util::FutureExt;
use penstock::limiter::Request;
use penstock::policy::{Defaults, Diagnostics, Policy, SourceFile};
use penstock::server::ResponseSettings;
use penstock::server::wire::proto::rate_limit_descriptor::{Entry, RateLimitOverride};
use penstock::server::wire::proto::{RateLimitDescriptor, RateLimitRequest};
use penstock::server::wire::{request_from_json, respond, response_to_json};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use prost::Message;

use crate::rig::{Rig, policy_text};

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

const RULES: [&str; 5] = [
    "&a {key: a, value: 'x*y', share_threshold: true, metadata: {m: [1, {n: ~}]}, rate_limit: {unit: day, requests_per_unit: 5, time_zone: Asia/Tokyo}}",
    "{key: a, cidr: [0.0.0.0/0, '::/0'], ipv6_prefix: 0, rate_limit: {period: 1ms, requests_per_unit: 1000000000000000, charge: always}}",
    "{key: a, regex: '.{0,3}', quota_mode: true, rate_limit: {name: n, unit: year, unit_multiplier: 10, requests_per_unit: 1, burst: 1000000000000000}}",
    "{key: b, detailed_metric: true, rate_limits: [{period: 1s, requests_per_unit: 9, algorithm: sliding_window_log}], descriptors: [*a]}",
    "{<<: *a, key: c, shadow_mode: yes, rate_limit: {unit: year, time_zone: ~, unit_multiplier: 10, requests_per_unit: 1000000000000000, algorithm: sliding_window_counter, replaces: [{name: n}]}}",
];

fn request() -> impl Strategy<Value = RateLimitRequest> {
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

fn damage() -> impl Strategy<Value = Vec<(Index, usize, Vec<u8>)>> {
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

fn damaged(mut bytes: Vec<u8>, edits: Vec<(Index, usize, Vec<u8>)>) -> Vec<u8> {
    for (at, removed, inserted) in edits {
        let start = at.index(bytes.len() + 1);
        bytes.splice(start..bytes.len().min(start + removed), inserted);
    }
    bytes
}

proptest! {
    #![proptest_config(seeded(1_000))]

    #[test]
    fn whatever_decodes_is_answered(requests in prop::collection::vec((request(), damage()), 1..6)) {
        thread_local!(static RIG: Rig = Rig::new(None, &RULES).now_or_never().unwrap());
        for (request, edits) in requests {
            let damaged = RateLimitRequest::decode(&damaged(request.encode_to_vec(), edits)[..]).ok();
            for request in [request].into_iter().chain(damaged).map(Request::from) {
                let verdict = RIG.with(|rig| rig.limiter.decide(&request, None).now_or_never()).unwrap().unwrap();
                let response = respond(&request, verdict, &ResponseSettings { metadata: penstock::server::MetadataStyle::Request, ..Default::default() });
                prop_assert_eq!(response.statuses.len(), request.descriptors.len());
                prop_assert!(response_to_json(&response).is_ok());
            }
        }
    }

    #[test]
    fn damaged_json_is_read_or_explained(edits in damage()) {
        let json = r#"{"domain":"d","hits_addend":2,"descriptors":[{"entries":[{"key":"k"}],"hitsAddend":"3","limit":{"unit":"HOUR"}}]}"#;
        match request_from_json(&damaged(json.into(), edits.clone())) {
            Ok(request) => prop_assert!(!edits.is_empty() || request.descriptors[0].hits_addend == Some(3)),
            Err(error) => prop_assert!(!edits.is_empty() && !error.to_string().is_empty()),
        }
    }

    #[test]
    fn a_damaged_policy_loads_or_is_explained(edits in damage()) {
        let file = SourceFile { name: "p.yaml".into(), bytes: damaged(policy_text(&RULES).into(), edits) };
        let loaded = Policy::from_files(&[file], &Defaults::default(), Diagnostics::default());
        prop_assert_eq!(loaded.policy.is_none(), loaded.diagnostics.has_errors());
        prop_assert!(loaded.diagnostics.iter().all(|found| !found.on_one_line().contains(char::is_control)), "{}", loaded.diagnostics);
    }
}
