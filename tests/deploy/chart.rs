//! What the chart renders, and what it refuses.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use penstock::service::Settings;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::helm::{
    CHART, CONFIG_MAP_BYTES, Objects, assert_refused, everything, helm, policy, policy_of_size,
    refusal,
};
use super::tools::{list, named, path, read, text, write, yaml};

fn selects(selector: &Value, object: &Value) -> bool {
    selector
        .as_object()
        .unwrap()
        .iter()
        .all(|(label, value)| object["metadata"]["labels"][label] == *value)
}

#[test]
#[ignore = "needs Helm"]
fn lint_passes() {
    for values in [json!({}), everything()] {
        let output = helm(&["lint", "--strict"], &values);
        assert_eq!((output.code, &*output.stderr), (0, ""), "{}", output.stdout);
    }
}

#[test]
#[ignore = "needs Helm"]
fn a_pod_that_needs_redis_to_be_ready_is_not_restarted_for_want_of_it() {
    let objects = Objects::render(&json!({"settings": {"health": {"needs_redis": true}}}));
    let container = &objects.pod()["spec"]["containers"][0];
    for probe in ["startupProbe", "livenessProbe"] {
        assert_eq!(container[probe]["tcpSocket"], json!({"port": "http"}));
        assert!(container[probe]["httpGet"].is_null());
    }
    assert_eq!(container["readinessProbe"]["httpGet"]["path"], "/ready");
}

#[test]
#[ignore = "needs Helm"]
fn bad_values_are_refused_with_their_cause() {
    let cases = [
        (
            "replicas: 3",
            "3 replicas without Redis would each count alone",
        ),
        (
            "autoscaling: {enabled: true}",
            "10 replicas without Redis would each count alone",
        ),
        ("replica: 3", "'replica' not allowed"),
        ("replicas: -1", "/replicas"),
        ("redis: {url: 'cache:6379'}", "/redis/url"),
        (
            "redis: {url: 'redis://:secret@cache'}",
            "must hold no credentials",
        ),
        (
            "redis: {url: 'redis://cache', urlSecret: {name: redis}}",
            "not both",
        ),
        (
            "redis: {passwordSecret: {name: redis}}",
            "credentials but no Redis",
        ),
        ("policy: {files: {shop.txt: 'domain: a'}}", "shop.txt"),
        ("policy: {files: {shop.yaml: {domain: a}}}", "want string"),
        (
            "policy: {files: {shop.yaml: 'domain: a'}, existingConfigMap: mine}",
            "only one of policy.files",
        ),
        ("admin: {expose: true}", "needs admin.tokenSecret.name"),
        (
            "networkPolicy: {enabled: true}",
            "would shut every caller out",
        ),
        (
            "alerts: {enabled: true, disabled: [PenstockDwon]}",
            "there is no alert \"PenstockDwon\"",
        ),
        (
            "settings: {redis: {login: {password: secret}}}",
            "use redis.passwordSecret",
        ),
        (
            "settings: {grpc: {address: ':9000'}}",
            "settings.grpc.address cannot be set",
        ),
        (
            "settings: {shutdown: {delay: 1m}}",
            "use drain.delaySeconds",
        ),
        ("fullnameOverride: 1st", "cannot name a Service"),
        (
            "{redis: {url: 'redis://a'}, autoscaling: {enabled: true, minReplicas: 11}}",
            "minReplicas is above",
        ),
        (
            "{redis: {url: 'redis://a'}, autoscaling: {enabled: true}, resources: {requests: {cpu: 0}}}",
            "requests.cpu",
        ),
    ];
    assert_refused(&cases);
}

#[test]
#[ignore = "needs Helm"]
fn a_policy_reaches_its_config_map_byte_for_byte() {
    let awkward = "  # {{ .Release.Name }} <no value> $(HOME) \"é\" \\d\r\n---\n\trequests_per_unit: 30000000000 \n\n";
    let files = json!({"a.yaml": awkward, "b.json": "{}"});
    let objects = Objects::render(&json!({"policy": {"files": files}}));
    assert_eq!(objects.get("ConfigMap", "penstock-policy")["data"], files);
}

