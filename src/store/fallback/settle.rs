//! Tells Redis what is owed on tabs.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::knowledge::Knowledge;
use crate::store::charge::Charges;
use crate::store::contract::{Shard, Store};
use crate::store::key::CounterKey;
use crate::store::reading::DecidedBy;

/// A decision may have to wait in Redis behind these, so they are kept to about two milliseconds.
const TABS_PER_SETTLEMENT: usize = 256;
const SETTLEMENTS_AT_ONCE: usize = 2;
/// A shard that takes longer over one settlement is left alone until the next pass.
const PATIENCE: Duration = Duration::from_millis(250);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(300);

/// Sends what is owed on counters of one shard, ahead of this thread's later requests.
///
/// A request that goes on another connection can still overtake it, as another replica's can.
///
/// The task takes in the reply however late it comes, and returns whether Redis recorded it all.
pub(super) fn settle<S: Store>(
    store: &Arc<S>,
    knowledge: &Arc<Knowledge>,
    keys: impl IntoIterator<Item = CounterKey>,
) -> Option<JoinHandle<bool>> {
    let owed = knowledge.take_owed(keys);
    if owed.is_empty() {
        return None;
    }
    let store = store.clone();
    let knowledge = knowledge.clone();
    knowledge.unanswered.fetch_add(1, Ordering::Relaxed);
    let mut settlement = Box::pin(async move {
        let charges = Charges::from(owed);
        let sent = knowledge.now();
        let readings = store.decide(&charges, Instant::now() + PATIENCE).await;
        let now = knowledge.now();
        let mut end = 0;
        for of_one_tab in charges.chunk_by(|left, right| left.key == right.key) {
            end += of_one_tab.len();
            knowledge.conclude_settlement(of_one_tab, &readings[end - 1], sent, now);
        }
        knowledge.unanswered.fetch_sub(1, Ordering::Relaxed);
        readings
            .iter()
            .all(|reading| reading.decided_by == DecidedBy::Store)
    });
    // The first poll takes the settlement's turn in the store's queue.
    match (&mut settlement).now_or_never() {
        Some(recorded) => Some(tokio::spawn(async move { recorded })),
        None => Some(tokio::spawn(settlement)),
    }
}

/// Settles the tabs that no call comes for.
pub struct Settler<S> {
    store: Arc<S>,
    knowledge: Arc<Knowledge>,
}

/// One look at every tab.
#[derive(Default)]
struct Pass {
    /// Tabs that are due, gathered by shard until they fill a settlement.
    due: HashMap<Shard, Vec<CounterKey>, foldhash::fast::RandomState>,
    /// Whether each shard that has come up so far is worth trying.
    is_up: HashMap<Shard, bool, foldhash::fast::RandomState>,
    /// No refund is held back, since the process is about to end.
    is_last: bool,
}

impl<S: Store> Settler<S> {
    pub fn new(store: S, knowledge: Arc<Knowledge>) -> Self {
        Self {
            store: Arc::new(store),
            knowledge,
        }
    }

    /// Runs until it is dropped.
    pub async fn keep_settling(&self) {
        loop {
            let started = Instant::now();
            let made_progress = self.pass(Pass::default()).await;
            // Looking at a million tabs in vain should take only a small part of the time.
            let in_vain = if made_progress {
                Duration::ZERO
            } else {
                started.elapsed()
            };
            sleep((10 * in_vain).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }

    /// Returns once Redis has confirmed everything, which is never while it is away.
    pub async fn settle_all(&self) {
        loop {
            self.pass(Pass {
                is_last: true,
                ..Pass::default()
            })
            .await;
            let unanswered = self.knowledge.unanswered.load(Ordering::Relaxed);
            if unanswered == 0 && self.knowledge.unrecorded() == 0 {
                return;
            }
            sleep(SHORTEST_PAUSE).await;
        }
    }

    /// Returns whether Redis recorded anything.
    async fn pass(&self, mut pass: Pass) -> bool {
        if self.knowledge.tabs.is_empty() {
            return false;
        }
        let mut sections = 0..self.knowledge.tabs.section_count();
        let mut in_flight = FuturesUnordered::new();
        let mut made_progress = false;
        loop {
            if in_flight.len() < SETTLEMENTS_AT_ONCE {
                let all_gathered = sections.is_empty();
                if let Some((shard, keys)) = pass.next_settlement(all_gathered) {
                    let task = settle(&self.store, &self.knowledge, keys);
                    in_flight.extend(task.map(|task| was_recorded(shard, task)));
                    continue;
                }
                if let Some(section) = sections.next() {
                    self.gather(section, &mut pass);
                    // This thread also accepts connections.
                    tokio::task::yield_now().await;
                    continue;
                }
            }
            let Some((shard, recorded)) = in_flight.next().await else {
                return made_progress;
            };
            made_progress |= recorded;
            if !recorded {
                pass.is_up.insert(shard, false);
                pass.due.remove(&shard);
            }
        }
    }

    /// Finds the tabs of one section that can be settled now.
    fn gather(&self, section: usize, pass: &mut Pass) {
        let now = self.knowledge.now();
        self.knowledge
            .tabs
            .lock_section(section)
            .for_each(|key, tab| {
                if !tab.owes() {
                    return;
                }
                let shard = self.store.shard(key, tab.limit());
                let is_up = *pass
                    .is_up
                    .entry(shard)
                    .or_insert_with(|| self.store.is_up(shard));
                if !is_up {
                    tab.postpone_refund(now);
                    return;
                }
                if pass.is_last {
                    tab.hasten_refund();
                }
                if tab.is_due(now) {
                    pass.due.entry(shard).or_default().push(key);
                }
            });
    }
}

impl Pass {
    /// Takes a full settlement's tabs, or with `all_gathered` whatever is left.
    fn next_settlement(&mut self, all_gathered: bool) -> Option<(Shard, Vec<CounterKey>)> {
        let least = if all_gathered { 1 } else { TABS_PER_SETTLEMENT };
        let (shard, keys) = self.due.iter_mut().find(|(_, keys)| keys.len() >= least)?;
        let taken = keys.split_off(keys.len().saturating_sub(TABS_PER_SETTLEMENT));
        Some((*shard, taken))
    }
}

async fn was_recorded(shard: Shard, settlement: JoinHandle<bool>) -> (Shard, bool) {
    let outcome = timeout(PATIENCE, settlement).await;
    (shard, matches!(outcome, Ok(Ok(true))))
}
