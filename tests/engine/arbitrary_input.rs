//! Nothing that a caller sends, and nothing in a policy file, causes a panic or an error for Envoy.

use futures_util::FutureExt;
use penstock::api::{MetadataStyle, Response, ResponseSettings};
use penstock::limiter::Request;
use penstock::policy::{Defaults, Diagnostics, Policy, SourceFile};

use penstock::api::grpc::proto::RateLimitRequest;
use penstock::api::json::request_from_json;
use proptest::prelude::*;

use prost::Message;

use crate::rig::{Rig, policy_text};
use crate::support::arbitrary::{damage, damaged, request, seeded};

const RULES: [&str; 5] = [
    "&a {key: a, value: 'x*y', share_threshold: true, metadata: {m: [1, {n: ~}]}, rate_limit: {unit: day, requests_per_unit: 5, time_zone: Asia/Tokyo}}",
    "{key: a, cidr: [0.0.0.0/0, '::/0'], ipv6_prefix: 0, rate_limit: {period: 1ms, requests_per_unit: 1000000000000000, charge: always}}",
    "{key: a, regex: '.{0,3}', quota_mode: true, rate_limit: {name: n, unit: year, unit_multiplier: 10, requests_per_unit: 1, burst: 1000000000000000}}",
    "{key: b, detailed_metric: true, rate_limits: [{period: 1s, requests_per_unit: 9, algorithm: sliding_window_log}], descriptors: [*a]}",
    "{<<: *a, key: c, shadow_mode: yes, rate_limit: {unit: year, time_zone: ~, unit_multiplier: 10, requests_per_unit: 1000000000000000, algorithm: sliding_window_counter, replaces: [{name: n}]}}",
];

proptest! {
    #![proptest_config(seeded(1_000))]

    #[test]
    fn whatever_decodes_is_answered(requests in prop::collection::vec((request(), damage()), 1..6)) {
        thread_local!(static RIG: Rig = Rig::new(None, &RULES).now_or_never().unwrap());
        for (request, edits) in requests {
            let damaged = RateLimitRequest::decode(&damaged(request.encode_to_vec(), edits)[..]).ok();
            for request in [request].into_iter().chain(damaged).map(Request::from) {
                let verdict = RIG.with(|rig| rig.limiter.decide(&request, None).now_or_never()).unwrap().unwrap();
                let response = Response::new(&request, verdict, &ResponseSettings { metadata: MetadataStyle::Request, ..Default::default() });
                prop_assert_eq!(response.statuses.len(), request.descriptors.len());
                prop_assert!(serde_json::to_vec(&response).is_ok());
            }
        }
    }

    #[test]
    fn damaged_json_is_read_or_explained(edits in damage()) {
        let json = r#"{"domain":"d","hits_addend":2,"descriptors":[{"entries":[{"key":"k"}],"hitsAddend":"3","limit":{"unit":"HOUR"}}]}"#;
        match request_from_json(&damaged(json.into(), edits.clone())) {
            Ok(request) => prop_assert!(!edits.is_empty() || request.descriptors[0].cost == Some(3)),
            Err(error) => prop_assert!(!edits.is_empty() && !error.to_string().is_empty()),
        }
    }

    #[test]
    fn a_damaged_policy_loads_or_is_explained(edits in damage()) {
        let file = SourceFile { name: "p.yaml".into(), bytes: damaged(policy_text(&RULES).into(), edits) };
        let loaded = Policy::from_files(vec![file], &Defaults::default(), Diagnostics::default());
        prop_assert_eq!(loaded.policy.is_none(), loaded.diagnostics.has_errors());
        prop_assert!(loaded.diagnostics.iter().all(|found| !found.on_one_line().contains(char::is_control)), "{}", loaded.diagnostics);
    }
}
