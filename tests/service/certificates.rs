//! Certificates that Go accepts and rustls does not. Each stops the start, with its cause.

use std::process::Command;

use tempfile::TempDir;

use crate::support::{Output, Penstock, Pki, Process, Redis, free_port, wait_for_port};

/// A self-signed certificate and its key, with what an error must say about it.
struct Unusual {
    cert: String,
    key: String,
    cause: &'static str,
}

fn unusual(folder: &TempDir) -> [Unusual; 3] {
    let named = ["-addext", "subjectAltName=DNS:localhost"];
    let kinds: [(&str, &[&str], _); 3] = [
        ("P-256", &[], "X.509 version 1"),
        ("P-521", &named, "P-521"),
        (
            "P-256",
            &[named[0], named[1], "-addext", "basicConstraints=CA:TRUE"],
            "CA:TRUE",
        ),
    ];
    kinds.map(|(curve, extensions, cause)| {
        let [cert, key] = ["crt", "key"].map(|ending| {
            folder
                .path()
                .join(format!("{cause}.{ending}"))
                .display()
                .to_string()
        });
        let make = |more: &[&str]| {
            let mut command = Command::new("openssl");
            command.args([
                "req",
                "-x509",
                "-config",
                "/dev/null",
                "-subj",
                "/CN=localhost",
                "-noenc",
            ]);
            command.args([
                "-newkey",
                "ec",
                "-pkeyopt",
                &format!("ec_paramgen_curve:{curve}"),
            ]);
            command
                .args(["-out", &cert, "-keyout", &key])
                .args(extensions)
                .args(more);
            command.output().unwrap().status.success()
        };
        // From version 3.2 on, OpenSSL makes version 1 only when it is asked to.
        assert!((extensions.is_empty() && make(&["-x509v1"])) || make(&[]));
        Unusual { cert, key, cause }
    })
}

#[track_caller]
fn assert_stops(command: &str, settings: &[(&str, &str)], cause: &str) {
    let mut process = Process::spawn(&mut Penstock::command(command, settings));
    assert_eq!(process.wait().code(), Some(1));
    assert!(process.log().contains(cause), "{cause}: {}", process.log());
}

#[test]
#[ignore = "needs OpenSSL"]
fn as_our_own() {
    let folder = TempDir::new().unwrap();
    let [version_1, p521, _] = unusual(&folder);
    for Unusual { cert, key, cause } in [&version_1, &p521] {
        assert_stops(
            "demo",
            &[("GRPC_TLS_CERT_FILE", cert), ("GRPC_TLS_KEY_FILE", key)],
            cause,
        );
    }
    let pki = Pki::new();
    let (cert, key) = pki.issue("penstock");
    let settings = [
        ("GRPC_TLS_CERT_FILE", &*cert),
        ("GRPC_TLS_KEY_FILE", &key),
        ("GRPC_TLS_CLIENT_CA_FILE", &p521.cert),
    ];
    let Output { code, stderr, .. } = (&mut Penstock::command("demo", &settings)).into();
    assert!(
        code == 1 && stderr.contains("client_ca_file: its key is ECDSA on P-521"),
        "{stderr}"
    );
}

#[test]
#[ignore = "needs OpenSSL and Redis"]
fn as_redis_shows_them() {
    for Unusual { cert, key, cause } in unusual(&TempDir::new().unwrap()) {
        let port = free_port();
        let mut redis = Redis::with(&format!(
            "tls-port {port}\ntls-cert-file '{cert}'\ntls-key-file '{key}'\ntls-auth-clients no"
        ));
        wait_for_port(&mut redis.process, port);
        let url = format!("rediss://localhost:{port}");
        assert_stops(
            "demo",
            &[("REDIS", &url), ("REDIS_TLS_CA_FILE", &cert)],
            cause,
        );
        // Any TLS server will do for a control plane, since the handshake is as far as it gets.
        let address = format!("localhost:{port}");
        assert_stops(
            "serve",
            &[
                ("POLICY_XDS_SERVER", &address),
                ("POLICY_XDS_TLS_CA_FILE", &cert),
            ],
            cause,
        );
    }
}
