//! Puts the API and the console behind the guard.

use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::middleware::from_fn_with_state;

use super::guard::{self, Guard};
use super::settings::AdminSettings;
use super::{api, console};
use crate::limiter::Limiter;

const MAX_BODY_BYTES: usize = 256 << 10;

/// `is_local` says that only this machine can reach the port.
pub(crate) fn routes(
    settings: &AdminSettings,
    is_local: bool,
    limiter: Arc<Limiter>,
) -> Result<Router> {
    let token = settings.read_token()?;
    ensure!(
        is_local || token.is_some(),
        "the admin port can reset counters, so beyond loopback it needs a token; \
         set PENSTOCK_ADMIN_TOKEN or admin.token_file"
    );
    let routes = api::routes()
        .merge(console::routes())
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(from_fn_with_state(
            Guard::new(token.as_deref()),
            guard::check,
        ));
    Ok(routes.with_state(limiter))
}
