//! Spans, as an OTLP collector receives them.

use futures_util::TryStreamExt;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::sync::mpsc;

use crate::connections::{connect, framed, send};
use crate::load::request;
use crate::support::{PATIENCE, Penstock, Pki};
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

/// It wants a client certificate. tonic's own TLS would allow only HTTP/2.
fn acceptor(pki: &Pki) -> tokio_rustls::TlsAcceptor {
    penstock::net::install_crypto_provider();
    let provider = rustls::crypto::CryptoProvider::get_default().unwrap();
    let (cert, key) = pki.issue("localhost");
    let read = |path| CertificateDer::from_pem_file(path).unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(read(pki.ca())).unwrap();
    let clients =
        rustls::server::WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
            .build()
            .unwrap();
    let mut config = rustls::ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients)
        .with_single_cert(vec![read(cert)], PrivateKeyDer::from_pem_file(key).unwrap())
        .unwrap();
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    std::sync::Arc::new(config).into()
}

/// Takes both protocols on one port.
async fn collector(
    pki: Option<&Pki>,
) -> (String, mpsc::UnboundedReceiver<ExportTraceServiceRequest>) {
    let ((sender, exports), listener) = (
        mpsc::unbounded_channel(),
        tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(),
    );
    let scheme = if pki.is_some() { "https" } else { "http" };
    let url = format!(
        "{scheme}://localhost:{}",
        listener.local_addr().unwrap().port()
    );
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
    let connections = tonic::transport::server::TcpIncoming::from(listener);
    match pki.map(acceptor) {
        None => tokio::spawn(router.serve_with_incoming(connections)),
        Some(tls) => tokio::spawn(
            router.serve_with_incoming(connections.and_then(move |socket| tls.accept(socket))),
        ),
    };
    (url, exports)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_decision_joins_its_callers_trace_and_shows_no_value() {
    for (protocol, header, layout) in [
        ("grpc", "traceparent", "00-TRACE-SPAN-01"),
        ("http", "b3", "TRACE-SPAN-1"),
    ] {
        let (url, mut exports) = collector(None).await;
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

        let export = tokio::time::timeout(PATIENCE, exports.recv())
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

#[tokio::test(flavor = "multi_thread")]
async fn the_standard_variables_set_up_tls_and_a_failed_export_is_logged() {
    let (pki, stranger) = (Pki::new(), Pki::new());
    let (cert, key) = pki.issue("penstock");
    for (protocol, authority, arrives) in [
        ("grpc", &pki, true),
        ("http", &pki, true),
        ("grpc", &stranger, false),
        ("http", &stranger, false),
    ] {
        let (url, mut exports) = collector(Some(&pki)).await;
        let settings = [
            ("TRACING_ENABLED", "true"),
            ("TRACING_PROTOCOL", protocol),
            ("TRACING_SAMPLE_RATIO", "1"),
        ];
        let mut command = Penstock::command("demo", &settings);
        let variables = [
            ("ENDPOINT", &*url),
            ("CERTIFICATE", &authority.ca()),
            ("CLIENT_CERTIFICATE", &cert),
            ("TRACES_CLIENT_KEY", &key),
            // An operator may set this for a whole cluster. The setting wins, as upstream's does.
            ("PROTOCOL", "grpc"),
        ];
        command.envs(variables.map(|(name, value)| (format!("OTEL_EXPORTER_OTLP_{name}"), value)));
        let penstock = Penstock::start(
            command.env("OTEL_BSP_SCHEDULE_DELAY", "50"),
            tempfile::tempdir().unwrap(),
        );
        assert!(penstock.passes("user", "a").await);
        if arrives {
            let export = tokio::time::timeout(PATIENCE, exports.recv()).await;
            assert_eq!(
                export.unwrap().unwrap().resource_spans.len(),
                1,
                "{protocol}"
            );
        } else {
            penstock.process.wait_for_log("cannot export spans");
        }
    }
}
