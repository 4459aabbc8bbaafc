//! Clients that cancel, dawdle or send nonsense, over bare HTTP/2.

use bytes::{Buf, Bytes};
use h2::client::{ResponseFuture, SendRequest};
use penstock::api::MAX_REQUEST_BYTES;
use penstock::api::grpc::proto::rate_limit_response::Code;
use penstock::api::grpc::proto::{RateLimitRequest, RateLimitResponse};
use penstock::api::grpc::{SHOULD_RATE_LIMIT_PATH, frame};
use penstock::limiter::Request;
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::load::{Load, request};
use crate::support::{PATIENCE, Penstock, eventually};
use crate::yearly;

pub fn framed(request: Request) -> Bytes {
    frame(&RateLimitRequest::from(request))
}

pub async fn connect(penstock: &Penstock) -> SendRequest<Bytes> {
    let (sender, connection) = h2::client::Builder::new()
        .initial_connection_window_size(16 << 20)
        .handshake(TcpStream::connect(&penstock.grpc).await.unwrap())
        .await
        .unwrap();
    tokio::spawn(connection);
    sender
}

pub async fn open(
    sender: &SendRequest<Bytes>,
    headers: &[(&str, &str)],
) -> (ResponseFuture, h2::SendStream<Bytes>) {
    let head = http::Request::post(format!("http://penstock{SHOULD_RATE_LIMIT_PATH}"))
        .header("content-type", "application/grpc");
    let head = headers
        .iter()
        .fold(head, |head, (name, value)| head.header(*name, *value));
    sender
        .clone()
        .ready()
        .await
        .unwrap()
        .send_request(head.body(()).unwrap(), false)
        .unwrap()
}

/// Whether the call passed, or its error's code.
pub async fn outcome(response: ResponseFuture) -> Result<bool, tonic::Code> {
    let response = response.await.unwrap();
    if let Some(status) = tonic::Status::from_header_map(response.headers()) {
        return Err(status.code());
    }
    let mut message = response.into_body().data().await.unwrap().unwrap();
    message.advance(5);
    Ok(RateLimitResponse::decode(message).unwrap().overall_code() == Code::Ok)
}

pub async fn send(
    sender: &SendRequest<Bytes>,
    headers: &[(&str, &str)],
    body: Bytes,
) -> Result<bool, tonic::Code> {
    let (response, mut stream) = open(sender, headers).await;
    stream.send_data(body, true).unwrap();
    outcome(response).await
}

