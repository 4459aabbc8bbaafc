//! The gateways that a limit can be written for.

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::site::Site;
use super::{envoy, nginx, redis_cell};
use crate::algorithm::{Algorithm, Limit};
use crate::connect::{Configuration, File};
use crate::model::text::{is_made_of, quoted};
use crate::simulator::Allowance;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Target {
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

impl Target {
    pub(crate) fn generate(
        self,
        allowance: &Allowance,
        algorithm: Algorithm,
        site: &Site,
    ) -> Result<Configuration> {
        let limit = allowance.usable_under(algorithm)?;
        if let Some(header) = &site.header {
            ensure!(
                is_made_of(header, "-"),
                "the header name {} may hold only letters, digits and hyphens",
                quoted(header)
            );
        }
        let mut configuration = match self {
            Self::Penstock => envoy::with_penstock(&limit, site)?,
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
        configuration.write_notes();
        for File { name, text } in &mut configuration.files {
            text.insert_str(0, &format!("# {name}: {limit}\n"));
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
            (
                _,
                window @ (Algorithm::FixedWindow
                | Algorithm::SlidingWindowLog
                | Algorithm::SlidingWindowCounter
                | Algorithm::Concurrent
                | Algorithm::Ban),
            ) => Some(format!(
                "Not exact: this target has no {window}. Its bucket admits up to {} in one period.",
                match self {
                    Self::Nginx => nginx::most_in_a_period(limit),
                    Self::Penstock | Self::EnvoyLocal | Self::RedisCell =>
                        u128::from(limit.capacity + limit.count - 1),
                }
            )),
        }
    }
}
