//! `generate`: one limit as a gateway's configuration.

use anyhow::Result;

use crate::algorithm::Algorithm;
use crate::cli::destination::Destination;
use crate::simulator::Allowance;
use crate::simulator::generate::{Site, Target};

/// Write one limit as configuration for Penstock, Envoy, NGINX or redis-cell
///
/// A note at the top says where the target cannot express the limit exactly.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  penstock generate penstock --limit 100 --period 1m --burst 20 --header x-api-key --output gateway/
  penstock generate nginx --limit 10 --period 1s --algorithm leaky_bucket
  penstock generate redis-cell --limit 20 --period 60s")]
pub(in crate::cli) struct Generate {
    target: Target,
    #[command(flatten)]
    allowance: Allowance,
    #[arg(long, default_value = "gcra")]
    algorithm: Algorithm,
    #[command(flatten)]
    site: Site,
    #[command(flatten)]
    destination: Destination,
}

impl Generate {
    pub(crate) fn run(&self) -> Result<()> {
        let configuration = self
            .target
            .generate(&self.allowance, self.algorithm, &self.site)?;
        self.destination.deliver(&configuration)
    }
}
