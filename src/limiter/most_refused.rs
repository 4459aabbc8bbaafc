//! The callers who are refused most, in a fixed amount of memory.
//!
//! Each counter maps to one slot, which is held by majority vote: its holder gains a vote with each refusal and loses
//! one with each rival's. So a heavy caller keeps its slot among any number of light ones, and no count is too high.

use parking_lot::Mutex;

use super::Plan;
use crate::clock::{Micros, SECOND};
use crate::policy::Entry;
use crate::store::CounterKey;

const SLOTS: usize = 2048;
const KEPT_FOR: Micros = 60 * SECOND;
/// Caps the votes of a caller who has stopped, so that the next one can take its slot.
const MOST_VOTES: u32 = 1_000;
const MOST_ENTRIES: usize = 8;
const MOST_BYTES_EACH: usize = 256;

#[derive(Clone, Debug)]
pub struct RefusedCaller {
    pub domain: String,
    pub rule: String,
    pub entries: Vec<Entry>,
    /// False if the entries were too many or too long to keep whole.
    pub whole: bool,
    /// At least this many, since it took its slot.
    pub refusals: u64,
}

struct Holder {
    key: CounterKey,
    votes: u32,
    last_refused: Micros,
    caller: RefusedCaller,
}

pub(super) struct MostRefused(Box<[Mutex<Option<Holder>>]>);

impl MostRefused {
    pub fn new() -> Self {
        Self((0..SLOTS).map(|_| Mutex::new(None)).collect())
    }

    pub fn count(&self, plan: &Plan, charge: usize, now: Micros) {
        let key = plan.charges[charge].key;
        // Unlike the first bytes, these differ between the limits of one descriptor.
        let mut slot = self.0[usize::from(u16::from_le_bytes([key.0[2], key.0[3]])) % SLOTS].lock();
        match &mut *slot {
            Some(holder) if holder.key == key => {
                (holder.votes, holder.last_refused) = (MOST_VOTES.min(holder.votes + 1), now);
                holder.caller.refusals += 1;
            }
            Some(holder) if holder.votes > 0 => holder.votes -= 1,
            _ => {
                *slot = Some(Holder {
                    key,
                    votes: 1,
                    last_refused: now,
                    caller: caller(plan, charge),
                })
            }
        }
    }

    pub fn sweep(&self, now: Micros) {
        for slot in &self.0 {
            slot.lock()
                .take_if(|holder| holder.last_refused + KEPT_FOR <= now);
        }
    }

    pub fn top(&self, at_most: usize) -> Vec<RefusedCaller> {
        let mut callers: Vec<_> = self
            .0
            .iter()
            .filter_map(|slot| Some(slot.lock().as_ref()?.caller.clone()))
            .collect();
        callers.sort_by_key(|caller| std::cmp::Reverse(caller.refusals));
        callers.truncate(at_most);
        callers
    }
}

fn caller(plan: &Plan, charge: usize) -> RefusedCaller {
    let sent = &plan.request.descriptors[plan.charges[charge].descriptor].entries;
    // Copied, since the originals would keep the whole receive buffer alive.
    let cut = |bytes: &[u8]| bytes[..bytes.len().min(MOST_BYTES_EACH)].to_vec();
    let entries: Vec<_> = sent
        .iter()
        .take(MOST_ENTRIES)
        .map(|entry| Entry::new(cut(&entry.key), cut(&entry.value)))
        .collect();
    RefusedCaller {
        domain: plan
            .domain
            .map(|domain| domain.name.clone())
            .unwrap_or_default(),
        rule: plan.origins[charge].label().to_owned(),
        whole: entries == *sent,
        entries,
        refusals: 1,
    }
}
