//! This replica as one of the fleet.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use parking_lot::Mutex;
use serde_json::json;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::boards::{Boards, Usage};
use super::grant_log::GrantLog;
use super::home::Home;
use super::report::Report;
use super::settings::StateSettings;
use super::state::State;
use crate::algorithm::Unit;
use crate::grants::{Caller, Change, Draft, Fact, Imported, Kind, Revocation, Who, import};
use crate::limiter::{Engine, Leaders, Limiter};
use crate::model::text::count;
use crate::model::throttle::warn_throttled;
use crate::store::redis::SharedKeys;
use crate::store::{Storage, Unavailable};
use crate::telemetry::{Event, EventKind};

const TICK: Duration = Duration::from_millis(100);
const TICKS_IN_A_SECOND: u64 = 10;
const SECONDS_BETWEEN_BOARDS: u64 = 3;
const SWEEP_INTERVAL: Duration = Duration::from_secs(3_600);
/// The console is needed most when Redis is in trouble.
const WAIT_FOR_REPORTS: Duration = Duration::from_secs(1);
const REALIGNED_AT_ONCE: usize = 256;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum GrantError {
    /// What was asked for cannot be granted.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotStored(String),
}

pub struct Fleet {
    pub limiter: Limiter,
    /// Whoever holds this may change the grants.
    home: tokio::sync::Mutex<Home>,
    grants_problem: Mutex<Option<String>>,
    boards: Boards,
    reports: Option<SharedKeys>,
    latest_report: Mutex<Report>,
}

impl Fleet {
    /// Loads the grants, if Redis answers, or all of the state file.
    pub async fn join(engine: Arc<Engine>, settings: &StateSettings) -> Result<Arc<Self>> {
        let local_boards = Arc::default();
        let mut home = match (&engine.storage, &settings.file) {
            (Storage::Memory(memory), Some(path)) => {
                let state = State::open(
                    path,
                    engine.clone(),
                    memory.clone(),
                    Arc::clone(&local_boards),
                )?;
                Home::File(Arc::new(Mutex::new(state)))
            }
            (Storage::Memory(_), None) if settings.is_throwaway => Home::Throwaway(engine.clone()),
            (Storage::Redis(_), Some(_)) => {
                bail!("state.file is for a service without Redis; set only one of the two")
            }
            (storage, None) => match storage.shared_keys() {
                Some(keys) => Home::Redis(Box::new(GrantLog::new(keys, engine.clone()))),
                None => Home::Nowhere,
            },
        };
        if matches!(home, Home::Nowhere) {
            warn_of_quotas_that_a_restart_reopens(&engine);
        }
        let loaded = home.keep_up(false).await;
        let fleet = Self {
            home: home.into(),
            grants_problem: Mutex::default(),
            boards: engine
                .storage
                .shared_keys()
                .map_or(Boards::Local(local_boards), |keys| {
                    Boards::Redis(Box::new(keys))
                }),
            reports: engine.storage.shared_keys(),
            latest_report: Mutex::default(),
            limiter: Limiter::new(engine),
        };
        fleet.note_grants(loaded);
        Ok(Arc::new(fleet))
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        self.limiter.engine()
    }

    /// Runs until it is dropped. The others know this replica by `name`.
    pub async fn keep_up(&self, name: &str) {
        tokio::join!(
            self.keep_grants(),
            self.keep_reporting(name),
            self.limiter.keep_telling()
        );
    }

    /// Stores what only this process knows, before it ends.
    pub async fn leave(&self) {
        self.publish_boards().await;
        self.save_counters().await;
    }

    /// Writes the state file now, if there is one, so that a crash cannot undo what an operator did.
    pub(crate) async fn save_counters(&self) {
        if matches!(self.engine().storage, Storage::Memory(_)) {
            self.note_grants(self.home.lock().await.keep_up(true).await);
        }
    }

    async fn keep_grants(&self) {
        let mut swept = Instant::now();
        for tick in 1_u64.. {
            sleep(TICK).await;
            let mut home = self.home.lock().await;
            let now_and_then = tick.is_multiple_of(TICKS_IN_A_SECOND);
            let kept = home.keep_up(now_and_then).await;
            if now_and_then || matches!(*home, Home::Redis(_)) {
                self.note_grants(kept);
            }
            if swept.elapsed() >= SWEEP_INTERVAL {
                let engine = self.engine().clone();
                let _ = spawn_blocking(move || engine.grants.sweep()).await;
                swept = Instant::now();
            }
        }
    }

    fn note_grants(&self, kept: Result<(), String>) {
        metrics::gauge!("penstock_grants_stale").set(u8::from(kept.is_err()));
        // The lanes tell of an outage, and of its end.
        if let Err(problem) = &kept
            && !self.engine().storage.is_failing()
        {
            warn_throttled!(problem, "cannot keep the grants up to date");
        }
        *self.grants_problem.lock() = kept.err();
    }

    async fn keep_reporting(&self, name: &str) {
        let mut sampled = Instant::now();
        for second in 0_u64.. {
            let seconds = std::mem::replace(&mut sampled, Instant::now())
                .elapsed()
                .as_secs_f64();
            let mut report = Report::of(self.engine(), name, seconds.max(0.5));
            report.grants_problem = self.grants_problem.lock().clone();
            *self.latest_report.lock() = report.clone();
            if let Some(keys) = &self.reports {
                let _ = report.publish(keys).await;
            }
            if second.is_multiple_of(SECONDS_BETWEEN_BOARDS) {
                self.publish_boards().await;
            }
            tokio::time::sleep_until(sampled + Duration::from_secs(1)).await;
        }
    }

