//! A call gets the same answer through the shortcut as through tonic, compressed or not.

use std::io::Write;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use h2::client::SendRequest;
use http::HeaderMap;
use penstock::api::MAX_REQUEST_BYTES;
use penstock::api::grpc::frame;
use penstock::api::grpc::proto::RateLimitResponse;
use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use prost::Message;

use crate::connections::{connect, framed, open, outcome, send};
use crate::load::request;
use crate::support::{Penstock, arbitrary};
use crate::yearly;

const GZIP: [(&str, &str); 1] = [("grpc-encoding", "gzip")];
/// Any such header sends a call through tonic, though this one changes nothing.
const IDENTITY: [(&str, &str); 1] = [("grpc-encoding", "identity")];

const POLICY: &str = "domain: test
descriptors:
  - {key: a, metadata: {m: [1, x]}, rate_limit: {name: n, unit: year, requests_per_unit: 3}}
  - {key: b, quota_mode: true, rate_limit: {unit: year, requests_per_unit: 90}, descriptors: [{key: a, exempt: true}]}
  - {key: c, shadow_mode: true, rate_limit: {unit: year, requests_per_unit: 1}}
";

fn gzipped(framed: &[u8]) -> Bytes {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&framed[5..]).unwrap();
    let packed = encoder.finish().unwrap();
    let length = u32::try_from(packed.len()).unwrap().to_be_bytes();
    [&[1], &length[..], &packed].concat().into()
}

/// Everything that comes back, without the waits, which change from one moment to the next.
async fn exchange(
    sender: &SendRequest<Bytes>,
    headers: &[(&str, &str)],
    body: Bytes,
) -> (HeaderMap, Option<RateLimitResponse>, Option<HeaderMap>) {
    let (response, mut stream) = open(sender, headers).await;
    stream.send_data(body, true).unwrap();
    let (head, mut body) = response.await.unwrap().into_parts();
    let mut bytes = Vec::new();
    while let Some(piece) = body.data().await {
        bytes.extend_from_slice(&piece.unwrap());
    }
    let mut message = bytes
        .get(5..)
        .map(|message| RateLimitResponse::decode(message).unwrap());
    if let Some(message) = &mut message {
        for status in &mut message.statuses {
            status.duration_until_reset = status.duration_until_reset.map(|_| Default::default());
        }
        for header in &mut message.response_headers_to_add {
            if ["RateLimit-Reset", "Retry-After"].contains(&&*header.key) {
                header.value.clear();
            }
        }
    }
    (head.headers, message, body.trailers().await.unwrap())
}

#[test]
fn both_paths_give_the_same_answers() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let twins = [(); 2].map(|()| Penstock::serve(POLICY, &[("RESPONSE_METADATA", "request")]));
    let [shortcut, tonic] = twins.each_ref().map(|twin| runtime.block_on(connect(twin)));

    let calls = (
        arbitrary::request(),
        arbitrary::damage(),
        any::<bool>(),
        any::<bool>(),
    );
    let same_answer = |(mut request, edits, damage, gzip): (
        penstock::api::grpc::proto::RateLimitRequest,
        _,
        bool,
        bool,
    )| {
        for limit in request
            .descriptors
            .iter_mut()
            .filter_map(|descriptor| descriptor.limit.as_mut())
        {
            // A limit of 0 cannot refill between the two calls.
            limit.requests_per_unit = 0;
        }
        let whole = frame(&request);
        let (body, other_headers, other_body) = match (damage, gzip) {
            (true, _) => {
                let body = Bytes::from(arbitrary::damaged(whole.to_vec(), edits));
                (body.clone(), IDENTITY, body)
            }
            (false, true) => (whole.clone(), GZIP, gzipped(&whole)),
            (false, false) => (whole.clone(), IDENTITY, whole),
        };
        let expected = runtime.block_on(exchange(&tonic, &other_headers, other_body));
        let found = runtime.block_on(exchange(&shortcut, &[], body));

        prop_assert_eq!(found, expected);
        Ok(())
    };
    TestRunner::new(arbitrary::seeded(600))
        .run(&calls, same_answer)
        .unwrap();
    for result in ["allowed", "denied", "invalid"].map(|result| format!("result=\"{result}\"")) {
        let counts = twins
            .each_ref()
            .map(|twin| runtime.block_on(twin.metric("penstock_calls_total", &[&result])));
        assert!(
            counts[0] == counts[1] && counts[0] > 20.0,
            "{result}: {counts:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_small_body_that_unpacks_past_the_size_limit_is_refused() {
    let penstock = Penstock::serve(&yearly(9), &[]);
    let sender = connect(&penstock).await;
    for (length, passes) in [
        (MAX_REQUEST_BYTES - 100, true),
        (MAX_REQUEST_BYTES, false),
        (20 * MAX_REQUEST_BYTES, false),
    ] {
        let body = gzipped(&framed(request(&[("user", &"x".repeat(length))])));
        assert!(body.len() < MAX_REQUEST_BYTES / 2);
        assert_eq!(send(&sender, &GZIP, body).await, Ok(passes), "{length}");
    }
    let call = framed(request(&[("user", "a")]));
    assert_eq!(
        send(&sender, &[("grpc-encoding", "snappy")], call).await,
        Err(tonic::Code::Unimplemented)
    );
    assert_eq!(
        penstock
            .metric("penstock_calls_total", &[r#"result="invalid""#])
            .await,
        1.0
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn unfinished_bodies_stay_under_one_bound() {
    let penstock = Penstock::serve(&yearly(9), &[("CONNECTIONS_READ_TIMEOUT", "1h")]);
    let sender = connect(&penstock).await;
    let large = framed(request(&[("user", &"x".repeat(MAX_REQUEST_BYTES - 100))]));
    let mut unfinished = Vec::new();
    let mut responses = Vec::new();
    for _ in 0..132 {
        let (response, mut stream) = open(&sender, &[]).await;
        stream
            .send_data(large.slice(..large.len() - 1), false)
            .unwrap();
        unfinished.push(stream);
        responses.push(Box::pin(outcome(response)));
    }
    // 128 MiB holds fewer than 132 of them, so one is refused without ever being finished.
    let (first_answer, ..) = futures_util::future::select_all(responses).await;
    assert_eq!(first_answer, Ok(false));
    assert!(penstock.passes("user", "a").await);
}
