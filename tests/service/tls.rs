//! gRPC over TLS, seen through `penstock ask`.

use crate::support::{Penstock, Pki, run, wait_until};
use crate::yearly;

fn answered(penstock: &Penstock, authority: &Pki, identity: Option<&(String, String)>) -> bool {
    let ca = authority.ca();
    let mut arguments = vec![
        "ask",
        "test",
        "user=a",
        "--grpc",
        &penstock.grpc,
        "--ca",
        &ca,
        "--server-name",
        "penstock",
    ];
    arguments.extend(
        identity
            .iter()
            .flat_map(|(cert, key)| ["--cert", cert, "--key", key]),
    );
    run(&arguments).code == 0
}

#[test]
fn clients_need_a_certificate_of_the_given_authority_and_name() {
    let (pki, stranger) = (Pki::new(), Pki::new());
    let (cert, key) = pki.issue("penstock");
    let settings = [
        ("GRPC_TLS_CERT_FILE", &*cert),
        ("GRPC_TLS_KEY_FILE", &key),
        ("GRPC_TLS_CLIENT_CA_FILE", &pki.ca()),
        ("GRPC_TLS_CLIENT_NAME", "envoy"),
    ];
    // The stranger stands for a public authority, which the system trusts.
    let mut command = Penstock::command("demo", &settings);
    let penstock = Penstock::start(
        command.env("SSL_CERT_FILE", stranger.ca()),
        tempfile::tempdir().unwrap(),
    );
    let identities = [
        Some(pki.issue("envoy")),
        Some(pki.issue("other")),
        Some(stranger.issue("envoy")),
        None,
    ];
    assert_eq!(
        identities.map(|identity| answered(&penstock, &pki, identity.as_ref())),
        [true, false, false, false]
    );
}

#[test]
fn certificates_are_replaced_in_place_and_the_last_good_ones_outlive_their_files() {
    let (old, new) = (Pki::new(), Pki::new());
    let ((cert, key), (new_cert, new_key)) = (old.issue("penstock"), new.issue("penstock"));
    let penstock = Penstock::serve(
        &yearly(1_000_000),
        &[("GRPC_TLS_CERT_FILE", &cert), ("GRPC_TLS_KEY_FILE", &key)],
    );
    std::fs::remove_file(&key).unwrap();
    std::fs::rename(new_cert, &cert).unwrap();
    penstock
        .process
        .wait_for_log("keeping the last good TLS certificates");
    assert_eq!(
        [
            answered(&penstock, &old, None),
            answered(&penstock, &new, None)
        ],
        [true, false]
    );
    std::fs::rename(new_key, &key).unwrap();
    wait_until("the new certificate is served", || {
        answered(&penstock, &new, None)
    });
}
