//! Where the admin port listens, and who may use it.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::model::Secret;
use crate::net::Address;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AdminSettings {
    pub address: Address,
    pub token: Option<Secret>,
    pub token_file: Option<PathBuf>,
    /// With this one, nothing can be changed.
    pub read_token: Option<Secret>,
    pub read_token_file: Option<PathBuf>,
}

impl Default for AdminSettings {
    fn default() -> Self {
        Self {
            address: Address::loopback(6070),
            token: None,
            token_file: None,
            read_token: None,
            read_token_file: None,
        }
    }
}

impl AdminSettings {
    /// The token that may do everything, and the one that may only read.
    pub(super) fn tokens(&self) -> Result<[Option<String>; 2]> {
        let full = token(&self.token_file, &self.token).context("admin.token")?;
        let read_only =
            token(&self.read_token_file, &self.read_token).context("admin.read_token")?;
        ensure!(
            full.is_none() || full != read_only,
            "admin.read_token must differ from admin.token"
        );
        Ok([full, read_only])
    }
}

fn token(file: &Option<PathBuf>, given: &Option<Secret>) -> Result<Option<String>> {
    let token = match (file, given) {
        (Some(file), _) => std::fs::read_to_string(file)
            .with_context(|| format!("cannot read {}", file.display()))?,
        (None, Some(Secret(token))) => token.clone(),
        (None, None) => return Ok(None),
    };
    let token = token.trim();
    ensure!(!token.is_empty(), "it is empty");
    let can_be_sent = token
        .bytes()
        .all(|byte| byte.is_ascii_graphic() || byte == b' ');
    ensure!(
        can_be_sent,
        "it goes into a header, so it must be printable ASCII, without accents"
    );
    Ok(Some(token.to_owned()))
}
