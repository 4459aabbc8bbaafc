//! Where settings come from, and what a wrong one is told.

use std::collections::BTreeMap;
use std::time::Duration;

use penstock::model::FailureMode;
use penstock::service::Settings;

use crate::support::{Output, Penstock};

pub fn load(file: &str, variables: &[(&str, &str)]) -> Result<(Settings, Vec<String>), String> {
    let path = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&path, file).unwrap();
    let environment: BTreeMap<_, _> = variables
        .iter()
        .map(|(name, value)| (format!("PENSTOCK_{name}"), (*value).to_owned()))
        .collect();
    Settings::default()
        .load(Some(path.path()), &environment)
        .map_err(|error| format!("{error:#}"))
}

#[test]
fn variables_beat_the_file_which_beats_the_defaults() {
    let file = "\u{feff}redis: redis://a\r\nstore_timeout: 1m30s\r\nthreads: '3'\r\non_store_failure: DENY\r\npolicy:\r\n  xds: {node_metadata: {Zone.Name: b}}\r\nlog:\r\n";
    let variables = [
        ("THREADS", "5"),
        ("REDIS_LOGIN_PASSWORD", "007"),
        ("STORE_TIMEOUT", ""),
        ("METRICS_STATSD_TAGS", "a=1, b=2"),
    ];
    let (settings, notes) = load(file, &variables).unwrap();
    assert_eq!(
        (
            settings.service.threads,
            settings.engine.store_timeout,
            settings.defaults.on_store_failure
        ),
        (5, Duration::from_secs(90), FailureMode::Deny)
    );
    assert_eq!(
        [
            &settings.store.redis.url,
            &settings.store.redis.login.password
        ]
        .map(|secret| &*secret.as_ref().unwrap().0),
        ["redis://a", "007"]
    );
    assert_eq!(
        (
            &*settings.service.policy.xds.node_metadata["Zone.Name"],
            &*settings.service.metrics.statsd.tags["b"]
        ),
        ("b", "2")
    );
    assert_eq!((settings.store.redis.hash_tags, notes.len()), (64, 0));
    assert!(!format!("{settings:?}").contains("007"));
}

#[test]
fn a_misspelling_is_an_error_in_the_file_and_a_warning_in_a_variable() {
    let faults = [
        (
            "redis: {ulr: x}",
            "unknown setting `redis.ulr`; did you mean `redis.url`?",
        ),
        ("domain: shop", "pass it with --policy"),
        ("log: debug", "a group of settings"),
        ("store_timeout: 5", "as in 50ms"),
        ("store_timeout: 0s", "above 0"),
        ("admin: {token: 0123}", "in quotes"),
        ("shadow_mode: 2", "true or false"),
        ("grpc: localhost", "HOST:PORT"),
        ("on_store_failure: open", "local"),
    ];
    for (file, cause) in faults {
        let error = load(file, &[]).unwrap_err();
        assert!(error.contains(cause), "{file}: {error}");
    }
    let variables = [
        ("REDIS_ULR", "x"),
        ("PORT", "tcp://10.0.0.1:8081"),
        ("REDIS_SERVICE_HOST", "10.0.0.2"),
    ];
    assert_eq!(
        load("", &variables).unwrap().1,
        ["PENSTOCK_REDIS_ULR is not a setting; did you mean PENSTOCK_REDIS_URL?"]
    );
}

#[test]
fn a_setting_that_cannot_work_stops_the_start() {
    let faults = [
        (("REDIS", "redis://me:hunter2@a:b"), "port is not a number"),
        (
            ("RESPONSE_LIMIT_HEADER", "a\r\nb"),
            "not a valid header name",
        ),
        (
            ("GRPC_TLS_CERT_FILE", "/missing"),
            "both cert_file and key_file",
        ),
        (("METRICS_NEAR_LIMIT_RATIO", "80"), "from 0 to 1"),
        (("LOG_LEVEL", "loud"), "log.level"),
    ];
    for (setting, cause) in faults {
        let Output { code, stderr, .. } = (&mut Penstock::command("demo", &[setting])).into();
        assert!(
            code == 1 && stderr.contains(cause) && !stderr.contains("hunter2"),
            "{setting:?}: {stderr}"
        );
    }
}

#[test]
fn flags_beat_variables() {
    let mut command = Penstock::command("demo", &[("ADMIN", "127.0.0.1:0")]);
    assert_eq!(
        Penstock::start(
            command.args(["--admin", "off"]),
            tempfile::tempdir().unwrap()
        )
        .admin,
        "off"
    );
}
