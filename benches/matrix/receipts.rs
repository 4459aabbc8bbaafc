//! What reservations, places and bans cost, beside a plain decision by the same client.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use penstock::api::Response;
use penstock::api::grpc::proto::{RateLimitRequest, RateLimitResponse};
use penstock::api::grpc::{SHOULD_RATE_LIMIT_PATH, frame};
use penstock::limiter::{Descriptor, Request};
use prost::Message;

use crate::policies::{ROOMY, with_user_limit};
use crate::stage::{Stage, Store};
use crate::{Matrix, median, rounded, row, table};

const IN_FLIGHT: usize = 256;
const CALLERS: u32 = 100_000;

type Sender = h2::client::SendRequest<bytes::Bytes>;

pub fn receipts(matrix: &Matrix) {
    table(
        "Receipts and bans",
        "Each figure is for one request: its call, and the call with its receipt if it gets one. True costs vary at \
         random. Bytes are what Redis holds for a receipt that has not come back.",
        &[&[
            "Store",
            "Limit",
            "Requests/s",
            "Service CPU (µs)",
            "Redis CPU (µs)",
            "Plain decisions' worth",
            "Bytes",
        ]],
    );
    let with = |keys: &str| ROOMY.replace('}', &format!(", {keys}}}"));
    let limits = [
        ("Plain", ROOMY.to_owned()),
        ("`cost: reserved`", with("cost: reserved")),
        ("`concurrent`", "{concurrent: 10000}".to_owned()),
        ("`ban`", with("ban: {after: 3, for: 1m}")),
    ];
    for (store_name, store) in [("Redis", Store::Redis), ("Memory", Store::Memory)] {
        let mut plain = None;
        for (name, limit) in &limits {
            let stage = Stage::penstock(store, &with_user_limit(limit), &[]);
            let runs: Vec<_> = (0..matrix.runs)
                .map(|_| measure(&stage, matrix.seconds))
                .collect();
            let [rate, service, redis] =
                [0, 1, 2].map(|figure| median(runs.iter().map(|run| run[figure])));
            let mut cells = vec![rounded(rate), format!("{service:.1}")];
            if store == Store::Redis {
                let worth = redis / *plain.get_or_insert(redis);
                let gives_receipts = limit.contains("reserved") || limit.contains("concurrent");
                let bytes = gives_receipts.then(|| format!("{:.0}", bytes_of_a_claim(&stage)));
                cells.extend([
                    format!("{redis:.2}"),
                    format!("{worth:.1}"),
                    bytes.unwrap_or_default(),
                ]);
            }
            cells.resize(5, String::new());
            row(&[store_name, name], &cells);
        }
    }
}

/// Returns the requests a second, and the CPU of the service and of Redis for each.
fn measure(stage: &Stage, seconds: u64) -> [f64; 3] {
    let before = stage.totals();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let requests = runtime
        .unwrap()
        .block_on(load(&stage.replicas[0].grpc, seconds));
    let after = stage.totals();
    assert_eq!(after[2], before[2], "answers were degraded");
    let for_each = |index: usize| (after[index] - before[index]) / requests;
    [requests / seconds as f64, for_each(0), for_each(1)]
}

async fn load(address: &str, seconds: u64) -> f64 {
    let socket = tokio::net::TcpStream::connect(address).await.unwrap();
    socket.set_nodelay(true).unwrap();
    let mut client = h2::client::Builder::new();
    let handshake = client
        .initial_connection_window_size(1 << 30)
        .handshake(socket);
    let (sender, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    let ends = Instant::now() + Duration::from_secs(seconds);
    let requests = Cell::new(0.0);
    let caller = async |_| {
        while Instant::now() < ends {
            let user = format!("caller-{}", fastrand::u32(..CALLERS));
            let answer = call(&sender, Descriptor::new([("user", user)]), 1_000).await;
            if let Some(metadata) = answer.dynamic_metadata {
                let receipt = metadata["receipts"]["user"].as_str().unwrap();
                let descriptor = Descriptor::new([(Descriptor::RECEIPT_KEY, receipt)]);
                call(&sender, descriptor, fastrand::u64(1..1_200)).await;
            }
            requests.set(requests.get() + 1.0);
        }
    };
    join_all((0..IN_FLIGHT).map(caller)).await;
    requests.get()
}

async fn call(sender: &Sender, descriptor: Descriptor, cost: u64) -> Response {
    let request = Request::new(
        "bench",
        [Descriptor {
            cost: Some(cost),
            ..descriptor
        }],
    );
    let head = http::Request::post(format!("http://penstock{SHOULD_RATE_LIMIT_PATH}"));
    let mut sender = sender.clone().ready().await.unwrap();
    let (response, mut stream) = sender.send_request(head.body(()).unwrap(), false).unwrap();
    stream
        .send_data(frame(&RateLimitRequest::from(request)), true)
        .unwrap();
    let mut body = response.await.unwrap().into_body();
    let message = body.data().await.unwrap().unwrap();
    // To drop the stream before its end would cancel the call.
    body.trailers().await.unwrap();
    RateLimitResponse::decode(&message[5..]).unwrap().into()
}

/// `penstock bench` brings no receipt back.
fn bytes_of_a_claim(stage: &Stage) -> f64 {
    stage.redis[0].run("FLUSHALL");
    let before = stage.redis_bytes();
    stage.fill(200_000, "--callers 100");
    (stage.redis_bytes() - before) / 200_000.0
}
