//! What an error that Redis answers a script call with means for its requests and the node.

use redis::{ErrorKind, RedisError};

use super::address::{Node, Topology};
use super::backend::{Backend, Sharding};
use super::ticket::Reply;
use crate::model::throttle::warn_throttled;

pub(super) const MOST_REDIRECTS: usize = 8;

/// With these, a server refuses every script call. The last is the probe's own.
const UNFIT_CODES: [&str; 9] = [
    "READONLY",
    "LOADING",
    "MASTERDOWN",
    "BUSY",
    "NOAUTH",
    "NOPERM",
    "NOREPLICAS",
    "MISCONF",
    "UNFIT",
];

pub(super) enum Meaning {
    /// The script call did not run, since the server lacks the script.
    ScriptUnknown,
    /// The script found a value that it cannot read, deleted it, and did nothing else.
    ValueDeleted,
    /// The script call did not run, since not all its keys are on this node. Its requests get this reply.
    Elsewhere(Reply),
    /// The script call did not run, for another reason.
    NotRun,
    /// The script call did not run, and no other will until the node is connected to afresh.
    NodeUnfit,
    /// The script may have written some of its counters before it failed.
    MayHaveRun,
}

/// Also counts and logs the error, and has the layout checked if that is in doubt.
pub(super) fn interpret(error: &RedisError, backend: &Backend, node: &Node) -> Meaning {
    match (
        error.code().unwrap_or_default(),
        redirect_target(error, node),
    ) {
        ("NOSCRIPT", _) => Meaning::ScriptUnknown,
        ("UNREADABLE", _) => {
            count_error(error);
            warn_throttled!(%node, "a counter in Redis held something unreadable, and starts afresh");
            Meaning::ValueDeleted
        }
        ("MOVED", _) if backend.url.topology != Topology::Cluster => Meaning::NodeUnfit,
        ("MOVED", Some(target)) => {
            backend.layout_in_doubt.notify_one();
            Meaning::Elsewhere(Reply::Moved(target))
        }
        ("ASK", Some(target)) => Meaning::Elsewhere(Reply::Ask(target)),
        ("TRYAGAIN", _) => Meaning::Elsewhere(Reply::Scattered),
        // This is the script's own, for a key that the call has not declared.
        ("ELSEWHERE", _) => Meaning::Elsewhere(Reply::NotRun),
        ("CROSSSLOT", _) => {
            backend.learn_sharding(Sharding::ByTag);
            Meaning::Elsewhere(Reply::Scattered)
        }
        (code, _) if UNFIT_CODES.contains(&code) => Meaning::NodeUnfit,
        (code, _) => {
            if code == "CLUSTERDOWN" {
                backend.layout_in_doubt.notify_one();
            }
            count_error(error);
            warn_throttled!(%node, %error, "Redis refused a call; answering by the failure mode");
            // Redis gives these before a script starts, or at its first write.
            let did_not_run = matches!(code, "OOM" | "CLUSTERDOWN");
            if did_not_run {
                Meaning::NotRun
            } else {
                backend.note_server_failure(error);
                Meaning::MayHaveRun
            }
        }
    }
}

/// Whether other keys may fare better. Each proxy has words of its own for a server that is down.
pub(super) fn may_be_from_one_server(error: &RedisError) -> bool {
    error.redirect_node().is_none() && !UNFIT_CODES.contains(&error.code().unwrap_or_default())
}

pub(super) fn redirect_target(error: &RedisError, node: &Node) -> Option<Node> {
    let (address, _slot) = error.redirect_node()?;
    let (host, port) = address.rsplit_once(':')?;
    Some(node.neighbour(host, port.parse().ok()?))
}

pub(super) fn count_error(error: &RedisError) {
    let kind = match error.code() {
        Some("OOM") => "out_of_memory",
        Some("UNREADABLE") => "unreadable_value",
        Some("READONLY") => "read_only",
        Some("LOADING") => "loading",
        Some("CLUSTERDOWN" | "MASTERDOWN") => "cluster_down",
        Some("NOAUTH" | "NOPERM" | "WRONGPASS") => "access",
        _ if error.kind() == ErrorKind::AuthenticationFailed => "access",
        _ if error.is_timeout() => "timeout",
        _ if error.is_io_error() => "connection",
        _ => "other",
    };
    metrics::counter!("penstock_redis_errors_total", "kind" => kind).increment(1);
}
