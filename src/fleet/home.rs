//! Where grants are kept, so that none is acknowledged before it is safe.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::grant_log::GrantLog;
use super::state::State;
use crate::limiter::Engine;

pub(super) enum Home {
    Redis(Box<GrantLog>),
    File(Arc<Mutex<State>>),
    /// They are kept only until the process ends, which nobody minds.
    Throwaway(Arc<Engine>),
    Nowhere,
}

impl Home {
    /// Catches up with what other replicas have changed, so that a change builds on that.
    pub(super) async fn prepare(&mut self) -> Result<(), String> {
        match self {
            Self::Redis(log) => log.follow().await.map_err(|error| format!("{error}; nothing was changed")),
            Self::File(_) | Self::Throwaway(_) => Ok(()),
            Self::Nowhere => Err("a grant would be lost at the next restart; start the service with --redis URL or --state-file FILE".to_owned()),
        }
    }

    /// Stores the pieces and puts them in force, all or none.
    pub(super) async fn store(&mut self, pieces: Vec<Vec<u8>>) -> Result<(), String> {
        match self {
            Self::Redis(log) => log.store(pieces).await.map_err(|error| {
                format!("{error}; the change may still take effect, as a whole, and can safely be made again")
            }),
            Self::File(state) => on_the_disk(state, move |state| state.store(pieces)).await,
            Self::Throwaway(engine) => {
                pieces.iter().for_each(|piece| _ = engine.grants.merge_piece(piece));
                Ok(())
            }
            Self::Nowhere => self.prepare().await,
        }
    }

    /// Follows Redis, or saves what has changed. `now_and_then` is for work that need not be prompt.
    pub(super) async fn keep_up(&mut self, now_and_then: bool) -> Result<(), String> {
        match self {
            Self::Redis(log) => {
                log.follow().await.map_err(|error| error.to_string())?;
                if now_and_then {
                    log.compact().await.map_err(|error| error.to_string())?;
                }
                if log.has_skipped {
                    return Err(
                        "the list of grants in Redis holds something that cannot be read"
                            .to_owned(),
                    );
                }
                Ok(())
            }
            Self::File(state) if now_and_then => on_the_disk(state, State::save).await,
            Self::File(_) | Self::Throwaway(_) | Self::Nowhere => Ok(()),
        }
    }
}

async fn on_the_disk(
    state: &Arc<Mutex<State>>,
    work: impl FnOnce(&mut State) -> std::io::Result<()> + Send + 'static,
) -> Result<(), String> {
    let state = state.clone();
    let done = spawn_blocking(move || work(&mut state.lock())).await;
    done.unwrap_or_else(|panic| Err(panic.into()))
        .map_err(|error| format!("cannot write the state file: {error}"))
}
