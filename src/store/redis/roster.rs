//! Counts the replicas: each signs one key in Redis every second, and reads who else has.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::time::sleep;

use super::backend::Backend;
use super::misconfiguration::Misconfiguration;
use super::shared::SharedKeys;
use crate::store::Unavailable;

const SCRIPT: &str = include_str!("lua/roster.lua");
const ROSTER: &str = "replicas";
const ENTRY_BYTES: usize = 24;
const INTERVAL: Duration = Duration::from_secs(1);

/// This replica's name on the roster.
pub(crate) static OWN_NAME: LazyLock<u64> = LazyLock::new(|| fastrand::u64(..));

/// Reports each count until it is dropped.
pub(crate) async fn keep_roster(backend: &Arc<Backend>, report: impl Fn(u16)) {
    let keys = SharedKeys::new(backend.clone());
    let mut fault = Misconfiguration::new("hash_tags");
    let mut sign = keys.script(SCRIPT, ROSTER);
    sign.arg(&OWN_NAME.to_le_bytes()[..])
        .arg(backend.keyspace.tag_count());
    loop {
        match keys.run::<(usize, usize)>(&sign).await {
            Ok((replicas, differing)) => {
                report(replicas.try_into().unwrap_or(u16::MAX));
                if fault.set(differing > 0) {
                    tracing::warn!(
                        replicas = differing,
                        "other replicas have another redis.hash_tags, so they count apart and limits are exceeded"
                    );
                }
            }
            // The lanes warn of whatever keeps this from working.
            Err(error) => tracing::debug!(%error, "cannot count the replicas"),
        }
        sleep(INTERVAL).await;
    }
}

/// The names of the replicas that have signed lately.
pub(crate) async fn roster(keys: &SharedKeys) -> Result<Vec<u64>, Unavailable> {
    let roster = keys.get(ROSTER).await?.unwrap_or_default();
    let names = roster
        .chunks_exact(ENTRY_BYTES)
        .filter_map(<[u8]>::first_chunk);
    Ok(names.map(|name| u64::from_le_bytes(*name)).collect())
}
