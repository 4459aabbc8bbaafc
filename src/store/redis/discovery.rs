//! Finds out which node serves each hash tag, and keeps finding out.

use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{RedisResult, Value};

use super::Backend;
use super::address::{Node, Topology};
use super::connection::Dialer;
use crate::throttle::warn_throttled;

const ROUTINE_INTERVAL: Duration = Duration::from_secs(1);
/// However many calls fail, nobody is asked more often than this.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

/// By tag. A slot that no node serves has none.
pub(super) type Layout = Vec<Option<Node>>;

/// Runs until it is dropped.
pub(super) async fn run(backend: Arc<Backend>, dialer: Arc<Dialer>) {
    let mut informant = None;
    for attempt in 0.. {
        let asked = match informant.take() {
            Some(informant) => Ok(informant),
            None => {
                let node = candidate(&backend, attempt);
                dialer
                    .dial(&node)
                    .await
                    .map(|connection| (node, connection))
            }
        };
        let answer = match asked {
            Ok((node, mut connection)) => {
                ask(&backend, &node, &mut connection).await.inspect(|_| {
                    informant = Some((node, connection));
                })
            }
            Err(error) => Err(error),
        };
        match answer {
            Ok(layout) if layout != *backend.layout.borrow() => {
                drop(backend.layout.send_replace(layout))
            }
            Ok(_) => {}
            Err(error) => warn_throttled!(%error, "cannot learn the layout of {}", backend.url),
        }
        tokio::time::sleep(SHORTEST_INTERVAL).await;
        if backend.layout.borrow().contains(&None) {
            warn_throttled!(
                "some slots of {} have no node; their counters take the failure mode",
                backend.url
            );
            informant = None;
        }
        if informant.is_some()
            && tokio::time::timeout(ROUTINE_INTERVAL, backend.layout_in_doubt.notified())
                .await
                .is_ok()
            && backend.has_failing_node()
        {
            // The one we were asking may be cut off from the rest, and so never hear of a failover.
            informant = None;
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

async fn ask(
    backend: &Backend,
    node: &Node,
    connection: &mut MultiplexedConnection,
) -> RedisResult<Layout> {
    let slots = backend.keyspace.slots();
    if let Topology::Sentinel { primary } = &backend.url.topology {
        let mut command = redis::cmd("SENTINEL");
        let address: Option<(String, u16)> = command
            .arg("GET-MASTER-ADDR-BY-NAME")
            .arg(primary)
            .query_async(connection)
            .await?;
        let unknown = (
            redis::ErrorKind::MasterNameNotFoundBySentinel,
            "the sentinel knows no primary of that name",
        );
        let (host, port) = address.ok_or(unknown)?;
        return Ok(slots.map(|_| Some(node.neighbour(&host, port))).collect());
    }
    let ranges: Vec<Vec<Value>> = redis::cmd("CLUSTER")
        .arg("SLOTS")
        .query_async(connection)
        .await?;
    let ranges: Vec<_> = ranges
        .iter()
        .filter_map(|range| slot_range(node, range))
        .collect();
    let owner = |slot: u16| {
        ranges
            .iter()
            .find(|(range, _)| range.contains(&slot.into()))
            .map(|(_, node)| node.clone())
    };
    let layout: Layout = slots.map(owner).collect();
    // A node that has been removed from the cluster still answers, with nothing.
    let left = (
        redis::ErrorKind::Client,
        "the node that was asked knows of no slots",
    );
    layout
        .iter()
        .any(Option::is_some)
        .then_some(layout)
        .ok_or(left.into())
}

fn slot_range(asked: &Node, range: &[Value]) -> Option<(std::ops::RangeInclusive<i64>, Node)> {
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
    Some((
        *first..=*last,
        asked.neighbour(&host.unwrap_or_default(), u16::try_from(*port).ok()?),
    ))
}
