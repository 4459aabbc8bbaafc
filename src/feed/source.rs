//! Where policies come from.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::apply::{accept, apply};
use super::xds::{self, XdsSettings};
use crate::limiter::Engine;
use crate::policy::{Defaults, Loaded, Policy, Selection, Source, Watcher};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PolicySettings {
    /// A file or a folder.
    pub path: Option<PathBuf>,
    pub read: Selection,
    pub xds: XdsSettings,
}

pub(crate) enum Feed {
    Files(Watcher),
    Xds(Box<xds::Client>),
    /// The policy never changes.
    Fixed,
}

impl Feed {
    /// Returns the policy to start with. Over xDS that is one that is pending.
    pub(crate) async fn open(
        settings: &PolicySettings,
        defaults: Defaults,
    ) -> Result<(Policy, Self)> {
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
            (None, Some(_)) => {
                let client = xds::Client::new(&settings.xds, defaults)?;
                client.check_certificate().await?;
                Ok((Policy::default(), Self::Xds(Box::new(client))))
            }
            (Some(_), Some(_)) => {
                bail!(
                    "policies come from files or over xDS, not both; remove policy.path or policy.xds.server"
                )
            }
            (None, None) => bail!("there is no policy; pass --policy PATH, or try `penstock demo`"),
        }
    }

    pub(crate) fn fixed(loaded: Loaded) -> Result<(Policy, Self)> {
        Ok((accept(loaded)?, Self::Fixed))
    }

    /// Runs until it is dropped. `reload_now` has files read again without waiting for them to
    /// change.
    pub(crate) async fn run(self, engine: Arc<Engine>, reload_now: Arc<Notify>) {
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