async fn wait_until_closed(mut socket: TcpStream) {
    let _ = tokio::time::timeout(PATIENCE, socket.read_to_end(&mut Vec::new()))
        .await
        .unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn thousands_of_calls_cancelled_in_a_stall_do_not_cost_the_connection() {
    let penstock = Penstock::serve(&yearly(1), &[]);
    let sender = connect(&penstock).await;
    assert_eq!(
        send(&sender, &[], framed(request(&[("user", "first")]))).await,
        Ok(true)
    );
    penstock.process.signal(rustix::process::Signal::STOP);
    let mut calls = Vec::new();
    for _ in 0..5_000 {
        let (response, mut stream) = open(&sender, &[]).await;
        stream
            .send_data(framed(request(&[("user", "cancelled")])), true)
            .unwrap();
        calls.push((response, stream));
        tokio::task::yield_now().await;
    }
    calls
        .iter_mut()
        .for_each(|(_, stream)| stream.send_reset(h2::Reason::CANCEL));
    let (response, mut stream) = open(&sender, &[]).await;
    stream
        .send_data(framed(request(&[("user", "last")])), true)
        .unwrap();
    penstock.process.signal(rustix::process::Signal::CONT);
    assert_eq!(outcome(response).await, Ok(true));
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_messages_are_refused_on_a_connection_that_goes_on_working() {
    let penstock = Penstock::serve(&yearly(9), &[]);
    let (sender, good) = (connect(&penstock).await, framed(request(&[("user", "a")])));
    let malformed = [
        Bytes::new(),
        good.slice(..3),
        good.slice(..9),
        [&[1], &good[1..]].concat().into(),
        vec![0, 0, 0, 0, 2, 0xff, 0xff].into(),
    ];
    for body in malformed {
        assert_eq!(send(&sender, &[], body).await, Err(tonic::Code::Internal));
    }
    assert_eq!(
        send(&sender, &[], framed(Request::default())).await,
        Err(tonic::Code::InvalidArgument)
    );
    for (length, passes) in [
        (MAX_REQUEST_BYTES - 100, true),
        (MAX_REQUEST_BYTES, false),
        (5 * MAX_REQUEST_BYTES, false),
    ] {
        assert_eq!(
            send(
                &sender,
                &[],
                framed(request(&[("user", &"x".repeat(length))]))
            )
            .await,
            Ok(passes),
            "{length}"
        );
    }
    let (response, mut stream) = open(&sender, &[("grpc-timeout", "nonsense")]).await;
    good.iter()
        .for_each(|byte| stream.send_data(vec![*byte].into(), false).unwrap());
    stream.send_data(Bytes::new(), true).unwrap();
    assert_eq!(outcome(response).await, Ok(true));
    assert_eq!(
        penstock
            .metric("penstock_calls_total", &[r#"result="invalid""#])
            .await,
        6.0
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn large_calls_never_use_up_the_connections_window() {
    let penstock = Penstock::serve(&yearly(99), &[("CONNECTIONS_READ_TIMEOUT", "1m")]);
    let (sender, large) = (
        connect(&penstock).await,
        framed(request(&[("user", &"x".repeat(900_000))])),
    );
    let answers =
        futures_util::future::join_all((0..40).map(|_| send(&sender, &[], large.clone()))).await;
    assert_eq!(answers, [Ok(true); 40]);
}

#[tokio::test(flavor = "multi_thread")]
async fn silent_slow_and_idle_clients_are_timed_out_while_others_are_served() {
    let replicas = [Penstock::serve(
        &yearly(9),
        &[
            ("CONNECTIONS_READ_TIMEOUT", "1s"),
            ("CONNECTIONS_IDLE_TIMEOUT", "1s"),
            ("CONNECTIONS_GRACE", "1s"),
        ],
    )];
    let (penstock, load) = (&replicas[0], Load::of_many_users(&replicas));
    let idle_http2 = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    let slow_body = b"POST /json HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\n{";
    let openings: [(_, &[u8]); 6] = [
        (&penstock.grpc, b""),
        (&penstock.grpc, b"GET / HTTP/1.1\r\n\r\n and not HTTP/2"),
        (&penstock.grpc, idle_http2),
        (&penstock.http, b""),
        (&penstock.http, b"GET /rea"),
        (&penstock.http, slow_body),
    ];
    let dawdle = async |(address, opening)| {
        let mut socket = TcpStream::connect(address).await.unwrap();
        socket.write_all(opening).await.unwrap();
        wait_until_closed(socket).await;
    };
    let (response, _unfinished) = open(&connect(penstock).await, &[]).await;
    futures_util::future::join_all(openings.map(dawdle)).await;
    assert_eq!(outcome(response).await, Err(tonic::Code::InvalidArgument));
    assert!(load.stop().await.0 > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_old_connection_is_asked_to_leave_and_its_call_still_finishes() {
    let penstock = Penstock::serve(
        &yearly(9),
        &[
            ("CONNECTIONS_MAX_AGE", "1s"),
            ("CONNECTIONS_READ_TIMEOUT", "1m"),
        ],
    );
    let sender = connect(&penstock).await;
    let (response, mut stream) = open(&sender, &[]).await;
    eventually("the server has sent GOAWAY", async || {
        sender.clone().ready().await.is_err()
    })
    .await;
    stream
        .send_data(framed(request(&[("user", "a")])), true)
        .unwrap();
    assert_eq!(outcome(response).await, Ok(true));
}

#[tokio::test(flavor = "multi_thread")]
async fn connections_past_the_limit_are_closed() {
    let penstock = Penstock::serve(
        &yearly(9),
        &[("CONNECTIONS_MAX", "1"), ("CONNECTIONS_READ_TIMEOUT", "1h")],
    );
    assert!(penstock.passes("user", "a").await);
    wait_until_closed(TcpStream::connect(&penstock.grpc).await.unwrap()).await;
    assert!(penstock.passes("user", "a").await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_huge_trace_header_from_a_client_does_not_fail_the_call() {
    let penstock = Penstock::serve(&yearly(1), &[]);
    let (sender, state) = (connect(&penstock).await, "x".repeat(4 << 20));
    for passes in [true, false] {
        assert_eq!(
            send(
                &sender,
                &[("tracestate", &state)],
                framed(request(&[("user", "a")]))
            )
            .await,
            Ok(passes)
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_held_call_gives_up_its_place_when_its_caller_leaves() {
    let policy = "domain: test\ndescriptors: [{key: user, rate_limit: {unit: hour, requests_per_unit: 1, burst: 9, algorithm: leaky_bucket}}]";
    let penstock = Penstock::serve(policy, &[]);
    assert!(penstock.passes("user", "").await);
    let held = async |count| {
        eventually("so many are held", async || {
            penstock.metric("penstock_held_calls", &[]).await == count
        })
        .await
    };
    let body = r#"{"domain":"test","descriptors":[{"entries":[{"key":"user"}]}]}"#;
    tokio::select! {
        _ = penstock.passes("user", "") => panic!("its turn is an hour away"),
        _ = crate::protocol::post(&penstock, body) => panic!("its turn is an hour away"),
        () = held(2.0) => {}
    }
    held(0.0).await;
}
