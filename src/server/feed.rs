//! Keeps the engine supplied with the latest good policy, from files or from a control plane.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::xds::{self, XdsSettings};
use crate::limiter::Engine;
use crate::policy::{Defaults, Diagnostics, Loaded, Policy, Selection, Severity, Source, Watcher};

/// `penstock check` shows the rest.
const MOST_LOGGED: usize = 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PolicySettings {
    /// A file or a folder.
    pub path: Option<PathBuf>,
    pub read: Selection,
    pub xds: XdsSettings,
}

pub enum Feed {
    Files(Watcher),
    Xds(Box<xds::Client>),
    /// The policy never changes.
    Fixed,
}

impl Feed {
    /// Returns the policy to start with. Over xDS that is one that is pending.
    pub fn open(settings: &PolicySettings, defaults: Defaults) -> Result<(Policy, Self)> {
        match (&settings.path, &settings.xds.server) {
            (Some(path), None) => {
                let mut watcher = Watcher::new(
                    Source {
                        path: path.clone(),
                        selection: settings.read,
                    },
                    defaults,
                );
                Ok((accept(watcher.load())?, Self::Files(watcher)))
            }
            (None, Some(_)) => Ok((
                Policy::default(),
                Self::Xds(Box::new(xds::Client::new(&settings.xds, defaults)?)),
            )),
            (Some(_), Some(_)) => {
                bail!(
                    "policies come from files or over xDS, not both; remove policy.path or policy.xds.server"
                )
            }
            (None, None) => bail!("there is no policy; pass --policy PATH, or try `penstock demo`"),
        }
    }

    pub fn fixed(loaded: Loaded) -> Result<(Policy, Self)> {
        Ok((accept(loaded)?, Self::Fixed))
    }

    /// Runs until it is dropped. `reload_now` has files read again without waiting for them to change.
    pub async fn run(self, engine: Arc<Engine>, reload_now: Arc<Notify>) {
        match self {
            Self::Fixed => {}
            Self::Xds(client) => client.run(engine).await,
            Self::Files(mut watcher) => loop {
                let forced = tokio::time::timeout(Watcher::INTERVAL, reload_now.notified())
                    .await
                    .is_ok();
                let engine = engine.clone();
                let polled = tokio::task::spawn_blocking(move || {
                    if let Some(loaded) = if forced {
                        Some(watcher.load())
                    } else {
                        watcher.poll()
                    } {
                        let _ = apply(&engine, loaded);
                    }
                    watcher
                });
                let Ok(returned) = polled.await else { return };
                watcher = returned;
            },
        }
    }
}

/// Puts a good policy in force. A bad one leaves the last good one there.
pub(super) fn apply(engine: &Engine, loaded: Loaded) -> Result<(), Diagnostics> {
    let policy = accept(loaded).inspect_err(|diagnostics| {
        for error in diagnostics.of(Severity::Error).take(MOST_LOGGED) {
            tracing::error!("keeping the last good policy: {}", error.on_one_line());
        }
    })?;
    engine.set_policy(policy);
    Ok(())
}

fn accept(loaded: Loaded) -> Result<Policy, Diagnostics> {
    let good = loaded.policy.is_some();
    metrics::counter!("penstock_policy_loads_total", "result" => "success").increment(good.into());
    metrics::counter!("penstock_policy_loads_total", "result" => "failure")
        .increment((!good).into());
    metrics::gauge!("penstock_policy_stale").set(u8::from(!good));
    if let Some(policy) = &loaded.policy {
        for warning in loaded.diagnostics.iter().take(MOST_LOGGED) {
            tracing::warn!("{}", warning.on_one_line());
        }
        if policy.domains().is_empty() {
            tracing::warn!("the policy is empty, so nothing is limited");
        }
        tracing::info!(
            version = policy.version(),
            rules = policy.rule_count(),
            "loaded the policy"
        );
    }
    loaded.into_result()
}
