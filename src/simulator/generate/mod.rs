//! One limit, written for several gateways. What a gateway cannot express is said in notes.

mod envoy;
mod nginx;
mod redis_cell;

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::Allowance;
use crate::algorithm::{Algorithm, Limit};
use crate::clock::Micros;
use crate::text::quoted;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Target {
    /// A policy, and an Envoy that asks Penstock
    #[value(alias = "envoy")]
    Penstock,
    /// Envoy's local rate limit
    EnvoyLocal,
    /// NGINX's limit_req
    Nginx,
    /// redis-cell's CL.THROTTLE
    RedisCell,
}

/// Where the gateway stands, and how it tells callers apart.
#[derive(Clone, Debug, clap::Args)]
pub struct Site {
    /// Count each value of this request header apart [default: each client address]
    #[arg(long, value_name = "NAME")]
    pub header: Option<String>,
    /// Where the gateway listens
    #[arg(long, value_name = "ADDRESS", default_value_t = Site::default().listen)]
    pub listen: SocketAddr,
    /// Where it sends the requests that pass
    #[arg(long, value_name = "ADDRESS", default_value_t = Site::default().backend)]
    pub backend: SocketAddr,
    /// Penstock's gRPC address
    #[arg(long, value_name = "ADDRESS", default_value_t = Site::default().grpc)]
    pub grpc: SocketAddr,
}

impl Default for Site {
    fn default() -> Self {
        let local = |port| SocketAddr::from(([127, 0, 0, 1], port));
        Self {
            header: None,
            listen: local(10_000),
            backend: local(9_000),
            grpc: local(8_081),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Configuration {
    pub files: Vec<File>,
    /// Where the target differs from the limit that was asked for. The first file repeats them as comments.
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct File {
    pub name: &'static str,
    pub text: String,
}

impl Target {
    pub const ALL: [Self; 4] = [
        Self::Penstock,
        Self::EnvoyLocal,
        Self::Nginx,
        Self::RedisCell,
    ];

    pub fn generate(
        self,
        allowance: &Allowance,
        algorithm: Algorithm,
        site: &Site,
    ) -> Result<Configuration> {
        let limit = allowance.usable_under(algorithm)?;
        if let Some(header) = &site.header {
            let is_plain = !header.is_empty()
                && header
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
            ensure!(
                is_plain,
                "the header name {} may hold only letters, digits and hyphens",
                quoted(header)
            );
        }
        let mut configuration = match self {
            Self::Penstock => envoy::with_penstock(&limit, site),
            Self::EnvoyLocal => envoy::local(&limit, site)?,
            Self::Nginx => nginx::limit_req(&limit, site),
            Self::RedisCell => redis_cell::throttle(&limit)?,
        };
        let unused_burst = (limit.capacity != allowance.capacity()).then(|| {
            format!(
                "A {algorithm} has no burst, so the capacity is the limit, {}.",
                limit.count
            )
        });
        configuration.notes.splice(
            0..0,
            self.algorithm_note(&limit).into_iter().chain(unused_burst),
        );
        let notes: String = configuration
            .notes
            .iter()
            .map(|note| format!("# Note: {note}\n"))
            .collect();
        for (index, File { name, text }) in configuration.files.iter_mut().enumerate() {
            *text = format!(
                "# {name}: {limit}\n{}{text}",
                if index == 0 { &notes } else { "" }
            );
        }
        Ok(configuration)
    }

    fn algorithm_note(self, limit: &Limit) -> Option<String> {
        match (self, limit.algorithm) {
            (Self::Penstock, _) | (_, Algorithm::Gcra | Algorithm::TokenBucket) => None,
            (Self::Nginx, Algorithm::LeakyBucket) => None,
            (_, Algorithm::LeakyBucket) => Some(
                "Not exact: the same requests pass, but at once. This target cannot delay them."
                    .to_owned(),
            ),
            (_, window) => Some(format!(
                "Not exact: this target has no {window}. Its bucket admits up to {} in one period.",
                limit.capacity + limit.count - 1
            )),
        }
    }
}

/// The same rate over the shortest multiple of the period that is a whole number of `unit`: its count, and its units.
fn in_whole(unit: Micros, limit: &Limit) -> (u64, u64) {
    let (mut common, mut rest) = (limit.period.micros(), unit);
    while rest > 0 {
        (common, rest) = (rest, common % rest);
    }
    (
        limit.count.saturating_mul(unit / common),
        limit.period.micros() / common,
    )
}
