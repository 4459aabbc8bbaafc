//! Generated configurations in the real programs. Each refills too slowly for a test to notice.

use std::process::Command;

use tempfile::TempDir;

use crate::support::{Envoy, Penstock, Process, backend, free_port, http, wait_for_port};
use crate::{each, penstock};

const SLOW: &str = "--limit 1 --period 1h";
/// The capacity, and the option that tells callers apart.
const CASES: [(usize, &str); 3] = [(20, ""), (5, "--header X-Api-Key"), (1, "")];

/// The text of the files, for a gateway on `port`.
async fn generate(arguments: &str, port: u16) -> Vec<String> {
    let site = format!(
        "--listen 127.0.0.1:{port} --backend 127.0.0.1:{}",
        backend().await
    );
    let configuration = penstock(&format!("generate {arguments} {site} --format json")).json();
    serde_json::from_value(each(&configuration["files"], "text")).unwrap()
}

async fn status(port: u16, key: &str) -> u16 {
    let request = http()
        .get(format!("http://127.0.0.1:{port}/"))
        .header("x-api-key", key);
    request.send().await.unwrap().status().as_u16()
}

async fn assert_admits(port: u16, (burst, by_header): (usize, &str)) {
    let mut statuses = Vec::new();
    for _ in 0..burst + 3 {
        statuses.push(status(port, "first").await);
    }
    assert_eq!(statuses, [vec![200; burst], vec![429; 3]].concat());
    assert_eq!(
        status(port, "second").await,
        if by_header.is_empty() { 429 } else { 200 }
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy"]
async fn envoy_with_penstock_admits_the_burst() {
    for case @ (burst, by) in CASES {
        let (arguments, port) = (format!("penstock {SLOW} --burst {burst} {by}"), free_port());
        let service = Penstock::serve(&generate(&arguments, port).await[0], &[]);
        let config = &generate(&format!("{arguments} --grpc {}", service.grpc), port).await[1];
        // On a busy machine Envoy would give up after 100 ms, and let the request through.
        let _envoy = Envoy::start(&config.replace("timeout: 0.1s", "timeout: 30s"), port);
        assert_admits(port, case).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy"]
async fn envoy_alone_admits_the_burst() {
    for case @ (burst, by) in CASES {
        let port = free_port();
        let _envoy = Envoy::start(
            &generate(&format!("envoy-local {SLOW} --burst {burst} {by}"), port).await[0],
            port,
        );
        assert_admits(port, case).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy"]
async fn envoy_alone_takes_a_period_below_its_shortest() {
    let port = free_port();
    let _envoy = Envoy::start(
        &generate("envoy-local --limit 3 --period 1500us", port).await[0],
        port,
    );
    assert_eq!(status(port, "first").await, 200);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs NGINX"]
async fn nginx_admits_the_burst() {
    for case @ (burst, by) in CASES {
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        let included = &generate(&format!("nginx {SLOW} --burst {burst} {by}"), port).await[0];
        let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"));
        let config = format!(
            "daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {}\n{included} }}",
            paths.concat()
        );
        std::fs::write(folder.path().join("nginx.conf"), config).unwrap();
        let mut nginx = Process::spawn(
            Command::new("nginx")
                .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
                .arg(folder.path()),
        );
        wait_for_port(&mut nginx, port);
        assert_admits(port, case).await;
    }
}