#[test]
#[ignore = "needs Helm"]
fn every_selector_finds_this_releases_pods_and_no_others() {
    let [ours, theirs] =
        ["penstock", "other"].map(|release| Objects::render_as(release, &everything()));
    let spec = |kind, name| &ours.get(kind, name)["spec"];
    let selectors = [
        &spec("Service", "penstock")["selector"],
        &spec("Service", "penstock-headless")["selector"],
        &spec("PodDisruptionBudget", "penstock")["selector"]["matchLabels"],
        &spec("NetworkPolicy", "penstock")["podSelector"]["matchLabels"],
        &ours.pod()["spec"]["topologySpreadConstraints"][0]["labelSelector"]["matchLabels"],
    ];
    for selector in selectors {
        assert!(
            selects(selector, ours.pod()) && !selects(selector, theirs.pod()),
            "{selector}"
        );
    }
    for port in ours
        .all("Service")
        .flat_map(|service| list(&service["spec"]["ports"]))
    {
        let target = named(
            &ours.pod()["spec"]["containers"][0]["ports"],
            &port["targetPort"],
        );
        assert_eq!(target["containerPort"], port["port"]);
    }
    assert_eq!(spec("Service", "penstock-headless")["clusterIP"], "None");
    assert_eq!(
        spec("HorizontalPodAutoscaler", "penstock")["scaleTargetRef"]["name"],
        "penstock"
    );
    assert!(
        spec("Deployment", "penstock")["replicas"].is_null(),
        "an upgrade would undo the autoscaler's work"
    );
}

#[test]
#[ignore = "needs Helm"]
fn only_the_ports_that_were_asked_for_are_open() {
    let (values, objects) = (everything(), Objects::render(&everything()));
    let rule = |port, peers| json!({"ports": [{"port": port, "protocol": "TCP"}], "from": values["networkPolicy"][peers]});
    let expected = [rule("grpc", "grpcFrom"), rule("http", "httpFrom")];
    assert_eq!(
        list(&objects.get("NetworkPolicy", "penstock")["spec"]["ingress"]),
        expected
    );

    let by_default = Objects::render(&json!({}));
    assert!(
        list(&by_default.pod()["spec"]["containers"][0]["args"])
            .contains(&"--admin=127.0.0.1:6070".into())
    );
}

