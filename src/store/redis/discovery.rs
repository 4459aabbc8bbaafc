//! Finds out which node serves each hash tag, and keeps finding out.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{ErrorKind, RedisResult, Value};
use tokio::time::{sleep, timeout};

use super::address::{Node, Topology};
use super::backend::{Backend, Layout};
use super::breaker::Breaker;
use super::silence::query;
use crate::model::throttle::warn_throttled;

const ROUTINE_INTERVAL: Duration = Duration::from_secs(1);
/// However many calls fail, nobody is asked more often than this.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

/// The node that is being asked, with the connection to it.
struct Informant {
    node: Node,
    connection: MultiplexedConnection,
}

/// Starts following failovers and reshardings on the current runtime.
///
/// It waits only a moment for the first answer, since the service starts without Redis too.
pub(crate) async fn discover(backend: &Arc<Backend>) {
    if backend.url.topology == Topology::Single {
        return;
    }
    tokio::spawn(follow(backend.clone()));
    let mut layout = backend.layout.subscribe();
    let first_answer = layout.wait_for(|tags| !tags.is_empty());
    let _ = timeout(Duration::from_secs(1), first_answer).await;
}

/// Asks one node for as long as it is of use, and then the next.
async fn follow(backend: Arc<Backend>) {
    let mut gaps = Breaker::new(&backend.breakers);
    for attempt in 0.. {
        let node = candidate(&backend, attempt);
        if let Err(error) = follow_one(&backend, node, &mut gaps).await {
            look_for_gaps(&backend, &mut gaps);
            let error = backend.discovery_dialer.explain(&error);
            warn_throttled!(error, "cannot learn the layout of {}", backend.url);
            sleep(SHORTEST_INTERVAL).await;
        }
    }
}

/// Keeps a breaker open while some counters have no node.
fn look_for_gaps(backend: &Backend, gaps: &mut Breaker) {
    let layout = backend.layout.borrow();
    gaps.set(layout.is_empty() || layout.contains(&None));
}

/// Sentinels that want a password, and have been given none of their own, get the primary's.
async fn dial(backend: &Backend, node: &Node) -> RedisResult<MultiplexedConnection> {
    match backend.discovery_dialer.dial(node).await {
        Err(error) if error.code() == Some("NOAUTH") => {
            backend.dialer.without_database().dial(node).await
        }
        dialed => dialed,
    }
}

/// Returns when another node may know better.
async fn follow_one(backend: &Backend, node: Node, gaps: &mut Breaker<'_>) -> RedisResult<()> {
    let connection = dial(backend, &node).await?;
    let mut informant = Informant { node, connection };
    loop {
        let layout = informant.ask(backend).await?;

        if layout != *backend.layout.borrow() {
            backend.layout.send_replace(layout);
        }
        look_for_gaps(backend, gaps);
        sleep(SHORTEST_INTERVAL).await;
        if gaps.is_open {
            warn_throttled!(
                "some slots of {} have no node; their counters take the failure mode",
                backend.url
            );
            return Ok(());
        }
        let in_doubt = timeout(ROUTINE_INTERVAL, backend.layout_in_doubt.notified())
            .await
            .is_ok();
        // The informant may be cut off from the rest, and so never hear of a failover.
        if in_doubt && backend.has_failing_node() {
            return Ok(());
        }
    }
}

/// The configured nodes in turn, and in a cluster also those learned since.
fn candidate(backend: &Backend, attempt: usize) -> Node {
    let mut nodes = backend.url.nodes.clone();
    if backend.url.topology == Topology::Cluster {
        for node in backend.layout.borrow().iter().flatten() {
            if !nodes.contains(node) {
                nodes.push(node.clone());
            }
        }
    }
    nodes.swap_remove(attempt % nodes.len())
}

impl Informant {
    async fn ask(&mut self, backend: &Backend) -> RedisResult<Layout> {
        let slots = backend.keyspace.slots();
        if let Topology::Sentinel { primary } = &backend.url.topology {
            let primary = self.ask_for_primary(primary).await?;
            return Ok(slots.map(|_| Some(primary.clone())).collect());
        }
        let ranges = self.ask_for_slots().await?;
        let owner = |slot: u16| {
            let range = ranges
                .iter()
                .find(|(range, _)| range.contains(&slot.into()));
            range.map(|(_, node)| node.clone())
        };
        let layout: Layout = slots.map(owner).collect();
        // A node that has been removed from the cluster still answers, with nothing.
        if layout.iter().all(Option::is_none) {
            return Err((
                ErrorKind::Client,
                "the node that was asked knows of no slots",
            )
                .into());
        }
        Ok(layout)
    }

    async fn ask_for_primary(&mut self, name: &str) -> RedisResult<Node> {
        let mut command = redis::cmd("SENTINEL");
        command.arg("GET-MASTER-ADDR-BY-NAME").arg(name);
        let address: Option<(String, u16)> = query(&command, &mut self.connection).await?;
        let (host, port) = address.ok_or((
            ErrorKind::MasterNameNotFoundBySentinel,
            "the sentinel knows no primary of that name",
        ))?;
        Ok(self.node.neighbour(&host, port))
    }

    async fn ask_for_slots(&mut self) -> RedisResult<Vec<(RangeInclusive<i64>, Node)>> {
        let mut command = redis::cmd("CLUSTER");
        command.arg("SLOTS");
        let ranges: Vec<Vec<Value>> = query(&command, &mut self.connection).await?;
        Ok(ranges
            .iter()
            .filter_map(|range| self.read_range(range))
            .collect())
    }

    /// A range is its first slot, its last, its primary, and then its replicas.
    fn read_range(&self, range: &[Value]) -> Option<(RangeInclusive<i64>, Node)> {
        let [
            Value::Int(first),
            Value::Int(last),
            Value::Array(primary),
            ..,
        ] = range
        else {
            return None;
        };
        let [host, Value::Int(port), ..] = &primary[..] else {
            return None;
        };
        let host: Option<String> = redis::from_redis_value_ref(host).ok()?;
        let port = u16::try_from(*port).ok()?;
        Some((
            *first..=*last,
            self.node.neighbour(&host.unwrap_or_default(), port),
        ))
    }
}
