//! `ask`: one real call.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::arguments::{TlsArgs, duration};
use super::descriptor::{DescriptorArgs, descriptor};
use super::output::{self, Format, exit_code, say, table};
use crate::algorithm::Unit;
use crate::api::grpc::proto::{RateLimitRequest, RateLimitServiceClient};
use crate::api::{Code, DescriptorStatus, Response};
use crate::limiter::{Descriptor, Request};
use crate::model::text::printable;
use crate::net::{self, Address, Target};

/// Make one ShouldRateLimit call, as Envoy would; it spends like any other
///
/// Exits with 3 if the answer is OVER_LIMIT.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  penstock ask demo user=alice
  penstock ask shop tenant=acme path=/orders --also remote_address=203.0.113.7 --cost 5
  penstock ask shop penstock.receipt=TEXT --cost 120")]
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

impl Ask {
    pub(super) fn run(self) -> Result<ExitCode> {
        let descriptors = std::iter::once(self.subject.descriptor())
            .chain(self.also)
            .map(|descriptor| Descriptor {
                cost: self.cost,
                refund: self.refund,
                ..descriptor
            });
        let request = Request::new(&self.subject.caller.domain, descriptors);
        let mut call = tonic::Request::new(RateLimitRequest::from(request));
        call.set_timeout(self.timeout);
        let target = Target::new(&self.grpc, &self.tls.into(), b"h2")?;
        let response = net::runtime()?.block_on(async {
            let channel = target
                .channel(self.timeout)
                .await
                .map_err(|error| anyhow!("{}", error.root_cause()))
                .with_context(|| format!("cannot reach {}", self.grpc))?;
            let mut client = RateLimitServiceClient::new(channel);
            client
                .should_rate_limit(call)
                .await
                .map_err(explain_failure)
        })?;
        let response = Response::from(response.into_inner());
        match self.format {
            Format::Json => output::json(&response)?,
            Format::Text => say(describe(&response))?,
        }
        Ok(exit_code(response.overall_code == Code::Ok))
    }
}

fn explain_failure(status: tonic::Status) -> anyhow::Error {
    let came_from_the_server = std::error::Error::source(&status).is_none();
    if came_from_the_server {
        return anyhow!(
            "the call failed: {:?}: {}",
            status.code(),
            printable(status.message(), 400)
        );
    }
    anyhow!(
        "the call failed: {}; is that a gRPC port, and does it use TLS?",
        anyhow!(status).root_cause()
    )
}

fn describe(response: &Response) -> String {
    let row = |(index, status): (usize, &DescriptorStatus)| {
        let (number, code) = ((index + 1).to_string(), status.code.name().to_owned());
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
        // Envoy's API has no unit for requests at once, or for a fraction of a second.
        let period = match (limit.unit.map(Unit::name), limit.unit_multiplier) {
            (None, _) => String::new(),
            (Some(unit), None) => format!(" per {unit}"),
            (Some(unit), Some(multiplier)) => format!(" per {multiplier} {unit}s"),
        };
        let reset = output::wait(status.duration_until_reset.unwrap_or_default().into());
        let (described, name) = (
            format!("{}{period}", limit.requests_per_unit),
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
    let metadata = response.dynamic_metadata.as_ref();
    let receipts = metadata.and_then(|metadata| metadata.get("receipts")?.as_object());
    let receipts = receipts.into_iter().flatten().map(|(key, text)| {
        let line = format!("Receipt for {key}: {}", text.as_str().unwrap_or_default());
        printable(line, usize::MAX)
    });
    let lines = std::iter::once(response.overall_code.name().to_owned())
        .chain(headers)
        .chain(receipts);
    format!("{}\n\n{statuses}", lines.collect::<Vec<_>>().join("\n"))
}
