//! Who uses most of a limit, over all replicas.
//!
//! Now and then each replica merges the leaders that it has seen into that limit's board. A board
//! only says whose counters are worth reading: every figure that is shown comes from the counter.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use prost::Message;

use crate::algorithm::Limit;
use crate::grants::Caller;
use crate::limiter::{Leader, Leaders, Limiter};
use crate::model::clock::Micros;
use crate::store::redis::SharedKeys;
use crate::store::{CounterKey, DescriptorHasher, Unavailable};

/// Another replica may change a board between this one's reading and writing it.
const TRIES: usize = 4;

/// Replicas of different versions read this, so a tag never changes its meaning.
#[derive(Clone, Message)]
struct Board {
    /// A hash of the domain and the limit's name.
    #[prost(fixed64, tag = 1)]
    id: u64,
    /// The largest user comes first.
    #[prost(message, repeated, tag = 2)]
    leaders: Vec<Leader>,
}

/// The boards of a process without Redis, each with whether it has changed since it was saved.
#[derive(Default)]
pub(super) struct LocalBoards(Mutex<HashMap<u64, (Board, bool)>>);

pub(super) enum Boards {
    Redis(Box<SharedKeys>),
    Local(Arc<LocalBoards>),
}

pub(crate) struct Usage {
    pub caller: Caller,
    pub limit: Limit,
    pub used: u64,
    pub reset_after: Micros,
}

impl Boards {
    /// Merges what this replica has seen into the board, and returns its leaders.
    pub(super) async fn publish(
        &self,
        seen: &Leaders,
        now: Micros,
    ) -> Result<Vec<Leader>, Unavailable> {
        let mut hasher = DescriptorHasher::new(seen.domain.as_bytes());
        hasher.value(seen.limit.as_bytes(), b"");
        let id = hasher.finish().number();
        let news = seen.take();
        let board = match self {
            Self::Local(local) => Ok(local.merge(id, &news, now)),
            Self::Redis(keys) => merge_in_redis(keys, id, &news, now).await,
        };
        let board = board.inspect_err(|_| seen.put_back(news))?;
        let last = board.leaders.get(Leaders::MOST - 1);
        seen.set_floor(last.map_or(0, |last| last.used_at(now)));
        Ok(board.leaders)
    }

    /// The largest users first, as their counters stand now.
    pub(super) async fn usage(
        &self,
        seen: &Leaders,
        limiter: &Limiter,
    ) -> Result<Vec<Usage>, Unavailable> {
        let engine = limiter.engine();
        let policy = engine.policy();
        let counter = |leader: Leader| {
            let key = CounterKey(leader.counter.try_into().ok()?);
            let limit = limiter
                .limit_of_counter(&policy, &leader.caller, key)
                .or_else(|| leader.limit.unpack())?;
            Some((leader.caller, key, limit))
        };
        let leaders = self.publish(seen, engine.grants.now()).await?;
        let counters: Vec<_> = leaders.into_iter().filter_map(counter).collect();
        let readings = limiter
            .read_counters(counters.iter().map(|(_, key, limit)| (*key, limit.clone())))
            .await?;
        let mut usage = Vec::new();
        for ((caller, _, limit), reading) in counters.into_iter().zip(readings) {
            let counter = reading.snapshot.unwrap_or_default();
            let used = counter.held(&limit, reading.now);
            let reset_after = counter.reset_after(&limit, reading.now);
            usage.extend((used > 0).then_some(Usage {
                caller,
                limit,
                used,
                reset_after,
            }));
        }
        usage.sort_by_key(|usage| Reverse(usage.used));
        Ok(usage)
    }
}

async fn merge_in_redis(
    keys: &SharedKeys,
    id: u64,
    news: &[Leader],
    now: Micros,
) -> Result<Board, Unavailable> {
    let name = format!("usage:{id:016x}");
    for _ in 0..TRIES {
        let stored = keys.get(&name).await?.unwrap_or_default();
        let mut board = Board {
            id,
            ..Board::decode(&*stored).unwrap_or_default()
        };
        let has_changed = board.merge(news, now);
        let empty_at = board
            .leaders
            .iter()
            .map(|leader| leader.empty_at)
            .max()
            .unwrap_or(0);
        let lasts = Duration::from_micros(empty_at.saturating_sub(now).min(Micros::MAX >> 12));
        if !has_changed
            || keys
                .swap(&name, &stored, &board.encode_to_vec(), lasts)
                .await?
        {
            return Ok(board);
        }
    }
    Err(Unavailable(
        "other replicas keep changing the list of usage".to_owned(),
    ))
}

impl Board {
    /// Returns whether it has changed enough to be stored again.
    fn merge(&mut self, news: &[Leader], now: Micros) -> bool {
        let before: HashMap<_, _> = self
            .leaders
            .iter()
            .map(|leader| (leader.counter.clone(), leader.used_at(now)))
            .collect();
        self.leaders.extend_from_slice(news);
        self.leaders.sort_by(|left, right| {
            (&left.counter, right.seen_at).cmp(&(&right.counter, left.seen_at))
        });
        self.leaders
            .dedup_by(|older, newer| older.counter == newer.counter);
        self.leaders.retain(|leader| now < leader.empty_at);
        self.leaders
            .sort_by_cached_key(|leader| Reverse(leader.used_at(now)));
        self.leaders.truncate(Leaders::MOST);
        let is_news = |leader: &Leader| {
            before
                .get(&leader.counter)
                .is_none_or(|used| leader.used_at(now).abs_diff(*used) > used / 16)
        };
        self.leaders.iter().any(is_news)
    }
}

impl LocalBoards {
    fn merge(&self, id: u64, news: &[Leader], now: Micros) -> Board {
        let mut boards = self.0.lock();
        let (board, has_changed) = boards.entry(id).or_insert((
            Board {
                id,
                leaders: Vec::new(),
            },
            false,
        ));
        *has_changed |= board.merge(news, now);
        board.clone()
    }

    pub(super) fn save(&self, only_changes: bool) -> Vec<Vec<u8>> {
        let save = |(board, has_changed): &mut (Board, bool)| {
            (std::mem::take(has_changed) || !only_changes).then(|| board.encode_to_vec())
        };
        self.0.lock().values_mut().filter_map(save).collect()
    }

    pub(super) fn restore(&self, bytes: &[u8]) -> Option<()> {
        let board = Board::decode(bytes).ok()?;
        self.0.lock().insert(board.id, (board, false));
        Some(())
    }
}
