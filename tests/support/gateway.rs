//! A real proxy, with the configuration that `penstock connect` writes.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpSocket;

use super::{Output, Penstock, Process, free_port, wait_for_port, wait_until, yaml};

pub struct Gateway {
    pub port: u16,
    pub process: Process,
    pub folder: TempDir,
}

impl Gateway {
    /// `settings` are those that the service was given, and `flags` go to `connect`.
    pub fn start(
        proxy: &str,
        service: &Penstock,
        backend: u16,
        settings: &[(&str, &str)],
        flags: &str,
    ) -> Self {
        Self::edited(proxy, service, backend, settings, flags, |text| text)
    }

    /// The same, after `edit` has changed the first file.
    pub fn edited(
        proxy: &str,
        service: &Penstock,
        backend: u16,
        settings: &[(&str, &str)],
        flags: &str,
        edit: impl FnOnce(String) -> String,
    ) -> Self {
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        let connect = |proxy: &str| {
            let asks = if ["envoy", "istio"].contains(&proxy) {
                &service.grpc
            } else {
                &service.http
            };
            let addresses = format!(
                "--listen 127.0.0.1:{port} --backend 127.0.0.1:{backend} --penstock {asks}"
            );
            let mut command = Penstock::command("connect", settings);
            command
                .args([proxy, "--policy"])
                .arg(service.policy_file())
                .arg("--output")
                .arg(folder.path());
            let output = Output::from(
                command
                    .args(addresses.split(' '))
                    .args(flags.split_whitespace()),
            );
            assert_eq!(output.code, 0, "{}", output.stderr);
        };
        connect(proxy);
        if proxy == "istio" {
            connect("envoy");
            apply_istios_patches(folder.path());
        }

        let (line, file) = match proxy {
            "envoy" | "istio" => (
                "envoy --disable-hot-restart --concurrency 1 --file-flush-interval-msec 50 -c",
                "envoy.yaml",
            ),
            "nginx" => ("nginx -p . -e stderr -c", "nginx.conf"),
            "caddy" => ("caddy run --config", "Caddyfile"),
            "traefik" => ("traefik --configFile", "traefik.yaml"),
            _ => ("haproxy -f", "haproxy.cfg"),
        };
        let text = std::fs::read_to_string(folder.path().join(file)).unwrap();
        // On a busy machine Envoy would give up after 100 ms. NGINX's workers would outlive a kill.
        let text = text
            .replace("0.1s", "30s")
            .replace("daemon off;", "daemon off; master_process off;");
        std::fs::write(folder.path().join(file), edit(text)).unwrap();
        let mut words = line.split(' ');
        let mut command = Command::new(words.next().unwrap());
        command.args(words).arg(file).current_dir(folder.path());
        command.envs(["XDG_CONFIG_HOME", "XDG_DATA_HOME"].map(|name| (name, folder.path())));
        let mut process = Process::spawn(&mut command);
        wait_for_port(&mut process, port);
        match proxy {
            "envoy" | "istio" => process.wait_for_log("starting workers"),
            // It listens before it has its routes, and only a request shows that it has them.
            "traefik" => wait_until("Traefik has its routes", || has_routes(port)),
            _ => {}
        }
        Self {
            port,
            process,
            folder,
        }
    }

    pub async fn send(&self, from: u8, line: &str, headers: &[u8]) -> Answer {
        exchange(from, self.port, line, headers).await
    }
}

fn has_routes(port: u16) -> bool {
    let mut socket = std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
    socket.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();
    !answer.contains(" 404 ")
}

/// Makes `envoy.yaml` a gateway that knows of Penstock only what the EnvoyFilter tells it.
fn apply_istios_patches(folder: &Path) {
    let read = |name| yaml(&std::fs::read_to_string(folder.join(name)).unwrap());
    let (mut gateway, filter) = (read("envoy.yaml"), read("envoy-filter.yaml"));
    let resources = &mut gateway["static_resources"];
    let port = &resources["clusters"][1]["load_assignment"]["endpoints"][0]["lb_endpoints"][0]["endpoint"]
        ["address"]["socket_address"]["port_value"];
    resources["clusters"][1]["name"] = format!("outbound|{port}||127.0.0.1").into();
    resources["clusters"][1]["health_checks"].take();

    let manager = &mut resources["listeners"][0]["filter_chains"][0]["filters"][0]["typed_config"];
    let router = manager["http_filters"]
        .as_array_mut()
        .unwrap()
        .pop()
        .unwrap();
    let mut filters = Vec::new();
    let virtual_host = manager["route_config"]["virtual_hosts"][0]
        .as_object_mut()
        .unwrap();
    virtual_host.retain(|field, _| ["name", "domains", "routes"].contains(&field.as_str()));
    for patch in filter["spec"]["configPatches"].as_array().unwrap() {
        let value = patch["patch"]["value"].clone();
        match (patch["applyTo"].as_str().unwrap(), value) {
            ("HTTP_FILTER", value) => filters.push(value),
            ("VIRTUAL_HOST", Value::Object(fields)) => virtual_host.extend(fields),
            other => panic!("{other:?}"),
        }
    }
    filters.push(router);
    manager["http_filters"] = filters.into();
    std::fs::write(folder.join("envoy.yaml"), gateway.to_string()).unwrap();
}

#[derive(Debug)]
pub struct Answer {
    /// It is 0 if the connection was closed instead.
    pub status: u16,
    lines: Vec<String>,
}

impl Answer {
    /// The values of a header, with commas between.
    pub fn header(&self, name: &str) -> String {
        let pairs = self.lines.iter().filter_map(|line| line.split_once(':'));
        let values = pairs.filter(|(written, _)| written.eq_ignore_ascii_case(name));
        values
            .map(|(_, value)| value.trim())
            .collect::<Vec<_>>()
            .join(",")
    }
}

/// Sends a request from 127.0.0.`from`, byte for byte. `line` is its method and target. `headers` have
/// line feeds between them, and get a `Host` if they have none.
pub async fn exchange(from: u8, port: u16, line: &str, headers: &[u8]) -> Answer {
    let mut request = format!("{line} HTTP/1.1\r\n").into_bytes();
    let lines = || {
        headers
            .split(|byte| *byte == b'\n')
            .filter(|line| !line.is_empty())
    };
    let usual_host =
        (!lines().any(|line| line.starts_with(b"host:"))).then_some(&b"host: shop.test"[..]);
    for header in usual_host.into_iter().chain(lines()).chain([&b""[..]]) {
        request.extend([header, b"\r\n"].concat());
    }

    let socket = TcpSocket::new_v4().unwrap();
    socket
        .bind(SocketAddr::from(([127, 0, 0, from], 0)))
        .unwrap();
    let mut stream = socket.connect(([127, 0, 0, 1], port).into()).await.unwrap();
    // A proxy may refuse a large request before it has all of it.
    let _ = stream.write_all(&request).await;
    let mut reader = BufReader::new(stream).split(b'\n');
    let mut lines = Vec::new();
    while let Ok(Some(line)) = reader.next_segment().await
        && line != b"\r"
    {
        lines.push(String::from_utf8_lossy(&line).into_owned());
    }
    let status = lines
        .first()
        .and_then(|line| line.split(' ').nth(1)?.parse().ok());
    Answer {
        status: status.unwrap_or(0),
        lines,
    }
}
