//! Real servers for tests, each on free loopback ports and stopped when it is dropped.
#![allow(dead_code, unused_imports, reason = "each test binary uses a part")]

pub mod arbitrary;
mod envoy;
mod gated_backend;
mod gateway;
mod penstock;
mod pki;
mod process;
mod redis;
mod relay;
mod webhook;

use std::time::{Duration, Instant};

use config::{File, FileFormat, Source};
pub use envoy::{Envoy, backend};
pub use gated_backend::GatedBackend;
pub use gateway::{Answer, Gateway, exchange};
pub use pki::Pki;
pub use process::{Process, free_port, wait_for_port};
pub use relay::{delaying_relay, rewriting_relay};

pub use webhook::Webhook;

pub use self::penstock::{BINARY, Output, Penstock, run};
pub use self::redis::{Cluster, Redis, Sentinels};

/// Only a test that is failing waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until another process has done something.
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// [`wait_until`] for a condition that takes a call to find out.
pub async fn eventually(what: &str, mut done: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !done().await {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub fn http() -> reqwest::Client {
    ::penstock::net::install_crypto_provider();
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .timeout(PATIENCE)
        .build()
        .unwrap()
}

pub fn yaml(text: &str) -> serde_json::Value {
    config::Value::from(File::from_str(text, FileFormat::Yaml).collect().unwrap())
        .try_deserialize()
        .unwrap()
}
