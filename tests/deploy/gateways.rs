//! The examples for Istio and Envoy Gateway, as far as they can be run without those.

use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use super::helm::{Objects, policy};
use super::pod;
use super::tools::{list, named, read, text, write, yaml};
use crate::support::{BINARY, Envoy, Penstock, eventually, free_port};

/// Applies the patches to a small gateway, as Istio would.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy and Helm"]
async fn istios_patches_make_envoy_limit_by_the_default_install() {
    let objects = Objects::render(&json!({}));
    let (penstock, port) = (pod::start(&objects), free_port());
    let service = objects.get("Service", "penstock");
    let host = format!(
        "penstock.{}.svc.cluster.local",
        text(&service["metadata"]["namespace"])
    );
    let cluster = format!(
        "outbound|{}||{host}",
        named(&service["spec"]["ports"], &"grpc".into())["port"]
    );

    let example = yaml(&read("deploy/istio/rate-limit.yaml"));
    let [filter, actions] =
        [0, 1].map(|index| example["spec"]["configPatches"][index]["patch"]["value"].clone());
    let mut gateway = yaml(&read("deploy/compose/backend.yaml"));
    let address =
        |port: &str| json!({"socket_address": {"address": "127.0.0.1", "port_value": port}});
    let listener = &mut gateway["static_resources"]["listeners"][0];
    listener["address"] = address(&port.to_string());
    let manager = &mut listener["filter_chains"][0]["filters"][0]["typed_config"];
    manager["use_remote_address"] = true.into();
    manager["http_filters"]
        .as_array_mut()
        .unwrap()
        .insert(0, filter);
    let virtual_host = &mut manager["route_config"]["virtual_hosts"][0];
    virtual_host["rate_limits"] = actions["rate_limits"].clone();
    // Envoy limits only routes that lead somewhere. Where does not matter.
    virtual_host["routes"] = json!([{"match": {"prefix": "/"}, "route": {"cluster": cluster}}]);
    let endpoint =
        json!({"endpoint": {"address": address(penstock.grpc.rsplit(':').next().unwrap())}});
    gateway["static_resources"]["clusters"] = json!([{
        "name": cluster, "http2_protocol_options": {},
        "load_assignment": {"cluster_name": cluster, "endpoints": [{"lb_endpoints": [endpoint]}]},
    }]);

    let envoy = Envoy::start(&gateway.to_string(), port);
    eventually("the key is refused", async || {
        envoy.statuses(1, "/", &[("x-api-key", b"key-1")]).await == [429]
    })
    .await;
    for (rule, outcome) in [("per-address", "allowed"), ("per-key", "denied")] {
        let labels = [
            &*format!("rule=\"{rule}\""),
            &format!("outcome=\"{outcome}\""),
        ];
        assert!(
            penstock.metric("penstock_decisions_total", &labels).await > 0.0,
            "{labels:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the whole repository"]
async fn envoy_gateways_variables_keep_limits_in_force_while_redis_is_down() {
    let folder = TempDir::new().unwrap();
    write(
        &folder.path().join("config/test.yaml"),
        text(&policy(3)["files"]["test.yaml"]),
    );
    let program = folder.path().join("ratelimit");
    std::os::unix::fs::symlink(BINARY, &program).unwrap();
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("RUNTIME_ROOT", folder.path())
        .env("REDIS_URL", format!("127.0.0.1:{}", free_port()));
    command.envs([
        ("REDIS_SOCKET_TYPE", "tcp"),
        ("USE_STATSD", "false"),
        ("LOG_LEVEL", "info"),
        ("LOG_FORMAT", "json"),
    ]);
    for listener in ["", "GRPC_", "DEBUG_"] {
        command
            .env(format!("{listener}HOST"), "127.0.0.1")
            .env(format!("{listener}PORT"), "0");
    }
    let values = yaml(&read("deploy/envoy-gateway/values.yaml"));
    let deployment =
        &values["config"]["envoyGateway"]["provider"]["kubernetes"]["rateLimitDeployment"];
    for variable in list(&deployment["container"]["env"]) {
        command.env(text(&variable["name"]), text(&variable["value"]));
    }
    let penstock = Penstock::start(&mut command, folder);
    assert_eq!(penstock.passing(5, "user", "a").await, 3);
    assert!(!penstock.process.log().contains("is not a setting"));
}
