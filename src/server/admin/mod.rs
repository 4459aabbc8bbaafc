//! The admin port: the web console and the API behind it and the commands.

pub mod api;
mod console;
mod guard;

use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::middleware::from_fn_with_state;

use self::guard::Guard;
use super::AdminSettings;
use super::workers::Worker;

const MAX_BODY_BYTES: usize = 256 << 10;

pub(super) fn routes(settings: &AdminSettings, is_local: bool) -> Result<Router<Arc<Worker>>> {
    let token = match &settings.token_file {
        Some(file) => Some(String::from_utf8(super::tls::read(file)?)?),
        None => settings.token.clone().map(|token| token.0),
    };
    let token = token.as_deref().map(str::trim);
    ensure!(token != Some(""), "the admin token is empty");
    ensure!(
        is_local || token.is_some(),
        "the admin port can reset counters, so beyond loopback it needs a token; set PENSTOCK_ADMIN_TOKEN or admin.token_file"
    );
    let routes = api::routes()
        .merge(console::routes())
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES));
    Ok(routes.layer(from_fn_with_state(Guard::new(token), guard::check)))
}
