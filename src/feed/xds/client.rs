//! One aggregated xDS stream, state of the world.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::metadata::MetadataMap;

use super::proto::envoy::config::core::v3::Node;
use super::proto::envoy::service::discovery::v3::DiscoveryRequest;
use super::proto::envoy::service::discovery::v3::aggregated_discovery_service_client::AggregatedDiscoveryServiceClient;
use super::proto::google::rpc;
use super::resources;
use super::settings::XdsSettings;
use crate::feed::apply::apply;
use crate::limiter::Engine;
use crate::model::Secret;
use crate::model::certificates::{cause_of, explained};
use crate::model::text::{printable, quoted};
use crate::model::throttle::warn_throttled;
use crate::net::Target;
use crate::net::protobuf::struct_from_json;
use crate::policy::Defaults;
use tokio::time::timeout;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Client {
    settings: XdsSettings,
    headers: MetadataMap,
    defaults: Defaults,
}

impl Client {
    /// Checks the settings without connecting.
    pub(crate) fn new(settings: &XdsSettings, defaults: Defaults) -> Result<Self> {
        let header = |(name, Secret(value)): (&String, &Secret)| {
            let header = name.parse().ok().zip(value.parse().ok());
            header.with_context(|| {
                format!("policy.xds.headers: {} is not a valid header", quoted(name))
            })
        };
        let headers =
            MetadataMap::from_headers(settings.headers.iter().map(header).collect::<Result<_>>()?);
        let client = Self {
            settings: settings.clone(),
            headers,
            defaults,
        };
        client.target().context("policy.xds")?;
        Ok(client)
    }

    /// Fails if the server has a certificate that can never work. It need not be up.
    pub(crate) async fn check_certificate(&self) -> Result<()> {
        let target = self.target()?;
        if target.scheme() == "https"
            && let Ok(Err(error)) = timeout(Duration::from_secs(1), target.connect()).await
            && cause_of(&error.to_string()).is_some()
        {
            return Err(error).context("cannot use TLS with the xDS server");
        }
        Ok(())
    }

    /// Reads the TLS files each time, so that they can be rotated.
    fn target(&self) -> Result<Target> {
        let address = self
            .settings
            .server
            .as_deref()
            .unwrap_or_default()
            .parse()?;
        Target::new(&address, &self.settings.tls, b"h2")
    }

    pub(crate) async fn run(self, engine: Arc<Engine>) {
        let mut failures = 0;
        loop {
            metrics::gauge!("penstock_xds_connected").set(0);
            let Err(error) = self.follow(&engine, &mut failures).await;
            let error = printable(explained(error), 600);
            warn_throttled!(
                error,
                "no stream from the xDS server; keeping the last good policy"
            );
            metrics::gauge!("penstock_xds_connected").set(0);
            tokio::time::sleep(backoff(&self.settings, failures)).await;
            failures = failures.saturating_add(1);
        }
    }

    /// Follows one stream until it ends.
    async fn follow(
        &self,
        engine: &Arc<Engine>,
        failures: &mut u32,
    ) -> Result<std::convert::Infallible> {
        let metadata = self
            .settings
            .node_metadata
            .iter()
            .map(|(key, value)| (key.clone(), value.as_str().into()))
            .collect();
        // Each stream starts with no version, since a control plane that restarted may count from 1
        // again.
        let mut reply = DiscoveryRequest {
            node: Some(Node {
                id: self.settings.node_id.clone(),
                metadata: Some(struct_from_json(metadata)),
            }),
            type_url: resources::TYPE_URL.to_owned(),
            ..DiscoveryRequest::default()
        };
        let (replies, outgoing) = mpsc::channel(1);
        replies.send(reply.clone()).await?;
        let request = tonic::Request::from_parts(
            self.headers.clone(),
            Default::default(),
            ReceiverStream::new(outgoing),
        );
        let client =
            AggregatedDiscoveryServiceClient::new(self.target()?.channel(CONNECT_TIMEOUT).await?);
        let mut client = client.max_decoding_message_size(self.settings.max_message_bytes);
        let mut responses = client
            .stream_aggregated_resources(request)
            .await?
            .into_inner();
        let mut refused = None;
        loop {
            let response = responses
                .message()
                .await?
                .context("the server ended the stream")?;
            metrics::gauge!("penstock_xds_connected").set(1);
            *failures = 0;
            let (version, engine, defaults) = (
                response.version_info.clone(),
                engine.clone(),
                self.defaults.clone(),
            );
            // A control plane may answer a refusal by sending the same again, at once and without
            // end.
            if refused.as_ref() == Some(&version) {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            reply.response_nonce.clone_from(&response.nonce);
            let applied = tokio::task::spawn_blocking(move || {
                apply(&engine, resources::load(response, &defaults))
            })
            .await?;
            reply.error_detail = applied.as_ref().err().map(|diagnostics| rpc::Status {
                code: tonic::Code::InvalidArgument.into(),
                message: diagnostics
                    .iter()
                    .take(20)
                    .map(|each| each.on_one_line())
                    .collect::<Vec<_>>()
                    .join("; "),
            });
            match applied {
                Ok(()) => (reply.version_info, refused) = (version, None),
                Err(_) => refused = Some(version),
            }
            replies.send(reply.clone()).await?;
        }
    }
}

/// Doubles with each failure in a row, and is spread so that replicas do not return together.
fn backoff(settings: &XdsSettings, failures: u32) -> Duration {
    let wait = settings
        .backoff
        .saturating_mul(2u32.saturating_pow(failures))
        .min(settings.max_backoff);
    wait.max(Duration::from_millis(10))
        .mul_f64(0.6 + 0.4 * fastrand::f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_grows_to_its_cap_and_is_spread() {
        let settings = XdsSettings::default();
        let waits: Vec<_> = (0..6)
            .map(|failures| backoff(&settings, failures))
            .collect();
        assert!(
            waits.is_sorted() && waits[0] <= settings.backoff,
            "{waits:?}"
        );
        let capped: std::collections::HashSet<_> =
            (0..20).map(|_| backoff(&settings, 500)).collect();
        assert!(
            capped.len() > 1
                && capped
                    .iter()
                    .all(|wait| (settings.max_backoff / 2..=settings.max_backoff).contains(wait))
        );
    }
}
