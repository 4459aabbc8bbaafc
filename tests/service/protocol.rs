//! What is on the wire: statuses, headers, metadata, JSON and reflection.

use serde_json::{Value, json};
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_request::MessageRequest,
};

use crate::support::{Penstock, http};

const POLICY: &str = r#"domain: test
descriptors:
  - {key: user, rate_limit: {name: 'per "user" é', unit: minute, unit_multiplier: 15, requests_per_unit: 1}}
  - {key: huge, metadata: {tier: gold}, rate_limit: {unit: week, requests_per_unit: 30000000000, algorithm: gcra}}
  - {key: free, rate_limit: {unlimited: true}}
  - {key: trial, shadow_mode: true, rate_limit: {unit: hour, requests_per_unit: 0}}
"#;

pub async fn post(penstock: &Penstock, body: &str) -> reqwest::Response {
    http()
        .post(format!("http://{}/json", penstock.http))
        .body(body.to_owned())
        .send()
        .await
        .unwrap()
}

async fn ask(penstock: &Penstock, keys: &[&str]) -> reqwest::Response {
    let descriptors: Vec<_> = keys
        .iter()
        .map(|key| json!({"entries": [{"key": key, "value": "x"}]}))
        .collect();
    post(
        penstock,
        &json!({"domain": "test", "descriptors": descriptors}).to_string(),
    )
    .await
}

fn limit_headers(response: &reqwest::Response) -> Vec<String> {
    let ours = response
        .headers()
        .iter()
        .filter(|(name, _)| name.as_str().starts_with('r'));
    ours.map(|(name, value)| format!("{name}: {}", value.to_str().unwrap()))
        .collect()
}

#[tokio::test]
async fn each_descriptor_gets_a_status_and_large_counts_saturate() {
    let penstock = Penstock::serve(POLICY, &[]);
    let response = ask(&penstock, &["unknown", "free", "trial", "huge", "user"]).await;
    assert_eq!(response.status(), 200);
    let user = json!({"requestsPerUnit": 1, "unit": "MINUTE", "unitMultiplier": 15, "name": "per \"user\" é"});
    let header = |key, value| json!({"key": key, "value": value});
    let expected = json!({
        "overallCode": "OK",
        "statuses": [
            {"code": "OK"},
            {"code": "OK", "limitRemaining": u32::MAX},
            {"code": "OK", "currentLimit": {"unit": "HOUR"}, "durationUntilReset": "3600s"},
            {"code": "OK", "currentLimit": {"requestsPerUnit": u32::MAX, "unit": "WEEK"}, "limitRemaining": u32::MAX, "durationUntilReset": "1s"},
            {"code": "OK", "currentLimit": user, "durationUntilReset": "900s"},
        ],
        "responseHeadersToAdd": [header("RateLimit-Limit", "1"), header("RateLimit-Remaining", "0"), header("RateLimit-Reset", "900")],
        "dynamicMetadata": {"metadata": {"tier": "gold"}, "shadow_refused_by": "trial"},
    });
    assert_eq!(response.json::<Value>().await.unwrap(), expected);

    let refused = ask(&penstock, &["user"]).await;
    assert_eq!(refused.status(), 429);
    let wait = refused.headers()["retry-after"]
        .to_str()
        .unwrap()
        .to_owned();
    let body: Value = refused.json().await.unwrap();
    assert_eq!(
        body["statuses"],
        json!([{"code": "OVER_LIMIT", "currentLimit": user, "durationUntilReset": format!("{wait}s")}])
    );
    assert_eq!(
        body["dynamicMetadata"],
        json!({"refused_by": "per \"user\" é"})
    );
    assert_eq!(
        limit_headers(&ask(&penstock, &["huge"]).await)[0],
        "ratelimit-limit: 30000000000"
    );
    assert_eq!(limit_headers(&ask(&penstock, &["trial"]).await), [""; 0]);
}

