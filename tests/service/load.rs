//! Traffic from many clients at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use futures_util::future::join_all;
use penstock::api::grpc::proto::rate_limit_response::Code;
use penstock::api::grpc::proto::{RateLimitRequest, RateLimitServiceClient};
use penstock::limiter::{Descriptor, Request};
use tokio::task::JoinHandle;

use crate::support::{Penstock, eventually, http};

const CLIENTS_PER_REPLICA: usize = 8;

/// A descriptor of one entry for each pair, in the domain `test`.
pub fn request(entries: &[(&str, &str)]) -> Request {
    Request::new(
        "test",
        entries.iter().map(|entry| Descriptor::new([*entry])),
    )
}

/// Sends all at once, to the replicas in turn, and returns which passed.
pub async fn at_once(
    replicas: &[Penstock],
    requests: impl IntoIterator<Item = Request>,
) -> Vec<bool> {
    let calls = requests
        .into_iter()
        .zip(replicas.iter().cycle())
        .map(|(request, replica)| replica.call(request));
    join_all(calls)
        .await
        .into_iter()
        .map(|response| response.unwrap().overall_code() == Code::Ok)
        .collect()
}

/// What Redis has counted. After an outage, the admin port may reconnect a moment after the others.
pub async fn used(penstock: &Penstock, key: &str, value: &str) -> u64 {
    let subject = serde_json::json!({"domain": "test", "entries": [{"key": key, "value": value}]});
    let url = format!("http://{}/api/inspect", penstock.admin);
    let mut answer = serde_json::Value::Null;
    eventually("the counter can be inspected", async || {
        let response = http().post(&url).json(&subject).send().await.unwrap();
        let is_unavailable = response.status() == 503;
        answer = response.json().await.unwrap();
        !is_unavailable
    })
    .await;
    answer["counters"][0]["used"].as_u64().unwrap()
}

/// Calls without pause until it is stopped. Any gRPC error fails the test.
pub struct Load {
    stop: Arc<AtomicBool>,
    calls: Arc<AtomicU64>,
    clients: Vec<JoinHandle<Vec<u64>>>,
}

impl Load {
    /// `request` makes the call of each number.
    pub fn start(replicas: &[Penstock], request: fn(u64) -> Request) -> Self {
        let (stop, calls) = (
            Arc::new(AtomicBool::new(false)),
            Arc::new(AtomicU64::new(0)),
        );
        let client = |replica: &Penstock| {
            let (mut client, stop, calls) = (
                RateLimitServiceClient::new(replica.channel()),
                stop.clone(),
                calls.clone(),
            );
            tokio::spawn(async move {
                let mut passed = Vec::new();
                while !stop.load(Ordering::Relaxed) {
                    let number = calls.fetch_add(1, Ordering::Relaxed);
                    let response = client
                        .should_rate_limit(RateLimitRequest::from(request(number)))
                        .await
                        .unwrap();
                    passed.extend(
                        (response.into_inner().overall_code() == Code::Ok).then_some(number),
                    );
                    // Leaves the servers a share of a small machine.
                    tokio::time::sleep(std::time::Duration::from_millis(4)).await;
                }
                passed
            })
        };
        let clients = replicas
            .iter()
            .cycle()
            .take(CLIENTS_PER_REPLICA * replicas.len())
            .map(client)
            .collect();
        Self {
            stop,
            calls,
            clients,
        }
    }

    pub fn of_many_users(replicas: &[Penstock]) -> Self {
        Self::start(replicas, |number| {
            request(&[("user", &(number % 200).to_string())])
        })
    }

    /// Waits until so many more calls were made.
    pub async fn advance(&self, calls: u64) {
        let target = self.calls.load(Ordering::Relaxed) + calls;
        eventually("the calls are answered", async || {
            self.calls.load(Ordering::Relaxed) >= target
        })
        .await;
    }

    /// Returns how many calls were made, and the numbers of those that passed.
    pub async fn stop(self) -> (u64, Vec<u64>) {
        self.stop.store(true, Ordering::Relaxed);
        let passed = join_all(self.clients)
            .await
            .into_iter()
            .flat_map(Result::unwrap)
            .collect();
        (self.calls.load(Ordering::Relaxed), passed)
    }
}

/// Waits until the replicas, under a limit of `limit`, admit exactly that many of a new caller
/// between them.
pub async fn wait_for_shared_limits(replicas: &[Penstock], limit: usize) {
    eventually("the replicas share their limits", async || {
        let mut exact = true;
        // Several callers, so that every node of a cluster has one.
        for _ in 0..12 {
            let caller = format!("probe-{}", fastrand::u64(..));
            let passed = at_once(
                replicas,
                vec![request(&[("user", &caller)]); replicas.len() * limit],
            )
            .await;
            exact &= passed.iter().filter(|passed| **passed).count() == limit;
        }
        exact
    })
    .await;
}
