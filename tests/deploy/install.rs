//! The chart in a real API server, and the binary as the chart starts it.

use std::path::Path;

use penstock::limiter::{Descriptor, Request};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::helm::{
    CHART, CONFIG_MAP_BYTES, Objects, everything, policy, policy_of_size, released_chart,
};
use super::pod;
use super::tools::path;
use crate::support::{Redis, eventually, free_port, run};

#[test]
#[ignore = "needs kube-apiserver, etcd and Helm"]
fn the_api_server_accepts_the_chart_under_restricted_pod_security() {
    let cluster = Cluster::start();
    cluster.define("ServiceMonitor");
    cluster.define("PrometheusRule");
    let submit = |release: &str, values: &Value| {
        let mut objects = Objects::render_as(release, values);
        // Only a pod is refused outright; a Deployment gets a warning.
        let mut pod = objects.pod().clone();
        (pod["apiVersion"], pod["kind"], pod["metadata"]["name"]) =
            ("v1".into(), "Pod".into(), "one".into());
        objects.0.push(pod);
        cluster.create(&objects.0, true)
    };
    let over_xds = json!({"settings": {"policy": {"xds": {"server": "control:18000"}}}});
    for (release, values) in [
        ("penstock", json!({})),
        (&"a".repeat(53), everything()),
        ("no", over_xds),
    ] {
        let output = submit(release, &values);
        assert_eq!((output.code, &*output.stderr), (0, ""), "{values}");
    }
    cluster.install(&everything());

    let refused = submit("root", &json!({"podSecurityContext": {"runAsUser": 0}})).stderr;
    assert!(
        refused.contains("would violate PodSecurity") && refused.contains("is forbidden"),
        "{refused}"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kube-apiserver, etcd and Helm"]
async fn a_default_install_decides_and_takes_a_new_policy_without_a_restart() {
    let cluster = Cluster::start();
    let installed = cluster.install(&json!({}));
    let penstock = pod::start(&installed);
    assert_eq!(pod::probes(&installed, &penstock).await, [true; 3]);
    let ask = |cost| {
        run(&[
            "ask",
            "shop",
            "api_key=key-1",
            "--cost",
            cost,
            "--grpc",
            &penstock.grpc,
        ])
        .code
    };
    assert_eq!([ask("5"), ask("5")], [0, 3]);

    for limit in [2, 4] {
        let upgraded = cluster.install(&json!({"policy": policy(limit)}));
        assert_eq!(upgraded.pod(), installed.pod());
        pod::mount(&upgraded, penstock.folder.path());
        eventually("the new limit is in force", async || {
            let answer = penstock
                .call(Request::new("test", [Descriptor::new([("user", "probe")])]))
                .await
                .unwrap();
            answer.statuses[0]
                .current_limit
                .as_ref()
                .is_some_and(|current| current.requests_per_unit == limit)
        })
        .await;
        assert_eq!(
            penstock.passing(6, "user", &format!("user-{limit}")).await,
            limit as usize
        );
    }
    assert_ne!(
        cluster
            .install(&json!({"policy": policy(4), "settings": {"threads": 1}}))
            .pod(),
        installed.pod()
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Helm and Redis"]
async fn replicas_share_a_redis_whose_credentials_come_from_a_secret() {
    let redis = Redis::with("user default off\nuser penstock on >p@ss$(word) ~* +@all");
    let secret = json!({"password": "p@ss$(word)", "dsn": format!("redis://penstock:p%40ss$(word)@{}", redis.address())});
    let ways = [
        json!({"url": redis.url(), "username": "penstock", "passwordSecret": {"name": "redis"}}),
        json!({"urlSecret": {"name": "redis", "key": "dsn"}}),
    ];
    let [first, second] = ways.map(|redis| {
        let values = json!({"replicas": 2, "policy": policy(3), "redis": redis});
        pod::start(&Objects::render(&values).with_secret("redis", secret.clone()))
    });
    assert_eq!(
        [
            first.passing(2, "user", "a").await,
            second.passing(2, "user", "a").await
        ],
        [2, 1]
    );
    assert_eq!([first.degraded().await, second.degraded().await], [0.0; 2]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Helm"]
async fn a_pod_is_ready_without_its_redis_and_answers_while_it_drains() {
    let absent = format!("redis://127.0.0.1:{}", free_port());
    let values =
        json!({"policy": policy(3), "redis": {"url": absent}, "drain": {"delaySeconds": 600}});
    let objects = Objects::render(&values);
    assert_eq!(objects.pod()["spec"]["terminationGracePeriodSeconds"], 615);
    let penstock = pod::start(&objects);
    assert!(penstock.passes("user", "a").await);
    assert_eq!(pod::probes(&objects, &penstock).await, [true; 3]);

    penstock.process.signal(Signal::TERM);
    eventually("only readiness fails", async || {
        pod::probes(&objects, &penstock).await == [true, true, false]
    })
    .await;
    assert_eq!(penstock.passing(4, "user", "a").await, 2);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Helm"]
async fn a_pod_that_starts_without_redis_knows_its_share_and_scaling_restarts_no_pod() {
    let redis = json!({"url": format!("redis://127.0.0.1:{}", free_port())});
    let fixed = Objects::render(&json!({"policy": policy(12), "redis": redis, "replicas": 3}));
    let autoscaling = json!({"enabled": true, "maxReplicas": 6});
    let scaled =
        Objects::render(&json!({"policy": policy(12), "redis": redis, "autoscaling": autoscaling}));
    assert_eq!(fixed.pod(), scaled.pod());
    for (objects, share) in [(fixed, 4), (scaled, 2)] {
        assert_eq!(pod::start(&objects).passing(12, "user", "a").await, share);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Helm"]
async fn a_pod_is_not_ready_until_its_xds_server_sends_a_policy() {
    let absent = format!("127.0.0.1:{}", free_port());
    let objects = Objects::render(&json!({"settings": {"policy": {"xds": {"server": absent}}}}));
    assert_eq!(
        pod::probes(&objects, &pod::start(&objects)).await,
        [true, true, false]
    );
}

#[test]
#[ignore = "needs Helm"]
fn an_exposed_admin_port_asks_for_the_secrets_token() {
    let values = json!({"admin": {"expose": true, "tokenSecret": {"name": "admin"}, "readTokenSecret": {"name": "admin", "key": "reader"}}});
    let penstock = pod::start(
        &Objects::render(&values)
            .with_secret("admin", json!({"token": "s3cret", "reader": "reads"})),
    );
    let inspect = |token| {
        run(&[
            "inspect",
            "shop",
            "api_key=a",
            "--admin",
            &penstock.admin,
            "--token",
            token,
        ])
    };
    assert_eq!(inspect("s3cret").code, 0);
    assert!(
        inspect("wrong")
            .stderr
            .contains("token is missing or wrong")
    );
    assert_eq!(inspect("reads").stderr, inspect("s3cret").stderr);
}

#[test]
#[ignore = "needs kube-apiserver, etcd and Helm"]
fn the_charts_limit_on_a_policy_is_the_api_servers() {
    let cluster = Cluster::start();
    let largest = policy_of_size(CONFIG_MAP_BYTES);
    let output = cluster.try_install(&json!({"policy": largest}));
    assert_eq!((output.code, &*output.stderr), (0, ""));
    assert!(
        output.stdout.contains("policy.files hold 1048576 bytes"),
        "{}",
        output.stdout
    );
    assert!(cluster.stored().get("ConfigMap", "penstock-policy")["data"] == largest["files"]);

    let one_byte_more = json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "mine"},
        "data": policy_of_size(CONFIG_MAP_BYTES + 1)["files"],
    });
    let refused = cluster.create(&[one_byte_more], true).stderr;
    assert!(refused.contains("Too long"), "{refused}");
}

/// The manual and the chart's notes give this size, so the test fails if the chart outgrows it.
#[test]
#[ignore = "needs kube-apiserver, etcd and Helm"]
fn helms_secret_holds_400_kb_of_random_text_and_overfilling_it_changes_nothing() {
    let random_policy = |bytes| {
        let mut random = fastrand::Rng::with_seed(1);
        let text: String = (0..bytes).map(|_| random.char(' '..='~')).collect();
        json!({"policy": {"files": {"random.yaml": text}}})
    };
    let cluster = Cluster::start();
    let installed = cluster.install(&random_policy(400_000));

    let refused = cluster.try_install(&random_policy(600_000)).stderr;
    assert!(
        refused.contains("sh.helm.release") && refused.contains("Too long"),
        "{refused}"
    );
    assert!(cluster.stored() == installed);
}

#[test]
#[ignore = "needs kube-apiserver, etcd and Helm"]
fn an_upgrade_that_forgets_the_policy_is_refused_even_without_redis() {
    let cluster = Cluster::start();
    // Given no values at all, Helm would reuse those of the last upgrade.
    let without_policy = json!({"image": {"tag": "next"}});
    let own_policies = [
        json!({"policy": policy(3)}),
        json!({"policy": {"files": {"example.yaml": "domain: mine"}}}),
        json!({"policy": {"existingConfigMap": "mine"}}),
        json!({"settings": {"policy": {"xds": {"server": "control:18000"}}}}),
    ];
    for values in own_policies {
        let installed = cluster.install(&values);
        let refused = cluster.try_install(&without_policy).stderr;
        assert!(
            refused.contains("would replace the release's policy"),
            "{values}: {refused}"
        );
        assert_eq!(cluster.stored(), installed);
    }

    // Once the example is in force, there is no policy to lose.
    for values in [json!({"policy": {"useExample": true}}), without_policy] {
        let upgraded = cluster.install(&values);
        assert!(upgraded.get("ConfigMap", "penstock-policy")["data"]["example.yaml"].is_string());
    }
}

#[test]
#[ignore = "needs kube-apiserver, etcd, Helm and the repository's history"]
fn the_last_release_upgrades_to_this_chart() {
    let cluster = Cluster::start();
    cluster.define("ServiceMonitor");
    cluster.define("PrometheusRule");
    let released = released_chart();
    let upgrade = |chart: &Path, flags: &[&str], values: &Value| {
        let output = cluster.upgrade(chart, flags, values);
        assert_eq!((output.code, &*output.stderr), (0, ""), "{values}");
        cluster.stored()
    };

    let trial = json!({"image": {"tag": "trial"}});
    let before = upgrade(released.path(), &[], &trial);
    assert_eq!(
        cluster.install(&trial).get("ConfigMap", "penstock-policy")["data"],
        before.get("ConfigMap", "penstock-policy")["data"]
    );

    // With this flag the chart sees the old chart's defaults, which lack every newer value.
    let production = json!({"replicas": 3, "redis": {"url": "redis://cache"}, "policy": policy(3)});
    upgrade(released.path(), &[], &production);
    let reused = upgrade(&path(CHART), &["--reuse-values"], &json!({}));
    assert_eq!(
        reused.get("ConfigMap", "penstock-policy")["data"],
        policy(3)["files"]
    );
    assert_eq!(reused.pod()["spec"]["automountServiceAccountToken"], false);

    upgrade(released.path(), &[], &production);
    let extended = cluster.install(&everything());
    assert_eq!(
        extended.pod()["metadata"]["labels"]["example.com/cost-center"],
        "42"
    );
    assert_eq!(extended.pod()["spec"]["serviceAccountName"], "penstock");

    // New pods could not start if they still named the account that this deletes.
    let reduced = cluster.install(&production);
    assert_eq!(reduced.all("ServiceAccount").count(), 0);
    assert_eq!(reduced.pod()["spec"]["serviceAccountName"], "default");
}
