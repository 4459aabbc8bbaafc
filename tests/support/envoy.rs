use std::process::Command;

use axum::http::HeaderMap;
use tempfile::NamedTempFile;

use super::{Process, free_port, http, wait_for_port};

/// Starts a back end that answers 200, and returns each `reply-NAME` header of a request as `NAME`.
pub async fn backend() -> u16 {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let reply = async |headers: HeaderMap| -> HeaderMap {
        let asked = headers
            .iter()
            .filter_map(|(name, value)| Some((name.as_str().strip_prefix("reply-")?, value)));
        asked
            .map(|(name, value)| (name.parse().unwrap(), value.clone()))
            .collect()
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(reply)).into_future());
    port
}

pub struct Envoy {
    pub port: u16,
    pub process: Process,
    client: reqwest::Client,
    _config: NamedTempFile,
}

impl Envoy {
    /// `config` listens on `port`.
    pub fn start(config: &str, port: u16) -> Self {
        let file = NamedTempFile::with_suffix(".yaml").unwrap();
        std::fs::write(&file, config).unwrap();
        let mut command = Command::new("envoy");
        command
            .args(["--disable-hot-restart", "--concurrency", "1", "-c"])
            .arg(file.path());
        let mut process = Process::spawn(&mut command);
        wait_for_port(&mut process, port);
        process.wait_for_log("starting workers");
        Self {
            port,
            process,
            client: http(),
            _config: file,
        }
    }

    /// Runs `deploy/envoy/envoy.yaml` in front of a [`backend`] and these gRPC addresses, after
    /// `edit`.
    ///
    /// A failed call is a 500 here, and the timeout is one that a busy machine does not reach.
    pub async fn deployed(replicas: &[&str], edit: impl FnOnce(String) -> String) -> Self {
        Self::in_front_of(backend().await, replicas, edit)
    }

    /// The same, with the back end on this port.
    pub fn in_front_of(
        backend: u16,
        replicas: &[&str],
        edit: impl FnOnce(String) -> String,
    ) -> Self {
        let endpoint = |port: &str| {
            format!(
                "              - endpoint: {{address: {{socket_address: {{address: 127.0.0.1, port_value: {port}}}}}}}\n"
            )
        };
        let (port, replicas) = (
            free_port(),
            replicas
                .iter()
                .map(|address| endpoint(address.rsplit(':').next().unwrap())),
        );
        let changes = [
            (
                "port_value: 10000}".to_owned(),
                format!("port_value: {port}}}"),
            ),
            (endpoint("8081"), replicas.collect()),
            (endpoint("9000"), endpoint(&backend.to_string())),
            ("timeout: 0.1s".to_owned(), "timeout: 30s".to_owned()),
            (
                "failure_mode_deny: false".to_owned(),
                "failure_mode_deny: true".to_owned(),
            ),
        ];
        let config = changes.iter().fold(
            include_str!("../../deploy/envoy/envoy.yaml").to_owned(),
            |config, (from, to)| {
                assert!(config.contains(from), "envoy.yaml no longer has {from:?}");
                config.replace(from, to)
            },
        );
        Self::start(&edit(config), port)
    }

    pub async fn get(&self, path: &str, headers: &[(&str, &[u8])]) -> reqwest::Response {
        let request = self
            .client
            .get(format!("http://127.0.0.1:{}{path}", self.port));
        headers
            .iter()
            .fold(request, |request, (name, value)| {
                request.header(*name, *value)
            })
            .send()
            .await
            .unwrap()
    }

    /// The statuses of so many requests in a row.
    pub async fn statuses(&self, count: usize, path: &str, headers: &[(&str, &[u8])]) -> Vec<u16> {
        let mut statuses = Vec::new();
        for _ in 0..count {
            statuses.push(self.get(path, headers).await.status().as_u16());
        }
        statuses
    }
}
