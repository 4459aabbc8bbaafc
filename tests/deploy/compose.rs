//! The Compose file, and its services' commands and files run without containers.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use walkdir::WalkDir;

use super::pod::relocate;
use super::tools::{list, path, replace, succeed, text, write, yaml};
use crate::support::{
    BINARY, Penstock, Process, Redis, eventually, free_port, http, wait_for_port,
};

fn services(token: Option<&str>) -> Value {
    let mut command = Command::new("docker-compose");
    command
        .env_remove("PENSTOCK_ADMIN_TOKEN")
        .envs(token.map(|token| ("PENSTOCK_ADMIN_TOKEN", token)));
    let output = succeed(
        command
            .arg("-f")
            .arg(path("deploy/compose/compose.yaml"))
            .args(["config", "--format=json"]),
    );
    assert_eq!(output.stderr, "");
    output.json()["services"].take()
}

/// A folder with copies of a service's volumes, where its container would have them.
fn mount(service: &Value) -> TempDir {
    let root = TempDir::new().unwrap();
    for volume in list(&service["volumes"]) {
        let source = text(&volume["source"]);
        for file in WalkDir::new(source)
            .into_iter()
            .map(Result::unwrap)
            .filter(|file| file.file_type().is_file())
        {
            let target = file
                .path()
                .to_str()
                .unwrap()
                .replacen(source, text(&volume["target"]), 1);
            write(&inside(&root, &target), std::fs::read(file.path()).unwrap());
        }
    }
    root
}

fn inside(root: &TempDir, path: &str) -> PathBuf {
    root.path().join(&path[1..])
}

fn words(command: &Value, root: &Path) -> Vec<String> {
    list(command)
        .iter()
        .map(|word| relocate(&text(word).replace("$$", "$"), root))
        .collect()
}

/// `moves` are the hosts and ports in `file`, each with the loopback port to use instead. The first is the listener.
fn start_envoy(service: &Value, file: &str, moves: &[(&str, u16, u16)]) -> (Process, TempDir) {
    let root = mount(service);
    let file = inside(&root, file);
    let config = moves.iter().fold(
        std::fs::read_to_string(&file).unwrap(),
        |config, (host, port, free)| {
            replace(
                &config,
                &format!("{host}, port_value: {port}"),
                &format!("127.0.0.1, port_value: {free}"),
            )
        },
    );
    write(&file, config);
    let words = words(&service["entrypoint"], root.path());
    let mut process = Process::spawn(Command::new(&words[0]).args(&words[1..]));
    wait_for_port(&mut process, moves[0].2);
    (process, root)
}

#[test]
#[ignore = "needs docker-compose"]
fn ports_are_on_loopback_and_the_console_needs_a_token() {
    let (without, with) = (services(None), services(Some("s3cret")));
    let ports = without
        .as_object()
        .unwrap()
        .values()
        .flat_map(|service| list(&service["ports"]));
    assert_eq!(
        ports.map(|port| text(&port["host_ip"])).collect::<Vec<_>>(),
        ["127.0.0.1"; 6]
    );
    assert_eq!(
        without["penstock"]["environment"]["PENSTOCK_ADMIN_ADDRESS"],
        ""
    );
    let environment = &with["penstock"]["environment"];
    assert_eq!(
        [
            &environment["PENSTOCK_ADMIN_ADDRESS"],
            &environment["PENSTOCK_ADMIN_TOKEN"]
        ],
        [":6070", "s3cret"]
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs docker-compose, Envoy and Redis"]
async fn the_stack_limits_a_caller_and_charges_the_back_ends_tokens() {
    let (services, redis) = (services(None), Redis::start());
    let (service, root) = (&services["penstock"], mount(&services["penstock"]));
    let mut command = Command::new(BINARY);
    command
        .env_clear()
        .args(&words(&service["command"], root.path())[1..]);
    for (name, value) in service["environment"].as_object().unwrap() {
        command.envs(
            value
                .as_str()
                .map(|value| (name, value.replace("redis:6379", &redis.address()))),
        );
    }
    let penstock = Penstock::start(
        command.args(["--admin=127.0.0.1:0", "--log-format=json"]),
        root,
    );

    let (port, backend, grpc) = (
        free_port(),
        free_port(),
        penstock.grpc.rsplit(':').next().unwrap().parse().unwrap(),
    );
    let _backend = start_envoy(
        &services["backend"],
        "/etc/example/backend.yaml",
        &[("0.0.0.0", 9000, backend)],
    );
    let moves = [
        ("0.0.0.0", 10000, port),
        ("penstock", 8081, grpc),
        ("backend", 9000, backend),
    ];
    let _envoy = start_envoy(&services["envoy"], "/etc/example/hosts.sed", &moves);

    // Polled, since with the real timeout a busy machine lets some requests through.
    for (path, status) in [("/", 200), ("/", 429), ("/chat", 429)] {
        let request = || {
            http()
                .get(format!("http://127.0.0.1:{port}{path}"))
                .header("x-api-key", "key-1")
                .send()
        };
        eventually(&format!("{path} gives {status}"), async || {
            request().await.unwrap().status() == status
        })
        .await;
    }
    eventually("the counters are in Redis", async || {
        !redis.keys().is_empty()
    })
    .await;
}

#[test]
#[ignore = "needs docker-compose, Envoy and promtool"]
fn envoy_and_prometheus_accept_their_files_as_mounted() {
    let services = services(None);
    for service in ["envoy", "backend"] {
        let root = mount(&services[service]);
        let words = words(&services[service]["entrypoint"], root.path());
        let script = if words[0] == "sh" {
            words[2].clone()
        } else {
            words.join(" ")
        };
        succeed(
            Command::new("sh")
                .arg("-c")
                .arg(script + " --mode validate"),
        );
    }
    let root = mount(&services["prometheus"]);
    let config = inside(&root, "/etc/prometheus/prometheus.yml");
    let checked = succeed(
        Command::new("promtool")
            .args(["check", "config"])
            .arg(config),
    )
    .stdout;
    assert!(
        checked.contains(&format!("{} rules found", super::alerts::rules().len())),
        "{checked}"
    );
}

#[test]
#[ignore = "needs docker-compose"]
fn grafana_is_pointed_at_the_dashboard_and_at_prometheus() {
    let grafana = &services(None)["grafana"];
    let root = mount(grafana);
    let read = |path: &str| yaml(&std::fs::read_to_string(inside(&root, path)).unwrap());
    let home = text(&grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]);
    assert_eq!(read(home)["uid"], "penstock");
    let provider = &read("/etc/grafana/provisioning/dashboards/penstock.yaml")["providers"][0];
    assert!(Path::new(home).starts_with(text(&provider["options"]["path"])));
    let source = &read("/etc/grafana/provisioning/datasources/penstock.yaml")["datasources"][0];
    assert_eq!(source["url"], "http://prometheus:9090");
}
