//! The services that tonic routes to.

use std::sync::Arc;

use prost::Message;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::codec::CompressionEncoding;
use tonic::service::Routes;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};

use super::client::Client;
use super::proto::{
    FILE_DESCRIPTORS, RateLimitRequest, RateLimitResponse, RateLimitService, RateLimitServiceServer,
};
use crate::api::decider::{Decider, MAX_REQUEST_BYTES};
use crate::limiter::Request;
use crate::net::BodyBudget;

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

/// The gRPC port's buffered bodies, and the messages that they unpack to.
pub(super) static BODIES: BodyBudget = BodyBudget::new();

/// What the connection knows of a call. It goes through tonic with the call, as an extension.
#[derive(Clone)]
pub(super) struct CallContext {
    pub arrived: Instant,
    pub client: Arc<Client>,
    pub stream: u32,
    /// It is cancelled when the client resets its stream.
    pub client_left: CancellationToken,
}

#[tonic::async_trait]
impl RateLimitService for Decider {
    async fn should_rate_limit(
        &self,
        call: tonic::Request<RateLimitRequest>,
    ) -> Result<tonic::Response<RateLimitResponse>, Status> {
        let (metadata, mut extensions, message) = call.into_parts();
        let context: CallContext = extensions
            .remove()
            .ok_or_else(|| Status::internal("the call has no context"))?;
        // A small compressed body may unpack to a large message, which is kept until it is
        // answered.
        let Ok(_buffered) = BODIES.take(message.encoded_len()) else {
            return Ok(tonic::Response::new(self.refuse_oversized().into()));
        };
        let request = Request::from(message);
        let mut call =
            context
                .client
                .shedder
                .begin(self, &metadata.into_headers(), &request, context.arrived);
        let mut response = self
            .decide(&request, &mut call, context.client_left.cancelled())
            .await?;
        let places = std::mem::take(&mut response.places);
        let client_left = context.client_left.is_cancelled();
        context
            .client
            .cancellations
            .note_answer(context.stream, places, client_left);
        Ok(tonic::Response::new(response.into()))
    }
}
