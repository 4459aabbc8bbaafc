//! `connect`: a proxy's configuration, from the policy.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};

use super::destination::Destination;
use super::settings::{environment, policy_under};
use crate::api::header_names;
use crate::connect::{Addresses, Endpoint, Proxy, Setup, WhenDown};
use crate::grants::find_domain;
use crate::net::Address;
use crate::service::Settings;

/// Write a proxy's whole configuration from a policy's `keys`
///
/// Notes say what the proxy cannot do. Traefik and HAProxy get two files, so give those --output.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  penstock connect envoy --policy policy.yaml > envoy.yaml
  penstock connect nginx --policy policy.yaml --listen 0.0.0.0:80 --backend app:3000 --penstock penstock:8080
  penstock connect haproxy --policy policy.yaml --when-down deny --output haproxy/")]
pub(super) struct Connect {
    proxy: Proxy,
    /// A policy file, or a folder of them [default: that of the settings]
    #[arg(long, value_name = "PATH")]
    policy: Option<PathBuf>,
    /// Which of its domains, if it has several
    #[arg(long, value_name = "NAME")]
    domain: Option<String>,
    /// The service's settings file, for its addresses, defaults, headers and http.trusted_hops
    #[arg(long, value_name = "FILE", env = "PENSTOCK_CONFIG")]
    config: Option<PathBuf>,
    #[command(flatten)]
    addresses: Addresses,
    /// Penstock's gRPC address for Envoy and Istio, or else its HTTP address [default: that of the
    /// settings; for Istio, the chart's Service]
    #[arg(long, value_name = "HOST:PORT")]
    penstock: Option<Endpoint>,
    /// What happens while Penstock is down [default: allow; Traefik can only deny]
    #[arg(long, value_name = "WHAT")]
    when_down: Option<WhenDown>,
    #[command(flatten)]
    destination: Destination,
}

impl Connect {
    pub(super) fn run(self) -> Result<ExitCode> {
        let (settings, _) = Settings::default().load(self.config.as_deref(), &environment())?;
        let path = self
            .policy
            .as_ref()
            .or(settings.service.policy.path.as_ref());
        let loaded = policy_under(&settings, path.context("name the policy with --policy")?)?;
        let policy = loaded.policy.ok_or_else(|| loaded.diagnostics.clone())?;
        for warning in loaded.diagnostics.iter() {
            eprintln!("{warning}");
        }
        let domain = find_domain(&policy, self.domain.as_deref())
            .map_err(|reason| anyhow!("--domain: {reason}"))?;
        let setup = Setup {
            addresses: self.addresses,
            penstock: self
                .penstock
                .map_or_else(|| usual_address(self.proxy, &settings), Ok)?,
            when_down: self.when_down,
            trusted_hops: settings.service.http.trusted_hops,
            store_timeout: settings.engine.store_timeout,
            response_headers: header_names(&settings.service.response),
        };
        let mut configuration = self.proxy.connect(&policy, domain, &setup)?;
        if self.proxy.asks_over_grpc() && settings.service.grpc.tls.cert_file.is_some() {
            let note = "Penstock's gRPC port has TLS. Until you give its cluster a TLS context, nothing is limited.";
            configuration.notes.push(note.to_owned());
        }
        configuration.write_notes();
        self.destination.deliver(&configuration)?;
        if self.destination.prints_text() {
            // The text is likely on its way into a file, where nobody would see them.
            for note in &configuration.notes {
                eprintln!("Note: {note}");
            }
            if configuration.files.len() > 1 {
                eprintln!(
                    "Note: These are several files, with `---` between them. --output FOLDER writes each."
                );
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn usual_address(proxy: Proxy, settings: &Settings) -> Result<Endpoint> {
    let address = match proxy {
        Proxy::Istio => return Ok(Endpoint::new("penstock.penstock.svc.cluster.local", 8081)),
        _ if proxy.asks_over_grpc() => &settings.service.grpc.address,
        _ => &settings.service.http.address,
    };
    match address {
        Address::Tcp { host, port } if ["", "0.0.0.0", "::"].contains(&&**host) => {
            Ok(Endpoint::loopback(*port))
        }
        Address::Tcp { .. } => address
            .to_string()
            .parse()
            .map_err(|fix| anyhow!("{address}: {fix}")),
        Address::Off | Address::Unix(_) => {
            bail!("the proxy needs a TCP port, but the settings have {address}; give --penstock")
        }
    }
}
