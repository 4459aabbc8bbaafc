//! Calls that are lost outside a decision are counted and logged.

use std::io::Write;
use std::net::TcpStream;

use bytes::Bytes;
use penstock::api::grpc::proto::rate_limit_response::Code;

use crate::authority::{BareClient, text};
use crate::connections::{connect, framed, open, outcome};
use crate::load::request;
use crate::support::{Penstock, Pki, Redis, eventually};
use crate::yearly;

const FAILURES: &str = "penstock_transport_failures_total";

async fn wait_for_only(penstock: &Penstock, cause: &str, logged: &str) {
    penstock
        .wait_for_metric(FAILURES, &[&format!("cause=\"{cause}\"")], 1.0)
        .await;
    penstock.process.wait_for_log(logged);
    assert_eq!(penstock.metric(FAILURES, &[]).await, 1.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_http2_refuses() {
    let penstock = Penstock::serve(&yearly(9), &[]);
    let mut client = BareClient::connect(&penstock, usize::MAX);
    let forbidden = [vec![0], text("connection", false), text("close", false)].concat();
    assert_eq!(client.call(&forbidden, false), None);
    assert_eq!(client.call(&[], false), Some(Code::Ok));
    wait_for_only(&penstock, "refused_call", "HTTP/2 refused a call").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_wrong_protocol_but_not_a_tcp_health_check() {
    let pki = Pki::new();
    let (cert, key) = pki.issue("penstock");
    let tls = [("GRPC_TLS_CERT_FILE", &*cert), ("GRPC_TLS_KEY_FILE", &key)];
    for (settings, cause, logged) in [
        (&[][..], "protocol", "needs HTTP/2"),
        (&tls, "tls", "TLS handshake failed"),
    ] {
        let penstock = Penstock::serve(&yearly(9), settings);
        drop(TcpStream::connect(&penstock.grpc).unwrap());
        drop(TcpStream::connect(&penstock.http).unwrap());
        let mut http1 = TcpStream::connect(&penstock.grpc).unwrap();
        http1
            .write_all(b"POST /ShouldRateLimit HTTP/1.1\r\nhost: a\r\n\r\n")
            .unwrap();
        wait_for_only(&penstock, cause, logged).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_to_an_older_api() {
    let penstock = Penstock::serve(&yearly(9), &[]);
    let head =
        http::Request::post("http://a/envoy.service.ratelimit.v2.RateLimitService/ShouldRateLimit");
    let mut sender = connect(&penstock).await.ready().await.unwrap();
    let (response, _) = sender.send_request(head.body(()).unwrap(), true).unwrap();
    assert_eq!(outcome(response).await, Err(tonic::Code::Unimplemented));
    wait_for_only(&penstock, "unknown_method", "ratelimit.v2.RateLimitService").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_too_many() {
    let penstock = Penstock::serve(
        &yearly(9),
        &[("CONNECTIONS_MAX", "9"), ("CONNECTIONS_READ_TIMEOUT", "1h")],
    );
    let _open = [(); 10].map(|()| TcpStream::connect(&penstock.grpc).unwrap());
    penstock.process.wait_for_log("too many are open");
    assert_eq!(
        penstock
            .metric(FAILURES, &[r#"cause="too_many_connections""#])
            .await,
        1.0
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_verdict_that_comes_after_its_client_has_left() {
    let redis = Redis::start();
    let penstock = Penstock::serve(&yearly(9), &[("REDIS", &redis.url())]);
    let sender = connect(&penstock).await;
    redis.freeze();
    let (_response, mut stream) = open(&sender, &[]).await;
    stream
        .send_data(framed(request(&[("user", "a")])), true)
        .unwrap();
    // This one needs no Redis, and its answer shows that the first has arrived.
    let unlimited = framed(request(&[("other", "a")]));
    assert_eq!(
        crate::connections::send(&sender, &[], unlimited.clone()).await,
        Ok(true)
    );
    stream.send_reset(h2::Reason::CANCEL);
    assert_eq!(
        crate::connections::send(&sender, &[], unlimited).await,
        Ok(true)
    );
    redis.thaw();
    wait_for_only(&penstock, "client_left", "a client left").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_invalid_call_is_logged_without_its_values() {
    let penstock = Penstock::serve(&yearly(9), &[]);
    let body = r#"{"domain":"test","descriptors":["sk-secret"]}"#;
    assert_eq!(crate::protocol::post(&penstock, body).await.status(), 400);
    penstock.process.wait_for_log("a call was not valid");
    assert!(!penstock.process.log().contains("sk-secret"));
}

#[tokio::test(flavor = "multi_thread")]
async fn unfinished_json_bodies_share_one_bound() {
    let penstock = Penstock::serve(&yearly(9), &[("CONNECTIONS_READ_TIMEOUT", "1h")]);
    let head = "POST /json HTTP/1.1\r\nhost: a\r\ncontent-length: 1048576\r\n\r\n";
    let almost_whole = Bytes::from(head.to_owned() + &" ".repeat((1 << 20) - 1));
    let begin = |_| {
        let mut socket = TcpStream::connect(&penstock.http).unwrap();
        // One that is refused may be closed before it is all written.
        let _ = socket.write_all(&almost_whole);
        socket
    };
    let _unfinished: Vec<_> = (0..600).map(begin).collect();
    eventually("all that do not fit are refused", async || {
        penstock
            .metric("penstock_calls_total", &[r#"result="too_large""#])
            .await
            >= 470.0
    })
    .await;
    assert!(penstock.process.peak_memory() < 350 << 20);
    assert_eq!(
        crate::protocol::post(&penstock, r#"{"domain":"test"}"#)
            .await
            .status(),
        200
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_is_cancelled_before_its_message() {
    let penstock = Penstock::serve(&yearly(9), &[]);
    let sender = connect(&penstock).await;
    let (_response, mut stream) = open(&sender, &[]).await;
    // This answer shows that the first call has arrived.
    let other = framed(request(&[("other", "a")]));
    assert_eq!(
        crate::connections::send(&sender, &[], other).await,
        Ok(true)
    );
    stream.send_reset(h2::Reason::CANCEL);
    wait_for_only(&penstock, "client_left", "a client left").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tls_handshake_that_stalls() {
    let pki = Pki::new();
    let (cert, key) = pki.issue("penstock");
    let settings = [
        ("GRPC_TLS_CERT_FILE", &*cert),
        ("GRPC_TLS_KEY_FILE", &key),
        ("CONNECTIONS_READ_TIMEOUT", "1s"),
    ];
    let penstock = Penstock::serve(&yearly(9), &settings);
    let _silent = TcpStream::connect(&penstock.grpc).unwrap();
    wait_for_only(&penstock, "tls", "within the read timeout").await;
}
