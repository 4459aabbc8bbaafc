//! `connect`: a proxy's configuration, from the policy.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow};

use super::destination::Destination;
use super::settings::{environment, policy_under};
use crate::api::header_names;
use crate::connect::{Addresses, Endpoint, Proxy, Setup, WhenDown};
use crate::grants::find_domain;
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
    /// A policy file, or a folder of them
    #[arg(long, value_name = "PATH")]
    policy: PathBuf,
    /// Which of its domains, if it has several
    #[arg(long, value_name = "NAME")]
    domain: Option<String>,
    /// The service's settings file, for its defaults, its headers and http.trusted_hops
    #[arg(long, value_name = "FILE", env = "PENSTOCK_CONFIG")]
    config: Option<PathBuf>,
    #[command(flatten)]
    addresses: Addresses,
    /// Penstock's gRPC address for Envoy and Istio, or else its HTTP address [default: its usual port on
    /// 127.0.0.1; for Istio, the chart's Service]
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
        let loaded = policy_under(&settings, &self.policy);
        let policy = loaded.policy.ok_or_else(|| loaded.diagnostics.clone())?;
        for warning in loaded.diagnostics.iter() {
            eprintln!("{warning}");
        }
        let domain = find_domain(&policy, self.domain.as_deref())
            .map_err(|reason| anyhow!("--domain: {reason}"))?;
        let setup = Setup {
            addresses: self.addresses,
            penstock: self.penstock,
            when_down: self.when_down,
            trusted_hops: settings.service.http.trusted_hops,
            store_timeout: settings.engine.store_timeout,
            response_headers: header_names(&settings.service.response),
        };
        let mut configuration = self.proxy.connect(&policy, domain, &setup)?;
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
