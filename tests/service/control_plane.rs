//! An xDS server that a test drives by hand.

use std::sync::Arc;

use penstock::feed::xds::proto::envoy::service::discovery::v3::aggregated_discovery_service_server::{
    AggregatedDiscoveryService, AggregatedDiscoveryServiceServer,
};
use penstock::feed::xds::proto::envoy::service::discovery::v3::{DiscoveryRequest, DiscoveryResponse};
use penstock::feed::xds::proto::ratelimit::config::ratelimit::v3::{
    RateLimitConfig, RateLimitDescriptor, RateLimitPolicy, RateLimitUnit,
};
use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};
use tonic::{Request, Response, Status, Streaming};

use crate::support::{PATIENCE, Pki};

pub const TYPE_URL: &str = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig";

/// So many a year for each value of `key`.
pub fn config(domain: &str, key: &str, count: u32) -> RateLimitConfig {
    let limit = RateLimitPolicy {
        unit: RateLimitUnit::Year.into(),
        requests_per_unit: count,
        ..Default::default()
    };
    let descriptor = RateLimitDescriptor {
        key: key.to_owned(),
        rate_limit: Some(limit),
        ..Default::default()
    };
    RateLimitConfig {
        name: domain.to_owned(),
        domain: domain.to_owned(),
        descriptors: vec![descriptor],
    }
}

/// One client's stream.
pub struct Subscription {
    pub headers: MetadataMap,
    requests: Streaming<DiscoveryRequest>,
    responses: mpsc::Sender<Result<DiscoveryResponse, Status>>,
}

impl Subscription {
    pub async fn next_request(&mut self) -> DiscoveryRequest {
        tokio::time::timeout(PATIENCE, self.requests.message())
            .await
            .unwrap()
            .unwrap()
            .unwrap()
    }

    /// Returns the client's ACK or NACK.
    pub async fn push(&mut self, version: &str, configs: &[RateLimitConfig]) -> DiscoveryRequest {
        let resource = |config: &RateLimitConfig| prost_types::Any {
            type_url: TYPE_URL.to_owned(),
            value: config.encode_to_vec(),
        };
        let (resources, nonce) = (
            configs.iter().map(resource).collect(),
            format!("nonce-{version}"),
        );
        let response = DiscoveryResponse {
            version_info: version.to_owned(),
            resources,
            type_url: TYPE_URL.to_owned(),
            nonce: nonce.clone(),
        };
        self.responses.send(Ok(response)).await.unwrap();
        let reply = self.next_request().await;
        assert_eq!(reply.response_nonce, nonce);
        reply
    }
}

struct Service(mpsc::Sender<Subscription>);

#[tonic::async_trait]
impl AggregatedDiscoveryService for Service {
    type StreamAggregatedResourcesStream = ReceiverStream<Result<DiscoveryResponse, Status>>;

    async fn stream_aggregated_resources(
        &self,
        request: Request<Streaming<DiscoveryRequest>>,
    ) -> Result<Response<Self::StreamAggregatedResourcesStream>, Status> {
        let ((headers, _, requests), (responses, stream)) =
            (request.into_parts(), mpsc::channel(1));
        self.0
            .send(Subscription {
                headers,
                requests,
                responses,
            })
            .await
            .map_err(|_| Status::unavailable(""))?;
        Ok(Response::new(ReceiverStream::new(stream)))
    }
}

/// It has a runtime of its own, so dropping it cuts its connections as a crash would.
pub struct ControlPlane {
    runtime: Option<tokio::runtime::Runtime>,
    subscriptions: mpsc::Receiver<Subscription>,
}

impl ControlPlane {
    /// With an authority, it is `localhost` and asks clients for their certificates.
    pub fn start(port: u16, pki: Option<&Pki>) -> Self {
        penstock::net::install_crypto_provider();
        let (mut server, (sender, subscriptions)) = (Server::builder(), mpsc::channel(4));
        if let Some(pki) = pki {
            let ((cert, key), read) = (pki.issue("localhost"), |path| std::fs::read(path).unwrap());
            let tls = ServerTlsConfig::new().identity(Identity::from_pem(read(cert), read(key)));
            server = server
                .tls_config(tls.client_ca_root(Certificate::from_pem(read(pki.ca()))))
                .unwrap();
        }
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let router = server.add_service(AggregatedDiscoveryServiceServer::from_arc(Arc::new(
            Service(sender),
        )));
        runtime.spawn(async move { router.serve(([127, 0, 0, 1], port).into()).await.unwrap() });
        Self {
            runtime: Some(runtime),
            subscriptions,
        }
    }

    /// Returns the next stream, with its first request.
    pub async fn accept(&mut self) -> (Subscription, DiscoveryRequest) {
        let mut subscription = tokio::time::timeout(PATIENCE, self.subscriptions.recv())
            .await
            .unwrap()
            .unwrap();
        let first = subscription.next_request().await;
        (subscription, first)
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        let runtime = self.runtime.take();
        std::thread::spawn(move || drop(runtime)).join().unwrap();
    }
}
