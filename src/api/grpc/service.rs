//! The services that tonic routes to.

use std::sync::Arc;

use prost::Message;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::codec::CompressionEncoding;
use tonic::service::Routes;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};

use super::proto::{
    FILE_DESCRIPTORS, RateLimitRequest, RateLimitResponse, RateLimitService, RateLimitServiceServer,
};
use super::wire::timeout_of;
use crate::api::decider::{Decider, MAX_REQUEST_BYTES};
use crate::limiter::Request;
use crate::net::Buffered;

/// Each thread has routes of its own, which lead to its own decider.
pub(super) fn routes(decider: Arc<Decider>, health: HealthReporter) -> anyhow::Result<Routes> {
    let rate_limit = RateLimitServiceServer::from_arc(decider)
        .accept_compressed(CompressionEncoding::Gzip)
        .accept_compressed(CompressionEncoding::Deflate)
        .max_decoding_message_size(MAX_REQUEST_BYTES);
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(FILE_DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let routes = Routes::new(rate_limit)
        .add_service(HealthServer::new(HealthService::from_health_reporter(
            health,
        )))
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    Ok(routes.prepare())
}

/// Goes with a call as an extension, and is cancelled when the caller resets its stream.
#[derive(Clone, Default)]
pub(super) struct CallerLeft(pub CancellationToken);

#[tonic::async_trait]
impl RateLimitService for Decider {
    async fn should_rate_limit(
        &self,
        call: tonic::Request<RateLimitRequest>,
    ) -> Result<tonic::Response<RateLimitResponse>, Status> {
        let (metadata, mut extensions, message) = call.into_parts();
        // A small compressed body may unpack to a large message, which is kept until it is answered.
        let mut buffered = Buffered::default();
        if buffered.add(message.encoded_len()).is_err() {
            return Ok(tonic::Response::new(self.refuse_oversized().into()));
        }
        let headers = metadata.into_headers();
        let caller = self.caller(&headers, timeout_of(&headers));
        let CallerLeft(left) = extensions.remove().unwrap_or_default();
        let response = self
            .decide(&Request::from(message), caller, left.cancelled())
            .await?;
        Ok(tonic::Response::new(response.into()))
    }
}
