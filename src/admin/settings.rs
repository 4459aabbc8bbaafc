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
}

impl Default for AdminSettings {
    fn default() -> Self {
        Self {
            address: Address::loopback(6070),
            token: None,
            token_file: None,
        }
    }
}

impl AdminSettings {
    pub(super) fn read_token(&self) -> Result<Option<String>> {
        let token = match (&self.token_file, &self.token) {
            (Some(file), _) => std::fs::read_to_string(file)
                .with_context(|| format!("cannot read {}", file.display()))?,
            (None, Some(Secret(token))) => token.clone(),
            (None, None) => return Ok(None),
        };
        ensure!(!token.trim().is_empty(), "the admin token is empty");
        Ok(Some(token.trim().to_owned()))
    }
}