#[tokio::test]
async fn a_setting_chooses_the_drafts_headers_or_none() {
    let ietf = Penstock::serve(POLICY, &[("RESPONSE_HEADERS", "ietf")]);
    let name = r#""per \"user\" %C3%A9""#;
    assert_eq!(
        limit_headers(&ask(&ietf, &["user"]).await),
        [
            format!("ratelimit-policy: {name};q=1;w=900"),
            format!("ratelimit: {name};r=0;t=900")
        ]
    );
    assert!(
        ask(&ietf, &["user"])
            .await
            .headers()
            .contains_key("retry-after")
    );

    let several = "domain: test\ndescriptors:
  - {key: plan, rate_limits: [{name: daily, period: 24h, requests_per_unit: 2, algorithm: gcra}, {period: 10s, requests_per_unit: 5}]}
  - {key: address, rate_limit: {name: burst, unit: hour, requests_per_unit: 1}}
  - {key: trial, shadow_mode: true, rate_limit: {unit: hour, requests_per_unit: 9}}";
    let ietf = Penstock::serve(several, &[("RESPONSE_HEADERS", "ietf")]);
    assert_eq!(
        limit_headers(&ask(&ietf, &["plan", "trial", "address"]).await),
        [
            r#"ratelimit-policy: "burst";q=1;w=3600, "daily";q=2;w=86400, "5-per-10s";q=5;w=10"#,
            r#"ratelimit: "burst";r=0;t=3600, "daily";r=1;t=43200, "5-per-10s";r=4;t=2"#,
        ]
    );

    let none = Penstock::serve(POLICY, &[("RESPONSE_HEADERS", "none")]);
    assert_eq!(limit_headers(&ask(&none, &["user", "user"]).await), [""; 0]);
}

#[tokio::test]
async fn json_is_read_as_protobuf_defines_it() {
    let penstock = Penstock::serve(POLICY, &[]);
    let spellings = [
        r#"{"domain":"test","hitsAddend":3,"descriptors":[{"entries":[{"key":"a"}],"limit":{"requestsPerUnit":10,"unit":"DAY"}}]}"#,
        r#"{"domain":"test","hits_addend":"3","descriptors":[{"entries":[{"key":"b","value":null}],"limit":{"requests_per_unit":"10","unit":4}}]}"#,
        r#"{"domain":"test","descriptors":[{"entries":[{"key":"c"}],"hits_addend":"3","isNegativeHits":false,"limit":{"requestsPerUnit":1e1,"unit":"DAY"}}]}"#,
    ];
    for body in spellings {
        assert_eq!(
            post(&penstock, body).await.json::<Value>().await.unwrap()["statuses"][0]["limitRemaining"],
            7,
            "{body}"
        );
    }
    let faults = [
        ("", "EOF"),
        ("{}", "no domain"),
        (r#"{"domian":"test"}"#, "domian"),
        (r#"{"domain":"test"} x"#, "trailing"),
        (
            r#"{"domain":"test","hitsAddend":-1}"#,
            "`-1` is not a whole number",
        ),
    ];
    for (body, cause) in faults {
        let response = post(&penstock, body).await;
        assert_eq!(response.status(), 400, "{body}");
        let said = response.text().await.unwrap();
        assert!(said.contains(cause), "{body}: {said}");
    }
    assert_eq!(post(&penstock, r#"{"domain":"other"}"#).await.status(), 200);
    assert_eq!(
        post(&penstock, &" ".repeat((1 << 20) + 1)).await.status(),
        429
    );
}

#[tokio::test]
async fn reflection_describes_the_service_with_envoys_types() {
    let penstock = Penstock::serve(POLICY, &[]);
    let symbol = MessageRequest::FileContainingSymbol(
        "envoy.extensions.common.ratelimit.v3.RateLimitDescriptor".to_owned(),
    );
    let questions = [MessageRequest::ListServices(String::new()), symbol];
    let questions = questions.map(|question| ServerReflectionRequest {
        message_request: Some(question),
        ..Default::default()
    });
    let mut client = ServerReflectionClient::new(penstock.channel());
    let mut answers = client
        .server_reflection_info(tokio_stream::iter(questions))
        .await
        .unwrap()
        .into_inner();
    let services = format!("{:?}", answers.message().await.unwrap());
    assert!(
        services.contains("envoy.service.ratelimit.v3.RateLimitService")
            && services.contains("grpc.health.v1.Health")
    );

    use tonic_reflection::pb::v1::server_reflection_response::MessageResponse::FileDescriptorResponse;
    let Some(FileDescriptorResponse(files)) =
        answers.message().await.unwrap().unwrap().message_response
    else {
        panic!()
    };
    let file: prost_types::FileDescriptorProto =
        prost::Message::decode(&files.file_descriptor_proto[0][..]).unwrap();
    assert_eq!(
        file.message_type[0].nested_type[0].field[1].r#type(),
        prost_types::field_descriptor_proto::Type::String
    );
}
