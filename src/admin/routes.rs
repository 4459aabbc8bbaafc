//! Puts the API and the console behind the guard.

use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::middleware::from_fn_with_state;

use super::guard::{self, Guard};
use super::settings::AdminSettings;
use super::{api, console};
use crate::fleet::Fleet;

const MAX_BODY_BYTES: usize = 256 << 10;

/// `is_local` says that only this machine can reach the port.
pub(crate) fn routes(
    settings: &AdminSettings,
    is_local: bool,
    fleet: Arc<Fleet>,
) -> Result<Router> {
    let tokens = settings.tokens()?;
    ensure!(
        is_local || tokens.iter().any(Option::is_some),
        "the admin port can reset counters, so beyond loopback it needs a token; \
         set PENSTOCK_ADMIN_TOKEN or admin.token_file"
    );
    let routes = api::routes()
        .merge(console::routes())
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(from_fn_with_state(Guard::new(tokens), guard::check));
    Ok(routes.with_state(fleet))
}
