//! Kinds of argument that several commands take.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::PossibleValue;

use crate::algorithm::Algorithm;
use crate::net::ClientTls;

#[derive(clap::Args)]
pub(super) struct TlsArgs {
    /// Use TLS, trusting the system's authorities
    #[arg(long)]
    tls: bool,
    /// Use TLS, trusting this authority
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// A client certificate
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// The name in the server's certificate, if not its host's
    #[arg(long, value_name = "NAME")]
    server_name: Option<String>,
}

impl From<TlsArgs> for ClientTls {
    fn from(
        TlsArgs {
            tls,
            ca,
            cert,
            key,
            server_name,
        }: TlsArgs,
    ) -> Self {
        Self {
            enabled: tls,
            ca_file: ca,
            cert_file: cert,
            key_file: key,
            server_name,
        }
    }
}

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    text.parse::<crate::algorithm::Period>()
        .map(|period| Duration::from_micros(period.micros()))
        .map_err(|error| error.to_string())
}

impl clap::ValueEnum for Algorithm {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let help = match self {
            Self::Gcra => "A steady rate with room for a burst",
            Self::TokenBucket => "The same verdicts as GCRA, told as tokens that refill",
            Self::LeakyBucket => "Holds each answer, so that requests leave evenly spaced",
            Self::FixedWindow => "A count that starts afresh in each window",
            Self::SlidingWindowLog => "Remembers each request for one period",
            Self::SlidingWindowCounter => {
                "This window's count plus a fading share of the last one's"
            }
            Self::Concurrent | Self::Ban => return None,
        };
        Some(PossibleValue::new(self.name()).help(help))
    }
}
