//! A limiter or a bare store, on either kind of storage, with a clock that the test moves.

use std::cell::Cell;
use std::time::Duration;

use penstock::limiter::{
    CounterState, Descriptor, Engine, EngineSettings, Explanation, Inquiry, Limiter, Meters,
    Request, Standing, Verdict,
};
use penstock::model::Secret;
use penstock::model::clock::{Clock, Micros, SECOND};
use penstock::policy::{Defaults, Policy};
use penstock::store::redis::{Backend, RedisSettings, RedisStore};
use penstock::store::{Charge, MemoryStore, Readings, Storage, Store, StoreSettings, Unavailable};

use crate::support::{PATIENCE, Redis, eventually};
use penstock::grants::Who;

/// 2027-01-01T00:00:00Z.
pub const START: Micros = 1_798_761_600 * SECOND;
pub const MINUTE: Micros = 60 * SECOND;

/// Makes two tests of each named `async fn(Option<&Redis>)`.
macro_rules! on_both_stores {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[tokio::test]
            async fn in_memory() {
                super::$name(None).await;
            }

            #[tokio::test]
            #[ignore = "needs Redis"]
            async fn in_redis() {
                super::$name(Some(&$crate::support::Redis::start())).await;
            }
        }
    )+};
}

pub fn store_settings(url: Option<String>) -> StoreSettings {
    let redis = RedisSettings {
        url: url.map(Secret),
        ..RedisSettings::default()
    };
    StoreSettings {
        redis,
        ..StoreSettings::default()
    }
}

/// A store with no fallback round it.
pub enum Bare {
    Memory(MemoryStore),
    Redis(RedisStore),
}

pub fn store(redis: Option<&Redis>, clock: &Clock) -> Bare {
    let settings = store_settings(redis.map(Redis::url));
    match Backend::new(&settings.redis, clock.clone()).unwrap() {
        Some(backend) => Bare::Redis(RedisStore::new(backend, None)),
        None => Bare::Memory(MemoryStore::new(&settings.memory, clock.clone())),
    }
}

pub async fn decide(store: &Bare, charges: &[Charge]) -> Readings {
    let charges = charges.to_vec().into();
    let deadline = tokio::time::Instant::now() + PATIENCE;
    match store {
        Bare::Memory(memory) => memory.decide(&charges, deadline).await,
        Bare::Redis(redis) => redis.decide(&charges, deadline).await,
    }
}

/// `rules` are the items of `descriptors`, in the domain `test`.
pub fn policy_text(rules: &[&str]) -> String {
    format!(
        "domain: test\ndescriptors:\n{}",
        rules
            .iter()
            .map(|rule| format!("  - {rule}\n"))
            .collect::<String>()
    )
}

pub fn policy(rules: &[&str]) -> Policy {
    Policy::parse(&policy_text(rules), &Defaults::default())
        .into_result()
        .unwrap_or_else(|errors| panic!("{errors}"))
}

/// From `key=value key=value`. A key alone has the value `x`.
pub fn descriptor(entries: &str) -> Descriptor {
    Descriptor::new(
        entries
            .split_whitespace()
            .map(|entry| entry.split_once('=').unwrap_or((entry, "x"))),
    )
}

pub fn who(entries: &str) -> Who {
    Who::Entries {
        domain: None,
        entries: descriptor(entries).entries,
    }
}

pub fn costing(entries: &str, cost: u64) -> Descriptor {
    Descriptor {
        cost: Some(cost),
        ..descriptor(entries)
    }
}

pub fn refund(entries: &str, cost: u64) -> Descriptor {
    Descriptor {
        refund: true,
        ..costing(entries, cost)
    }
}

/// The descriptor that brings back the verdict's receipt for this key.
pub fn receipt(verdict: &Verdict, key: &str, cost: Option<u64>) -> Descriptor {
    let found = verdict.receipts.iter().find(|(known, _)| known == key);
    let (_, receipt) = found.unwrap_or_else(|| panic!("no receipt for {key} in {verdict:?}"));
    Descriptor {
        cost,
        ..Descriptor::new([(Descriptor::RECEIPT_KEY, receipt.to_text())])
    }
}

pub fn standing(verdict: &Verdict, descriptor: usize) -> Standing {
    let standing = verdict.statuses[descriptor].standing();
    standing
        .unwrap_or_else(|| panic!("no limit in {verdict:?}"))
        .clone()
}

