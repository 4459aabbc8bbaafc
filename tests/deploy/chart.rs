//! What the chart renders, and what it refuses.

use serde_json::{Value, json};

use super::helm::{CHART, Objects, everything, helm};
use super::tools::{list, named, read, text, yaml};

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
    for (values, cause) in cases {
        let output = helm(&["template", "penstock"], &yaml(values));
        assert!(
            output.code != 0 && output.stderr.contains(cause),
            "{values}: {}",
            output.stderr
        );
    }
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