    async fn publish_boards(&self) {
        for leaders in self
            .engine()
            .boards()
            .iter()
            .filter(|leaders| leaders.has_news())
        {
            if self
                .boards
                .publish(leaders, self.engine().grants.now())
                .await
                .is_err()
            {
                return;
            }
        }
    }

    /// This replica's report, and those of the others if Redis gives them.
    pub(crate) async fn reports(&self) -> (Report, Result<Vec<Report>, Unavailable>) {
        let others = match &self.reports {
            Some(keys) => timeout(WAIT_FOR_REPORTS, Report::of_others(keys))
                .await
                .unwrap_or_else(|_| Err(Unavailable("it is slow to answer".to_owned()))),
            None => Ok(Vec::new()),
        };
        (self.latest_report.lock().clone(), others)
    }

    pub(crate) async fn usage(&self, board: &Leaders) -> Result<Vec<Usage>, Unavailable> {
        self.boards.usage(board, &self.limiter).await
    }

    /// Returns the caller.
    pub async fn grant(self: &Arc<Self>, who: Who, change: Change) -> Result<Caller, GrantError> {
        let tell = |fleet: &Self, (caller, facts): &(Caller, Vec<Fact>)| {
            fleet.tell(EventKind::Grant, caller, "was granted", facts)
        };
        let (caller, _) = self
            .change(move |draft| draft.grant(&who, &change), tell)
            .await?;
        Ok(caller)
    }

    /// Returns the caller, and in words what it has lost.
    pub async fn revoke(
        self: &Arc<Self>,
        who: Who,
        revocation: Revocation,
    ) -> Result<(Caller, Vec<String>), GrantError> {
        let tell = |fleet: &Self, (caller, facts): &(Caller, Vec<Fact>)| {
            if !facts.is_empty() {
                fleet.tell(EventKind::Revoke, caller, "has lost", facts);
            }
        };
        let (caller, lost) = self
            .change(move |draft| draft.revoke(&who, &revocation), tell)
            .await?;
        Ok((caller, lost.iter().map(Fact::to_string).collect()))
    }

    /// `domain` is for the lines that name none.
    pub async fn import(
        self: &Arc<Self>,
        file: bytes::Bytes,
        domain: Option<String>,
    ) -> Result<Imported, GrantError> {
        let tell = |fleet: &Self, imported: &Imported| {
            fleet.engine().events.emit(Event {
                kind: EventKind::Import,
                text: format!("{} imported", count(imported.granted, "grant")),
                details: json!({"grants": imported.granted}),
            });
        };
        self.change(move |draft| import(&file, domain.as_deref(), draft), tell)
            .await
    }

    /// Stores all that `write` puts into a draft, unless it fails. That goes on to its end, even if
    /// whoever asked does not wait for it.
    async fn change<T: Send + 'static>(
        self: &Arc<Self>,
        write: impl FnOnce(&mut Draft) -> Result<T, String> + Send + 'static,
        tell: fn(&Self, &T),
    ) -> Result<T, GrantError> {
        let fleet = self.clone();
        let broke = |panic: tokio::task::JoinError| GrantError::NotStored(panic.to_string());
        let changing = tokio::spawn(async move {
            let mut home = fleet.home.lock().await;
            home.prepare().await.map_err(GrantError::NotStored)?;
            let engine = fleet.engine().clone();
            let drafting = spawn_blocking(move || {
                let policy = engine.policy();
                let mut draft = Draft::new(&policy, &engine.grants);
                write(&mut draft).map(|written| (written, draft.pieces(), draft.moved))
            });
            let (written, pieces, moved) = drafting
                .await
                .map_err(broke)?
                .map_err(GrantError::Invalid)?;
            if !pieces.is_empty() {
                home.store(pieces).await.map_err(GrantError::NotStored)?;
                tell(&fleet, &written);
            }
            drop(home);
            for callers in moved.chunks(REALIGNED_AT_ONCE) {
                if let Err(error) = fleet.limiter.realign(callers).await {
                    warn_throttled!(%error, "a new billing day applies only from the end of the month under way");
                }
            }
            if !moved.is_empty() {
                fleet.save_counters().await;
            }
            Ok(written)
        });
        changing.await.map_err(broke)?
    }

    fn tell(&self, kind: EventKind, caller: &Caller, verb: &str, facts: &[Fact]) {
        let changes: Vec<_> = facts.iter().map(Fact::to_string).collect();
        let what = format!("{verb}: {}", changes.join("; "));
        let mut event = self.event_of(kind, caller, &what, json!(changes));
        // A label that has just been revoked still says whom this is about.
        if let Some(label) = facts.iter().find(|fact| fact.is(Kind::Label)) {
            event.details["label"] = json!(label.text);
        }
        self.engine().events.emit(event);
    }

    /// Makes an event of what an operator has done to a caller.
    pub(crate) fn event_of(
        &self,
        kind: EventKind,
        caller: &Caller,
        what: &str,
        changes: serde_json::Value,
    ) -> Event {
        let engine = self.engine();
        let policy = engine.policy();
        let mut details = caller.details(&policy);
        details["label"] = engine.grants.label(caller.id()).into();
        details["changes"] = changes;
        Event {
            kind,
            text: format!("{} {what}", caller.shown(&policy)),
            details,
        }
    }
}

fn warn_of_quotas_that_a_restart_reopens(engine: &Engine) {
    let policy = engine.policy();
    let mut limits = policy.rules().filter_map(|(_, rule)| rule.limit());
    if limits.any(|limit| limit.period.micros() >= Unit::Day.micros()) {
        tracing::warn!(
            "a restart will reopen the limits of a day or more; start the service with --redis URL or --state-file FILE"
        );
    }
}
