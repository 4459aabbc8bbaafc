//! A limiter or a bare store, on either kind of storage, with a clock that the test moves.

use std::sync::Arc;

use penstock::limiter::{
    Descriptor, Engine, EngineSettings, Limiter, Meters, Request, Standing, Verdict,
};
use penstock::model::Secret;
use penstock::model::clock::{Clock, Micros, SECOND};
use penstock::policy::{Defaults, Policy};
use penstock::store::redis::{Backend, RedisSettings, RedisStore};
use penstock::store::{Charge, MemorySettings, MemoryStore, Readings, Store};

use crate::support::{PATIENCE, Redis};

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

fn redis_settings(redis: Option<&Redis>) -> RedisSettings {
    RedisSettings {
        url: redis.map(|redis| Secret(redis.url())),
        ..RedisSettings::default()
    }
}

pub fn store(redis: Option<&Redis>, clock: &Clock) -> Store {
    match Backend::new(&redis_settings(redis), clock.clone()).unwrap() {
        Some(backend) => Store::Redis(RedisStore::new(backend, None)),
        None => Store::Memory(
            Arc::new(MemoryStore::new(&MemorySettings::default())),
            clock.clone(),
        ),
    }
}

pub async fn decide(store: &Store, charges: &[Charge]) -> Readings {
    store
        .decide(charges, tokio::time::Instant::now() + PATIENCE)
        .await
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

pub async fn limiter(rules: &[&str], settings: EngineSettings, clock: Clock) -> Limiter {
    let engine = Engine::start(policy(rules), settings, Meters::default(), clock).await;
    Limiter::new(engine.unwrap())
}

pub struct Rig {
    pub limiter: Limiter,
    pub clock: Clock,
}

impl Rig {
    pub async fn new(redis: Option<&Redis>, rules: &[&str]) -> Self {
        Self::with(redis, rules, EngineSettings::default()).await
    }

    pub async fn with(redis: Option<&Redis>, rules: &[&str], settings: EngineSettings) -> Self {
        let clock = Clock::manual(START);
        let settings = EngineSettings {
            redis: redis_settings(redis),
            store_timeout: PATIENCE,
            ..settings
        };
        Self {
            limiter: limiter(rules, settings, clock.clone()).await,
            clock,
        }
    }

    pub fn advance(&self, time: Micros) {
        self.clock.set(self.clock.now() + time);
    }

    pub fn reload(&self, rules: &[&str]) {
        self.limiter.engine().set_policy(policy(rules));
    }

    pub async fn send(&self, descriptors: impl IntoIterator<Item = Descriptor>) -> Verdict {
        self.limiter
            .decide(&Request::new("test", descriptors), None)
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
