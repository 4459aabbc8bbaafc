//! Sends spans to a collector.

use std::time::Duration;

use anyhow::{Context, Result};
use opentelemetry_otlp::{Protocol, WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use serde::{Deserialize, Serialize};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::model::certificates::explained;
use crate::model::text::printable;
use crate::model::throttle::warn_throttled;

/// This is the standard's default.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OtlpProtocol {
    Grpc,
    Http,
}

/// The library's exporter, which keeps its failures to itself.
#[derive(Debug)]
pub(super) struct Exporter(opentelemetry_otlp::SpanExporter);

impl Exporter {
    /// Without an `endpoint`, the standard variables say where. gRPC runs on the current runtime.
    pub(super) fn new(protocol: OtlpProtocol, endpoint: Option<&str>) -> Result<Self> {
        let files = TlsFiles::read()?;
        let builder = opentelemetry_otlp::SpanExporter::builder();
        let given = endpoint.unwrap_or_default();
        let exporter = match protocol {
            OtlpProtocol::Grpc => {
                let mut builder = builder.with_tonic().with_endpoint(given);
                let endpoint = endpoint.map(str::to_owned).or_else(|| variable("ENDPOINT"));
                if endpoint.is_some_and(|url| wants_tls(&url)) {
                    builder = builder.with_tls_config(files.for_grpc());
                }
                builder.build()
            }
            OtlpProtocol::Http => builder
                .with_http()
                .with_protocol(Protocol::HttpBinary)
                .with_endpoint(given)
                .with_http_client(files.http_client()?)
                .build(),
        };
        Ok(Self(exporter?))
    }
}

impl SpanExporter for Exporter {
    async fn export(&self, spans: Vec<SpanData>) -> OTelSdkResult {
        self.0.export(spans).await.inspect_err(|error| {
            warn_throttled!(
                error = printable(explained(error), 600),
                "cannot export spans"
            );
        })
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}

/// Reads one of the standard variables, of which that for traces comes first.
fn variable(name: &str) -> Option<String> {
    let read = |scope| std::env::var(format!("OTEL_EXPORTER_OTLP_{scope}{name}")).ok();
    ["TRACES_", ""]
        .into_iter()
        .filter_map(read)
        .find(|value| !value.is_empty())
}

fn wants_tls(endpoint: &str) -> bool {
    match endpoint.split_once("://") {
        Some((scheme, _)) => scheme.eq_ignore_ascii_case("https"),
        None => !variable("INSECURE").is_some_and(|insecure| insecure.eq_ignore_ascii_case("true")),
    }
}

/// The PEM files that the standard variables name, and that the library does not read.
struct TlsFiles {
    authority: Option<Vec<u8>>,
    certificate_and_key: Option<(Vec<u8>, Vec<u8>)>,
}

impl TlsFiles {
    fn read() -> Result<Self> {
        let read = |name| {
            let read = |path: String| {
                std::fs::read(&path)
                    .with_context(|| format!("OTEL_EXPORTER_OTLP_{name}: cannot read {path}"))
            };
            variable(name).map(read).transpose()
        };
        Ok(Self {
            authority: read("CERTIFICATE")?,
            certificate_and_key: read("CLIENT_CERTIFICATE")?.zip(read("CLIENT_KEY")?),
        })
    }

    fn for_grpc(self) -> ClientTlsConfig {
        let config = match self.authority {
            Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
            None => ClientTlsConfig::new().with_enabled_roots(),
        };
        match self.certificate_and_key {
            Some((certificate, key)) => config.identity(Identity::from_pem(certificate, key)),
            None => config,
        }
    }

    fn http_client(self) -> Result<reqwest::blocking::Client> {
        let millis = variable("TIMEOUT").and_then(|millis| millis.parse().ok());
        let mut builder = reqwest::blocking::Client::builder()
            .timeout(millis.map_or(TIMEOUT, Duration::from_millis));
        if let Some(pem) = self.authority {
            builder = builder.tls_certs_only(reqwest::Certificate::from_pem_bundle(&pem)?);
        }
        if let Some((certificate, key)) = self.certificate_and_key {
            builder = builder.identity(reqwest::Identity::from_pem(
                &[certificate, key].join(&b'\n'),
            )?);
        }
        // A blocking client cannot be made on a thread that has a runtime.
        let built = std::thread::spawn(|| builder.build()).join();
        Ok(built.ok().context("cannot make an HTTP client")??)
    }
}
