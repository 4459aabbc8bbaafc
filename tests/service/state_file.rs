//! One process without Redis keeps its grants and quotas in a file.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::grants::{POLICY, do_everything_with_secrets, granted};
use crate::support::{Output, Penstock, eventually, http};

fn serve(folder: &TempDir) -> Penstock {
    let file = folder.path().join("state");
    Penstock::serve(
        POLICY,
        &[
            ("STATE_FILE", file.to_str().unwrap()),
            ("SHUTDOWN_DELAY", "1ms"),
        ],
    )
}

#[tokio::test]
async fn a_kill_at_any_moment_loses_no_grant_that_was_acknowledged() {
    let folder = TempDir::new().unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut acknowledged = Vec::new();
    for round in 0..12 {
        let mut penstock = serve(&folder);
        let known = granted(&penstock).concat();
        assert!(
            acknowledged
                .iter()
                .all(|tenant| known.contains(&format!("tenant={tenant}\""))),
            "round {round}"
        );

        let url = format!("http://{}/api/grants", penstock.admin);
        let keep_granting = async {
            for number in 0.. {
                let tenant = format!("{round}-{number}");
                let grant = json!({"entries": [{"key": "tenant", "value": tenant}], "plan": "pro"});
                let Ok(answer) = http().post(&url).json(&grant).send().await else {
                    return;
                };
                assert_eq!(answer.status(), 200);
                acknowledged.push(tenant);
            }
        };
        let kill = async {
            eventually("it has taken one", async || {
                penstock.process.log().contains("was granted")
            })
            .await;
            tokio::time::sleep(Duration::from_micros(rng.u64(..30_000))).await;
            penstock.process.kill();
        };
        tokio::join!(keep_granting, kill);
    }
    assert!(!acknowledged.is_empty());
}

#[tokio::test]
async fn quotas_bans_and_usage_outlive_a_crash_and_a_stop_and_the_file_holds_no_secret() {
    let folder = TempDir::new().unwrap();
    let file = || std::fs::read(folder.path().join("state")).unwrap();
    let mut first = serve(&folder);
    let empty = file();
    assert!(first.passes("login", "x").await);
    eventually("the counter is saved", async || {
        file()[..empty.len()] != empty
    })
    .await;
    first.process.kill();

    let mut second = serve(&folder);
    assert!(!second.passes("login", "x").await);
    do_everything_with_secrets(&second).await;
    second.process.signal(Signal::TERM);
    assert!(second.process.wait().success());

    let third = serve(&folder);
    assert!(
        third
            .order("inspect test login=hunter2")
            .stdout
            .contains("banned for")
    );
    assert!(
        third
            .obey("usage test --limit quota")
            .contains("tenant=open")
    );
    assert_eq!(third.passing(5, "tenant", "open").await, 1);
    assert!(!String::from_utf8_lossy(&file()).contains("hunter2"));
}

#[test]
fn a_file_that_cannot_be_used_stops_the_start_with_its_cause() {
    let folder = TempDir::new().unwrap();
    let running = serve(&folder);
    std::fs::write(
        folder.path().join("cut"),
        &std::fs::read(folder.path().join("state")).unwrap()[..20],
    )
    .unwrap();
    let cases = [
        ("state", "another process is using it"),
        ("cut", "it is damaged"),
        ("no/state", "cannot write in its folder"),
    ];
    for (name, cause) in cases {
        let file = folder.path().join(name);
        let mut command = Penstock::command("serve", &[("STATE_FILE", file.to_str().unwrap())]);
        let output = Output::from(command.arg("--policy").arg(running.policy_file()));
        assert!(
            output.code == 1 && output.stderr.contains(cause),
            "{}",
            output.stderr
        );
    }
}

#[tokio::test]
async fn a_reset_outlives_a_crash_and_a_file_that_was_moved_away_is_written_again() {
    let folder = TempDir::new().unwrap();
    let mut penstock = serve(&folder);
    let allowed = penstock.passing(50, "tenant", "acme").await;
    penstock.process.signal(Signal::TERM);
    penstock.process.wait();

    let mut penstock = serve(&folder);
    penstock.obey("reset test tenant=acme");
    penstock.process.kill();
    let mut penstock = serve(&folder);
    assert_eq!(penstock.passing(50, "tenant", "acme").await, allowed);

    std::fs::remove_file(folder.path().join("state")).unwrap();
    penstock.obey("grant test tenant=acme --plan pro");
    penstock.process.kill();
    assert!(granted(&serve(&folder)).concat().contains("tenant=acme"));
}
