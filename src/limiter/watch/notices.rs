//! Makes events of bans, and of thresholds: one for each caller and window, over all replicas.
//!
//! Any replica that sees a counter at a threshold asks to tell of it. That is a request like any
//! other, to a counter of its own with a limit of one, so the store lets only the first through.

use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use crate::algorithm::{Algorithm, Limit, Terms};
use crate::grants::{Caller, GrantTable};
use crate::limiter::decision::Decided;
use crate::model::clock::{Micros, as_text};
use crate::model::{FailureMode, Role};
use crate::policy::Policy;
use crate::store::{Charge, ClaimId, CounterKey, DecidedBy, Store};
use crate::telemetry::{Event, EventKind, Events, note_lost};

const MOST_WAITING: usize = 10_000;
/// Past so many, this replica forgets what it has asked, and the store answers no once more.
const MOST_REMEMBERED: usize = 200_000;
const AT_ONCE: usize = 256;
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_secs(1);

struct Notice {
    event: Event,
    caller: Caller,
    /// What must pass for the event to be told, and until when that makes sense.
    permit: Option<(Charge, Micros)>,
}

pub(in crate::limiter) struct Notices {
    /// The permits that this replica has asked for, each until the end of its window.
    asked: Mutex<HashMap<CounterKey, Micros>>,
    queue: mpsc::Sender<Notice>,
    waiting: tokio::sync::Mutex<mpsc::Receiver<Notice>>,
}

impl Notices {
    pub(in crate::limiter) fn new() -> Self {
        let (queue, waiting) = mpsc::channel(MOST_WAITING);
        Self {
            asked: Mutex::default(),
            queue,
            waiting: waiting.into(),
        }
    }

    pub(super) fn note_ban(&self, decided: &Decided, length: Micros, policy: &Policy) {
        let until = as_text(decided.reading.now + length);
        let mut notice = Notice::new(EventKind::Ban, decided, policy, |who, limit| {
            format!("{who} is banned by {limit} until {until}")
        });
        notice.event.details["until"] = until.into();
        self.send(notice);
    }

    pub(super) fn note_usage(&self, decided: &Decided, used: u64, share: f64, policy: &Policy) {
        let Decided {
            charge, reading, ..
        } = decided;
        let limit = &charge.terms.limit;
        // A division gives the very number that was written, where 0.07 * 100 would be over 7.
        if used == 0 || (used as f64 / limit.capacity as f64) < share {
            return;
        }
        let rest_of_window = reading
            .snapshot
            .and_then(|counter| counter.rest_of_window(limit, reading.now));
        let ends = reading.now + rest_of_window.unwrap_or(limit.period.micros());
        // A raise makes each threshold a new one.
        let threshold =
            ClaimId::of(share.to_bits() ^ limit.capacity.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let key = charge.key.claim(threshold);
        if !self.is_first_to_ask(key, reading.now, ends) {
            return;
        }
        let capacity = limit.capacity;
        let mut notice = Notice::new(EventKind::Threshold, decided, policy, |who, limit| {
            format!("{who} has used {used} of {capacity} on {limit}")
        });
        let details = &mut notice.event.details;
        details["share"] = share.into();
        details["used"] = used.into();
        details["capacity"] = capacity.into();
        details["resets_at"] = rest_of_window.map(|_| as_text(ends)).into();
        notice.permit = Some((permit(key, charge), ends));
        self.send(notice);
    }

    fn is_first_to_ask(&self, key: CounterKey, now: Micros, ends: Micros) -> bool {
        let mut asked = self.asked.lock();
        if asked.get(&key).is_some_and(|until| now < *until) || self.queue.capacity() == 0 {
            return false;
        }
        if asked.len() >= MOST_REMEMBERED {
            asked.clear();
        }
        asked.insert(key, ends);
        true
    }

    fn send(&self, notice: Notice) {
        if self.queue.try_send(notice).is_err() {
            note_lost("too many are waiting");
        }
    }

    /// Runs until it is dropped.
    pub(in crate::limiter) async fn keep_telling(
        &self,
        store: &impl Store,
        grants: &GrantTable,
        events: &Events,
    ) {
        let mut waiting = self.waiting.lock().await;
        let mut notices = Vec::new();
        while waiting.recv_many(&mut notices, AT_ONCE).await > 0 {
            let tell = async |mut notice: Notice| {
                if notice.is_permitted(store, grants).await {
                    if let Some(label) = grants.label(notice.caller.id()) {
                        notice.event.text = format!("{label}: {}", notice.event.text);
                        notice.event.details["label"] = label.into();
                    }
                    events.emit(notice.event);
                }
            };
            join_all(notices.drain(..).map(tell)).await;
        }
    }
}

/// One for each of the counter's windows, or for each period if it has none.
fn permit(key: CounterKey, of: &Charge) -> Charge {
    let limit = &of.terms.limit;
    let once = match limit.algorithm {
        Algorithm::FixedWindow => Limit {
            count: 1,
            capacity: 1,
            ..limit.clone()
        },
        _ => Limit::new(Algorithm::SlidingWindowLog, 1, limit.period),
    };
    Charge {
        role: Role::Shadow,
        rule: of.rule,
        on_store_failure: FailureMode::Deny,
        ..Charge::new(key, Terms::spend(once, 1))
    }
}

impl Notice {
    /// `text` makes a sentence of the caller and the limit.
    fn new(
        kind: EventKind,
        decided: &Decided,
        policy: &Policy,
        text: impl FnOnce(&str, &str) -> String,
    ) -> Self {
        let caller = decided.matched.caller(decided.descriptor);
        // A rule's path may hold a secret value, so a limit without a name goes by its rate.
        let limit = match decided.origin.name() {
            "" => decided.charge.terms.limit.to_string(),
            name => name.to_owned(),
        };
        let mut details = caller.details(policy);
        let plan = decided.matched.limits.owner.filter(|owner| owner.is_plan);
        details["plan"] = json!(plan.map(|plan| &plan.key));
        details["shadow"] = (decided.charge.role == Role::Shadow).into();
        let text = text(&caller.shown(policy), &limit);
        details["limit"] = limit.into();
        Self {
            event: Event {
                kind,
                text,
                details,
            },
            caller,
            permit: None,
        }
    }

    async fn is_permitted(&self, store: &impl Store, grants: &GrantTable) -> bool {
        let Some((permit, ends)) = &self.permit else {
            return true;
        };
        // Asking any later would use up the next window's permit.
        while grants.now() < *ends {
            let readings = store
                .decide(&vec![permit.clone()].into(), Instant::now() + PATIENCE)
                .await;
            if readings[0].decided_by == DecidedBy::Store {
                return readings[0].spent;
            }
            sleep(PAUSE).await;
        }
        false
    }
}