#[test]
#[ignore = "needs Helm"]
fn a_release_is_scraped_once_and_alerts_on_its_own_job() {
    let objects = Objects::render_as("edge", &everything());
    let monitor = &objects.get("ServiceMonitor", "edge-penstock")["spec"];
    let scraped = objects
        .all("Service")
        .filter(|service| selects(&monitor["selector"]["matchLabels"], service));
    assert_eq!(
        scraped
            .map(|service| text(&service["metadata"]["name"]))
            .collect::<Vec<_>>(),
        ["edge-penstock"]
    );

    let expected = super::alerts::rules()
        .into_iter()
        .filter(|rule| rule["alert"] != "PenstockMostlyDenying");
    let expected = expected.map(|mut rule| {
        let ours = r#"job="edge-penstock", namespace="penstock""#;
        rule["expr"] = text(&rule["expr"])
            .replace(r#"job="penstock""#, ours)
            .into();
        let url = text(&rule["annotations"]["runbook"])
            .replace("docs/runbook.md", "https://wiki.example.com/runbook");
        rule["annotations"]["runbook_url"] = url.into();
        rule
    });
    let rules = &objects.get("PrometheusRule", "edge-penstock")["spec"]["groups"][0]["rules"];
    assert_eq!(list(rules), expected.collect::<Vec<_>>());

    let dashboard = &objects.get("ConfigMap", "edge-penstock-dashboard")["data"]["penstock.json"];
    assert_eq!(
        text(dashboard).trim(),
        read(&format!("{CHART}/files/dashboard.json")).trim()
    );
}

/// What the binary makes of a settings file.
fn load(contents: &str) -> anyhow::Result<Value> {
    let file = NamedTempFile::new().unwrap();
    write(file.path(), contents);
    let (settings, _) = Settings::default().load(Some(file.path()), &BTreeMap::new())?;
    Ok(serde_json::to_value(settings).unwrap())
}

/// The setting that a group stands for when it is given alone. The binary's table of these is
/// private, so this gives the group a value and looks where it lands.
fn main_setting(group: &str) -> Option<String> {
    let value = "127.0.0.1:1";
    let loaded = match load(&json!({group: value}).to_string()) {
        Err(error) if format!("{error:#}").contains("is a group of settings") => return None,
        loaded => loaded.unwrap(),
    };
    Settings::keys().into_keys().find(|name| {
        let pointer = format!("/{}", name.replace('.', "/"));
        loaded.pointer(&pointer).is_some_and(|found| found == value)
    })
}

/// What `files/known-settings.yaml` should hold.
fn known_settings() -> String {
    let keys = Settings::keys();
    let mut lines = vec![
        "# Made from `Settings::keys()` by a test in tests/deploy/chart.rs, \
         which says how to renew it."
            .to_owned(),
        "\n# A mapping takes any key.\nsettings:".to_owned(),
    ];
    let mut groups = BTreeSet::new();
    for (name, default) in &keys {
        let kind = if default.is_object() {
            "mapping"
        } else {
            "value"
        };
        lines.push(format!("  {name}: {kind}"));
        groups.extend(name.match_indices('.').map(|(dot, _)| &name[..dot]));
    }
    lines.push(
        "\n# A group that names a setting may be given alone, as a shorthand for it.\ngroups:"
            .to_owned(),
    );
    for group in groups {
        let main = main_setting(group).unwrap_or_default();
        lines.push(format!("  {group}: {main:?}"));
    }
    lines.join("\n") + "\n"
}

#[test]
#[ignore = "needs the whole repository"]
fn the_chart_knows_the_binarys_settings() {
    let file = format!("{CHART}/files/known-settings.yaml");
    let expected = known_settings();
    let renewed = Path::new(env!("CARGO_TARGET_TMPDIR")).join("known-settings.yaml");
    write(&renewed, &expected);
    assert!(
        read(&file) == expected,
        "the chart's list of settings differs from the binary's; \
         renew it with:\n\n    cp {renewed:?} {:?}\n",
        path(&file)
    );
}

#[test]
#[ignore = "needs Helm"]
fn a_setting_that_the_binary_refuses_by_its_key_is_refused_by_name() {
    let cases = [
        (
            "thread: 2",
            "settings.thread is not a setting; the keys of settings are admin, ",
        ),
        (
            "log: {levl: debug}",
            "settings.log.levl is not a setting; the keys of settings.log are format, level, ",
        ),
        ("log.levl: debug", "settings.log.levl is not a setting"),
        ("log: {levl: null}", "settings.log.levl is not a setting"),
        ("log: {Level: debug}", "settings.log.Level is not a setting"),
        ("tracng: {}", "settings.tracng is not a setting"),
        (
            "redis: {login.user: a}",
            "the keys of settings.redis.login are auth_file, password, password_file, username",
        ),
        (
            "metrics: {statsd.tags.zone: a}",
            "settings.metrics.statsd.tags.zone is not a setting",
        ),
        ("tracing: true", "settings.tracing is a group of settings"),
        (
            "log: {level: {of: debug}}",
            "settings.log.level takes a value",
        ),
        (
            "metrics: {statsd: {tags: a}}",
            "settings.metrics.statsd.tags takes a mapping",
        ),
    ];
    for (settings, cause) in cases {
        assert!(load(settings).is_err(), "the binary accepts {settings}");
        let message = refusal(&json!({"settings": yaml(settings)}));
        assert!(message.contains(cause), "{settings}: {message}");
    }
}

#[test]
#[ignore = "needs Helm"]
fn settings_mean_through_the_chart_what_they_mean_to_the_binary() {
    let cases = [
        "{log.level: debug, metrics: {statsd.interval: 3s, near_limit_ratio: 0.5}}",
        "metrics: {statsd: {tags: {any: a, example.com/zone: b}}}",
        "{metrics.statsd.tags.zone: a, metrics: {statsd: {tags: {team: b}}}}",
        "{log: {level: null}, redis: {tls: null, url: null}, tracing.enabled: null, grpc: null}",
        "{calendar: false, max_held: 0, redis: {key_prefix: ''}}",
        "memory: {max_counters: 30000000000}",
        "{per_second_redis: 'redis://user@cache:6379'}",
    ];
    let by_default = Objects::render(&json!({}));
    for settings in cases {
        let mut expected = yaml(by_default.settings());
        // Helm lays the user's values over the chart's in the same way.
        merge(&mut expected, yaml(settings));
        let rendered = Objects::render(
            &json!({"policy": policy(1), "settings": yaml(settings), "extraEnv": [{"name": "PENSTOCK_REDIS", "value": "redis://main"}]}),
        );
        assert_eq!(
            load(rendered.settings()).unwrap(),
            load(&expected.to_string()).unwrap(),
            "{settings}"
        );
    }
}

fn merge(base: &mut Value, over: Value) {
    match over {
        Value::Object(group) if base.is_object() => {
            for (key, value) in group {
                merge(&mut base[key], value);
            }
        }
        value => *base = value,
    }
}

#[test]
#[ignore = "needs Helm"]
fn a_dotted_key_does_all_that_a_nested_one_does() {
    let render = |settings| {
        let values = json!({"redis": {"url": "redis://cache"}, "settings": yaml(settings)});
        Objects::render(&values)
    };
    // The null must not erase the URL that the chart adds.
    let dotted = "{log.format: text, grpc.tls.cert_file: /a, \
                  policy.xds.server: 'control:1', redis.url: null}";
    let nested =
        "{log: {format: text}, grpc: {tls: {cert_file: /a}}, policy: {xds: {server: 'control:1'}}}";
    assert_eq!(render(dotted), render(nested));
}

#[test]
#[ignore = "needs Helm"]
fn no_spelling_gets_a_setting_past_its_refusal() {
    assert_refused(&[
        (
            "settings: {redis.login.password: a}",
            "use redis.passwordSecret",
        ),
        (
            "settings: {redis: {login.password: a}}",
            "use redis.passwordSecret",
        ),
        (
            "settings: {redis.login: {password: a}}",
            "use redis.passwordSecret",
        ),
        ("settings: {shutdown.delay: 1m}", "use drain.delaySeconds"),
        ("settings: {replicas: 0}", "settings.replicas cannot be set"),
        (
            "settings: {redis: 'redis://cache'}",
            "settings.redis.url cannot be set",
        ),
        (
            "settings: {policy: /policy}",
            "settings.policy.path cannot be set",
        ),
        (
            "settings: {grpc: ':9000'}",
            "settings.grpc.address cannot be set",
        ),
        (
            "settings: {http: ':9000'}",
            "settings.http.address cannot be set",
        ),
        ("settings: {admin: ':9000'}", "use admin.expose"),
        (
            "settings: {per_second_redis: 'redis://:a@cache'}",
            "must hold no password",
        ),
        (
            "settings: {per_second_redis.url: 'redis://me:a/b@cache'}",
            "must hold no password",
        ),
        (
            "{settings: {policy.xds.server: 'a:1'}, policy: {existingConfigMap: mine}}",
            "only one of policy.files",
        ),
    ]);
}

#[test]
#[ignore = "needs Helm"]
fn a_policy_too_large_for_a_config_map_is_refused_with_its_size() {
    let message = refusal(&json!({"policy": policy_of_size(CONFIG_MAP_BYTES + 1)}));
    let expected =
        "policy.files hold 1048577 bytes, and a ConfigMap holds at most 1048576; shorten";
    assert!(message.contains(expected), "{message}");
}

#[test]
#[ignore = "needs Helm"]
fn with_redis_the_example_policy_must_be_asked_for() {
    let cause = "there is a Redis but no policy";
    assert_refused(&[
        ("redis: {url: 'redis://cache'}", cause),
        ("redis: {urlSecret: {name: redis}}", cause),
        (
            "extraEnv: [{name: PENSTOCK_REDIS, value: 'redis://cache'}]",
            cause,
        ),
        (
            "settings: {per_second_redis: 'redis://cache'}",
            "set redis.url or redis.urlSecret.name too",
        ),
        (
            "policy: {useExample: true, files: {a.yaml: 'domain: a'}}",
            "only one of policy.files",
        ),
    ]);
    let asked = Objects::render(&yaml(
        "{redis: {url: 'redis://cache'}, policy: {useExample: true}}",
    ));
    assert_eq!(
        asked.get("ConfigMap", "penstock-policy")["data"],
        json!({"example.yaml": read(&format!("{CHART}/files/example-policy.yaml"))})
    );
}

#[test]
#[ignore = "needs Helm"]
fn the_pods_run_as_the_account_that_is_created_or_named() {
    let cases = [
        ("{}", "default", false),
        ("name: mine", "mine", false),
        ("create: true", "penstock", true),
        ("{create: true, name: mine}", "mine", true),
    ];
    for (account, name, is_created) in cases {
        let objects = Objects::render(&json!({"serviceAccount": yaml(account)}));
        let pod = &objects.pod()["spec"];
        assert_eq!(pod["serviceAccountName"], name);
        assert_eq!(pod["automountServiceAccountToken"], false);
        let created: Vec<_> = objects
            .all("ServiceAccount")
            .map(|account| text(&account["metadata"]["name"]))
            .collect();
        assert_eq!(created, Vec::from_iter(is_created.then_some(name)));
    }

    let mut values = everything();
    values["serviceAccount"]["automountServiceAccountToken"] = true.into();
    let objects = Objects::render(&values);
    assert_eq!(objects.pod()["spec"]["automountServiceAccountToken"], true);
    assert_eq!(
        objects.get("ServiceAccount", "penstock")["metadata"]["annotations"],
        values["serviceAccount"]["annotations"]
    );
}

#[test]
#[ignore = "needs Helm"]
fn common_labels_are_on_every_object_and_the_pods_and_nowhere_else() {
    let label = "example.com/cost-center";
    let mut values = everything();
    // So that the policy's ConfigMap is among the objects.
    values["policy"] = policy(1);
    let objects = Objects::render(&values);
    for object in objects.0.iter().chain([objects.pod()]) {
        assert_eq!(object["metadata"]["labels"][label], "42", "{object}");
    }
    // Any further mention would be in a selector.
    let mentions = json!(objects.0).to_string().matches(label).count();
    assert_eq!(mentions, objects.0.len() + 1);

    values["podLabels"][label] = "".into();
    values["alerts"]["labels"][label] = "7".into();
    let objects = Objects::render(&values);
    assert_eq!(objects.pod()["metadata"]["labels"][label], "");
    assert_eq!(
        objects.get("PrometheusRule", "penstock")["metadata"]["labels"][label],
        "7"
    );
}

#[test]
#[ignore = "needs Helm"]
fn extra_containers_follow_penstock_and_get_its_security_context_unless_they_have_one() {
    let plain = json!({"name": "agent", "image": "agent", "args": ["{{ as.given }}"]});
    let with_context =
        json!({"name": "prepare", "image": "prepare", "securityContext": {"runAsUser": 7}});
    let objects = Objects::render(
        &json!({"extraContainers": [plain], "extraInitContainers": [with_context]}),
    );
    let pod = &objects.pod()["spec"];
    let penstock = named(&pod["containers"], &"penstock".into());
    let mut secured = plain;
    secured["securityContext"] = penstock["securityContext"].clone();
    assert_eq!(pod["containers"], json!([penstock, secured]));
    assert_eq!(pod["initContainers"], json!([with_context]));
}

#[test]
#[ignore = "needs Helm"]
fn bad_accounts_labels_and_containers_are_refused() {
    assert_refused(&[
        (
            "serviceAccount: {annotations: {a: b}}",
            "set serviceAccount.create=true",
        ),
        ("serviceAccount: {name: My_Account}", "/serviceAccount/name"),
        ("serviceAccount: {enabled: true}", "'enabled' not allowed"),
        ("commonLabels: {team: 7}", "want string"),
        ("commonLabels: {team: a b}", "/commonLabels/team"),
        ("commonLabels: {my team: a}", "my team"),
        (
            "commonLabels: {app.kubernetes.io/name: a}",
            "cannot hold app.kubernetes.io/name",
        ),
        (
            "commonLabels: {app.kubernetes.io/component: service}",
            "cannot hold app.kubernetes.io/component",
        ),
        ("extraContainers: [{name: a}]", "'image'"),
        ("extraInitContainers: [{image: a}]", "'name'"),
        (
            "extraContainers: [{name: penstock, image: a}]",
            "already has a container named \"penstock\"",
        ),
        (
            "{extraContainers: [{name: a, image: a}], extraInitContainers: [{name: a, image: a}]}",
            "already has a container named \"a\"",
        ),
    ]);
}
