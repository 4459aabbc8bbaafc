//! `ask`: one real call.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::descriptor::{DescriptorArgs, descriptor};
use super::output::{self, Format, say, table};
use crate::limiter::{Descriptor, Request};
use crate::server::wire::proto::rate_limit_response::{Code, DescriptorStatus};
use crate::server::wire::proto::{RateLimitRequest, RateLimitResponse, RateLimitServiceClient};
use crate::server::wire::response_to_json;
use crate::server::{Address, ClientTls};
use crate::text::printable;

/// Make one ShouldRateLimit call, as Envoy would; it spends like any other
///
/// Exits with 3 if the answer is OVER_LIMIT.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  penstock ask demo user=alice
  penstock ask shop tenant=acme path=/orders --also remote_address=203.0.113.7 --cost 5")]
pub(super) struct Ask {
    #[command(flatten)]
    subject: DescriptorArgs,
    /// A further descriptor, with commas between its entries; may be repeated
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = descriptor)]
    also: Vec<Descriptor>,
    /// Each descriptor's own cost; 0 only checks
    #[arg(long)]
    cost: Option<u64>,
    /// Give the cost back
    #[arg(long, requires = "cost")]
    refund: bool,
    /// The service's gRPC address
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8081")]
    grpc: Address,
    #[command(flatten)]
    tls: TlsArgs,
    #[arg(long, default_value = "5s", value_parser = duration)]
    timeout: Duration,
    #[arg(long, default_value = "text")]
    format: Format,
}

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

impl Ask {
    pub fn run(self) -> Result<ExitCode> {
        let descriptors = std::iter::once(self.subject.descriptor()).chain(self.also);
        let descriptors = descriptors.map(|descriptor| Descriptor {
            cost: self.cost,
            refund: self.refund,
            ..descriptor
        });
        let mut request = tonic::Request::new(RateLimitRequest::from(Request::new(
            &self.subject.domain,
            descriptors,
        )));
        request.set_timeout(self.timeout);
        let endpoint = ClientTls::from(self.tls).endpoint(&self.grpc.to_string())?;
        let response = super::runtime()?.block_on(async {
            let channel = endpoint.connect_timeout(self.timeout).connect().await;
            let channel = channel.map_err(|error| anyhow!("{}", anyhow!(error).root_cause()));
            let mut client = RateLimitServiceClient::new(
                channel.with_context(|| format!("cannot reach {}", self.grpc))?,
            );
            let failed = |status: tonic::Status| match std::error::Error::source(&status) {
                Some(_) => anyhow!(
                    "the call failed: {}; is that a gRPC port, and does it use TLS?",
                    anyhow!(status).root_cause()
                ),
                None => anyhow!(
                    "the call failed: {:?}: {}",
                    status.code(),
                    printable(status.message(), 400)
                ),
            };
            client
                .should_rate_limit(request)
                .await
                .map(tonic::Response::into_inner)
                .map_err(failed)
        })?;
        match self.format {
            Format::Json => output::json(&serde_json::from_slice::<serde_json::Value>(
                &response_to_json(&response)?,
            )?)?,
            Format::Text => say(describe(&response))?,
        }
        Ok(super::answer(response.overall_code() != Code::OverLimit))
    }
}

fn describe(response: &RateLimitResponse) -> String {
    let row = |(index, status): (usize, &DescriptorStatus)| {
        let (number, code) = (
            (index + 1).to_string(),
            status.code().as_str_name().to_owned(),
        );
        let Some(limit) = &status.current_limit else {
            let kind = if status.limit_remaining == u32::MAX {
                "unlimited"
            } else {
                "none"
            };
            return [
                number,
                code,
                kind.to_owned(),
                String::new(),
                String::new(),
                String::new(),
            ];
        };
        let unit = limit.unit().as_str_name().to_lowercase();
        let period = limit
            .unit_multiplier
            .map_or(unit.clone(), |multiplier| format!("{multiplier} {unit}s"));
        let reset = output::wait(status.duration_until_reset.unwrap_or_default().seconds as f64);
        let (described, name) = (
            format!("{} per {period}", limit.requests_per_unit),
            printable(&limit.name, 128),
        );
        [
            number,
            code,
            described,
            status.limit_remaining.to_string(),
            reset,
            name,
        ]
    };
    let statuses = table(
        ["DESCRIPTOR", "CODE", "LIMIT", "REMAINING", "RESET", "NAME"],
        response.statuses.iter().enumerate().map(row),
    );
    let headers = response
        .response_headers_to_add
        .iter()
        .map(|header| printable(format!("{}: {}", header.key, header.value), 400));
    let lines = std::iter::once(response.overall_code().as_str_name().to_owned()).chain(headers);
    format!("{}\n\n{statuses}", lines.collect::<Vec<_>>().join("\n"))
}