pub fn retry_after(verdict: &Verdict) -> Micros {
    verdict
        .refusal
        .as_ref()
        .and_then(|refusal| refusal.retry_after)
        .unwrap()
}

/// It waits for Redis as long as a test does, unless a call has a timeout.
pub async fn limiter(
    rules: &[&str],
    store: &StoreSettings,
    settings: EngineSettings,
    clock: Clock,
) -> Limiter {
    let storage = Storage::open(store, clock.clone()).await.unwrap();
    let settings = EngineSettings {
        store_timeout: PATIENCE,
        ..settings
    };
    Limiter::new(Engine::new(
        policy(rules),
        storage,
        settings,
        Meters::default(),
        clock,
    ))
}

pub struct Rig {
    pub limiter: Limiter,
    pub clock: Clock,
    /// The timeout that calls carry.
    pub timeout: Cell<Option<Duration>>,
}

impl Rig {
    pub async fn new(redis: Option<&Redis>, rules: &[&str]) -> Self {
        Self::with(redis, rules, EngineSettings::default()).await
    }

    pub async fn with(redis: Option<&Redis>, rules: &[&str], settings: EngineSettings) -> Self {
        let clock = Clock::manual(START);
        let store = store_settings(redis.map(Redis::url));
        Self {
            limiter: limiter(rules, &store, settings, clock.clone()).await,
            clock,
            timeout: Cell::new(None),
        }
    }

    /// So many replicas with one clock, which have been told their number.
    pub async fn fleet(replicas: u16, store: StoreSettings, rules: &[&str]) -> Vec<Self> {
        let clock = Clock::manual(START);
        let store = StoreSettings { replicas, ..store };
        let mut fleet = Vec::new();
        for _ in 0..replicas {
            let limiter = limiter(rules, &store, EngineSettings::default(), clock.clone()).await;
            fleet.push(Self {
                limiter,
                clock: clock.clone(),
                timeout: Cell::new(None),
            });
        }
        fleet
    }

    /// Returns once Redis has all that this replica decided without it.
    pub async fn settle(&self) {
        let settled = self.limiter.engine().storage.settle_all();
        tokio::time::timeout(PATIENCE, settled).await.unwrap();
    }

    pub fn explain(&self, entries: &str) -> Explanation {
        let inquiry = Inquiry {
            who: who(entries),
            limit: None,
            cost: 1,
        };
        self.limiter.explain(&inquiry).unwrap()
    }

    pub async fn inspect(&self, entries: &str) -> Result<Vec<CounterState>, Unavailable> {
        self.limiter.inspect(&self.explain(entries)).await
    }

    pub async fn reset(&self, entries: &str) -> Result<Vec<CounterState>, Unavailable> {
        self.limiter.reset(&self.explain(entries)).await
    }

    /// What Redis holds of the descriptor's first limit, once it answers.
    pub async fn used(&self, entries: &str) -> u64 {
        let mut used = None;
        eventually("Redis answers", async || {
            let states = self.inspect(entries).await;
            used = states.ok().map(|states| states[0].used);
            used.is_some()
        })
        .await;
        used.unwrap()
    }

    pub fn advance(&self, time: Micros) {
        self.clock.set(self.clock.now() + time);
    }

    pub fn reload(&self, rules: &[&str]) {
        self.limiter.engine().set_policy(policy(rules));
    }

    pub async fn send(&self, descriptors: impl IntoIterator<Item = Descriptor>) -> Verdict {
        self.limiter
            .decide(&Request::new("test", descriptors), self.timeout.get())
            .await
            .unwrap()
    }

    pub async fn ask(&self, descriptors: &[&str]) -> Verdict {
        self.send(descriptors.iter().map(|entries| descriptor(entries)))
            .await
    }

    pub async fn passes(&self, descriptor: Descriptor) -> bool {
        self.send([descriptor]).await.is_allowed()
    }

    /// How many of so many requests in a row pass.
    pub async fn passing(&self, requests: usize, descriptors: &[&str]) -> usize {
        let mut passed = 0;
        for _ in 0..requests {
            passed += usize::from(self.ask(descriptors).await.is_allowed());
        }
        passed
    }
}
