//! `serve` with policies from a control plane.

use crate::control_plane::{ControlPlane, TYPE_URL, config};
use crate::load::request;
use crate::support::{Penstock, free_port};

#[tokio::test(flavor = "multi_thread")]
async fn it_is_ready_from_the_first_policy_and_each_push_replaces_the_last() {
    let port = free_port();
    let mut command = Penstock::command(
        "serve",
        &[
            ("POLICY_XDS_NODE_METADATA", "zone=a"),
            ("POLICY_XDS_HEADERS", "x-token=t"),
        ],
    );
    let penstock = Penstock::start(
        command.args(["--xds", &format!("127.0.0.1:{port}")]),
        tempfile::tempdir().unwrap(),
    );
    assert_eq!(
        [
            penstock.get("/ready").await.status(),
            penstock.get("/healthcheck").await.status()
        ],
        [503, 200]
    );
    assert_eq!(
        penstock
            .call(request(&[("user", "a")]))
            .await
            .unwrap_err()
            .code(),
        tonic::Code::Unavailable
    );
    penstock
        .process
        .wait_for_log("has sent no valid policy yet");

    let mut plane = ControlPlane::start(port, None);
    let (mut stream, first) = plane.accept().await;
    assert_eq!(
        (
            &*first.type_url,
            stream.headers.get("x-token").unwrap().to_str().unwrap()
        ),
        (TYPE_URL, "t")
    );
    assert_eq!(
        first.node.unwrap().metadata.unwrap().fields["zone"],
        "a".to_owned().into()
    );

    stream
        .push(
            "1",
            &[config("test", "user", 1), config("test", "tenant", 2)],
        )
        .await;
    assert_eq!(penstock.get("/ready").await.status(), 200);
    assert_eq!(
        [
            penstock.passing(3, "user", "a").await,
            penstock.passing(3, "tenant", "a").await
        ],
        [1, 2]
    );
    assert_eq!(
        penstock
            .metric("penstock_policy_rules", &[r#"version="xds:1""#])
            .await,
        2.0
    );
    stream.push("2", &[]).await;
    assert_eq!(penstock.passing(3, "user", "a").await, 3);
}
