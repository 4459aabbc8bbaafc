//! Spans, as an OTLP collector receives them.

use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use tokio::sync::mpsc;

use crate::connections::{connect, framed, send};
use crate::load::request;
use crate::support::Penstock;
use crate::yearly;

struct Collector(mpsc::UnboundedSender<ExportTraceServiceRequest>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> Result<tonic::Response<ExportTraceServiceResponse>, tonic::Status> {
        self.0.send(request.into_inner()).unwrap();
        Ok(ExportTraceServiceResponse::default().into())
    }
}

/// Takes both protocols on one port.
async fn collector() -> (String, mpsc::UnboundedReceiver<ExportTraceServiceRequest>) {
    let ((sender, exports), listener) = (
        mpsc::unbounded_channel(),
        tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(),
    );
    let url = format!("http://{}", listener.local_addr().unwrap());
    let routes = tonic::service::Routes::new(TraceServiceServer::new(Collector(sender.clone())))
        .into_axum_router();
    let over_http =
        async move |body: bytes::Bytes| sender.send(prost::Message::decode(body).unwrap()).unwrap();
    let mut server = tonic::transport::Server::builder().accept_http1(true);
    let router = server.add_routes(
        routes
            .route("/v1/traces", axum::routing::post(over_http))
            .into(),
    );
    tokio::spawn(router.serve_with_incoming(tonic::transport::server::TcpIncoming::from(listener)));
    (url, exports)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_decision_joins_its_callers_trace_and_shows_no_value() {
    for (protocol, header, layout) in [
        ("grpc", "traceparent", "00-TRACE-SPAN-01"),
        ("http", "b3", "TRACE-SPAN-1"),
    ] {
        let (url, mut exports) = collector().await;
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("policy.yaml"), yearly(1)).unwrap();
        let mut command = Penstock::command(
            "serve",
            &[("TRACING_ENABLED", "true"), ("TRACING_PROTOCOL", protocol)],
        );
        let mut penstock = Penstock::start(
            command
                .env("OTEL_EXPORTER_OTLP_ENDPOINT", url)
                .arg("--policy")
                .arg(folder.path()),
            folder,
        );
        let (sender, call) = (
            connect(&penstock).await,
            framed(request(&[("user", "secret")])),
        );
        assert_eq!(send(&sender, &[], call.clone()).await, Ok(true));
        let parent = layout
            .replace("TRACE", &"ab".repeat(16))
            .replace("SPAN", &"cd".repeat(8));
        assert_eq!(send(&sender, &[(header, &parent)], call).await, Ok(false));
        penstock.process.signal(rustix::process::Signal::INT);

        let export = tokio::time::timeout(crate::support::PATIENCE, exports.recv())
            .await
            .unwrap()
            .unwrap();
        let [span] = &export.resource_spans[0].scope_spans[0].spans[..] else {
            panic!("{export:?}")
        };
        assert_eq!(
            (&span.trace_id[..], &span.parent_span_id[..]),
            (&[0xab; 16][..], &[0xcd; 8][..])
        );
        let told = format!("{export:?}");
        assert!(
            told.contains("ratelimit.refused_by") && !told.contains("secret"),
            "{told}"
        );
        assert!(penstock.process.wait().success());
    }
}
