//! Carries streams to tonic's services: health and reflection.

use std::future::poll_fn;

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tonic::service::Routes;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};
use tower::ServiceExt;

use crate::server::wire::FILE_DESCRIPTORS;

pub(in crate::server) fn routes(health: HealthReporter) -> anyhow::Result<Routes> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(FILE_DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let routes = Routes::new(HealthServer::new(HealthService::from_health_reporter(
        health,
    )));
    Ok(routes
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .prepare())
}

pub(super) async fn serve(
    request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
    routes: Routes,
) -> Option<()> {
    let request = request.map(|mut body| {
        StreamBody::new(futures_util::stream::poll_fn(move |context| {
            body.poll_data(context).map(|chunk| {
                Some(chunk?.and_then(|chunk| {
                    body.flow_control()
                        .release_capacity(chunk.len())
                        .map(|()| Frame::data(chunk))
                }))
            })
        }))
    });
    let Ok(response) = routes.oneshot(request).await;
    let (head, mut body) = response.into_parts();
    let ended = http_body::Body::is_end_stream(&body);
    let mut stream = respond
        .send_response(Response::from_parts(head, ()), ended)
        .ok()
        .filter(|_| !ended)?;
    loop {
        let frame = tokio::select! {
            frame = body.frame() => frame,
            _ = poll_fn(|context| stream.poll_reset(context)) => return None,
        };
        match frame.transpose().ok()?.map(Frame::into_data) {
            Some(Ok(data)) => send_when_wanted(&mut stream, data).await?,
            Some(Err(trailers)) => {
                return stream.send_trailers(trailers.into_trailers().ok()?).ok();
            }
            None => return stream.send_data(Bytes::new(), true).ok(),
        }
    }
}

/// Waits for a client that does not read, instead of queueing for it without end.
async fn send_when_wanted(stream: &mut SendStream<Bytes>, data: Bytes) -> Option<()> {
    stream.reserve_capacity(1);
    while stream.capacity() == 0 {
        poll_fn(|context| stream.poll_capacity(context))
            .await?
            .ok()?;
    }
    stream.send_data(data, false).ok()
}
