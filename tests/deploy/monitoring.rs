//! A real Prometheus scrapes the service under load, with the Compose stack's configuration.

use std::fs::File;
use std::process::Command;
use std::time::{Duration, Instant};

use penstock::api::grpc::proto::RateLimitServiceClient;
use penstock::limiter::{Descriptor, Request};
use serde_json::Value;
use tempfile::TempDir;

use super::alerts::{RULES, rules};
use super::tools::{list, read, replace, succeed, text, write};
use crate::support::{PATIENCE, Penstock, Process, Redis, free_port, http, wait_for_port};

const POLICY: &str = "
domain: test
descriptors:
  - {key: user, rate_limit: {name: enforced, unit: minute, requests_per_unit: 5, cost: reserved, ban: {after: 1, for: 1m}}}
  - {key: trial, shadow_mode: true, rate_limit: {name: shadow, unit: minute, requests_per_unit: 1}}
  - {key: monitor, exempt: true}
";

fn dashboard() -> Value {
    serde_json::from_str(&read("deploy/helm/penstock/files/dashboard.json")).unwrap()
}

struct Prometheus {
    port: u16,
    client: reqwest::Client,
    _process: Process,
    _folder: TempDir,
}

impl Prometheus {
    fn scraping(replicas: &[&Penstock]) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let targets: Vec<_> = replicas.iter().map(|replica| &replica.http).collect();
        let config = replace(
            &read("deploy/compose/prometheus.yaml"),
            r#"["penstock:8080"]"#,
            &format!("{targets:?}"),
        );
        write(
            &folder.path().join("prometheus.yml"),
            replace(&config, "5s", "1s"),
        );
        write(&folder.path().join("alerts.yaml"), read(RULES));
        let mut command = Command::new("prometheus");
        command
            .current_dir(&folder)
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        let mut process =
            Process::spawn(command.arg(format!("--web.listen-address=127.0.0.1:{port}")));
        wait_for_port(&mut process, port);
        process.wait_for_log("Server is ready");
        Self {
            port,
            client: http(),
            _process: process,
            _folder: folder,
        }
    }

    async fn api(&self, path: &str, query: &str) -> Value {
        let url = format!("http://127.0.0.1:{}/api/v1/{path}", self.port);
        let url = reqwest::Url::parse_with_params(&url, [("query", query)]).unwrap();
        let mut answer: Value = self
            .client
            .get(url)
            .send()
            .await
            .unwrap()
            .json()
            .await
            .unwrap();
        assert_eq!(answer["status"], "success", "{query}: {answer}");
        answer["data"].take()
    }

    async fn has(&self, wanted: &Wanted) -> bool {
        list(&self.api("query", &wanted.query).await["result"])
            .iter()
            .any(|series| {
                let value: f64 = text(&series["value"][1]).parse().unwrap();
                let labelled = wanted
                    .labels
                    .iter()
                    .all(|label| series["metric"][label].is_string());
                labelled && value.is_finite() && (value > 0.0 || !wanted.above_zero)
            })
    }
}

#[derive(Debug)]
struct Wanted {
    query: String,
    labels: Vec<String>,
    above_zero: bool,
}

/// Each panel's queries with the labels that their legends show, and then each variable's query.
fn dashboard_queries() -> Vec<Wanted> {
    let variables = [
        ("$namespace", "compose"),
        ("$job", "penstock"),
        ("$domain", "test"),
        ("$__rate_interval", "1m"),
    ];
    let wanted = |query: &str, labels: Vec<&str>| Wanted {
        query: variables
            .iter()
            .fold(query.to_owned(), |query, (name, value)| {
                query.replace(name, value)
            }),
        labels: labels.into_iter().map(str::to_owned).collect(),
        above_zero: true,
    };
    let dashboard = dashboard();
    let panels = list(&dashboard["panels"])
        .iter()
        .flat_map(|panel| list(&panel["targets"]))
        .map(|target| {
            let labels = text(&target["legendFormat"])
                .split("{{")
                .filter_map(|part| Some(part.split_once("}}")?.0));
            wanted(text(&target["expr"]), labels.collect())
        });
    let variables = list(&dashboard["templating"]["list"])
        .iter()
        .filter(|variable| variable["type"] == "query");
    let variables = variables.map(|variable| {
        let arguments = text(&variable["query"])
            .strip_prefix("label_values(")
            .unwrap()
            .strip_suffix(')')
            .unwrap();
        let (query, label) = arguments.rsplit_once(", ").unwrap();
        wanted(query, vec![label])
    });
    panels.chain(variables).collect()
}

/// The series that the alerts read. Their own tests make the series up, and so would miss a renamed
/// one.
fn alert_selectors() -> Vec<Wanted> {
    let selector = |part: &str| {
        let (before, matchers) = part.split_once('{')?;
        assert!(
            matchers.starts_with(r#"job="penstock""#),
            "the chart could not narrow {part}"
        );
        let query = format!("{}{{{matchers}}}", before.rsplit(['(', ' ']).next()?);
        Some(Wanted {
            query,
            labels: Vec::new(),
            above_zero: false,
        })
    };
    rules()
        .iter()
        .flat_map(|rule| text(&rule["expr"]).split('}').filter_map(selector))
        .collect()
}

/// Calls with every outcome that the dashboard shows.
async fn load(penstock: &Penstock, round: usize) {
    let caller = round.to_string();
    let calls = ["user", "trial", "monitor", "unmatched"]
        .into_iter()
        .flat_map(|key| [key; 7]);
    let calls =
        calls.map(|key| penstock.call(Request::new("test", [Descriptor::new([(key, &*caller)])])));
    futures_util::future::try_join_all(calls).await.unwrap();

    // The gRPC port does not speak HTTP/1.1.
    assert!(
        http()
            .get(format!("http://{}", penstock.grpc))
            .send()
            .await
            .is_err()
    );

    // A call with no time at all is shed.
    let mut client = RateLimitServiceClient::connect(format!("http://{}", penstock.grpc))
        .await
        .unwrap();
    let mut expired = tonic::Request::new(Request::new("test", []).into());
    expired.set_timeout(Duration::ZERO);
    assert!(client.should_rate_limit(expired).await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Prometheus and Redis"]
async fn every_query_of_the_dashboard_and_the_alerts_returns_data() {
    let redis = Redis::start();
    let healthy = Penstock::serve(POLICY, &[("REDIS_URL", &redis.url())]);
    // This one has lost its Redis, lacks memory and is given a bad policy.
    let absent = format!("127.0.0.1:{}", free_port());
    let ailing = Penstock::serve(
        POLICY,
        &[
            ("REDIS_URL", &format!("redis://{absent}")),
            ("MEMORY_MAX_COUNTERS", "1"),
        ],
    );
    let mut command = Penstock::command("serve", &[("POLICY_XDS_SERVER", &absent)]);
    let waiting = Penstock::start(&mut command, TempDir::new().unwrap());
    let prometheus = Prometheus::scraping(&[&healthy, &ailing, &waiting]);
    write(&ailing.policy_file(), "domain: [");

    let (mut missing, start) = (dashboard_queries(), Instant::now());
    missing.extend(alert_selectors());
    assert!(missing.len() > 2 * rules().len());
    // The load sets the pace, so this is not `eventually`; and a failure should name the queries.
    for round in 0.. {
        assert!(start.elapsed() < 2 * PATIENCE, "no data for {missing:#?}");
        tokio::join!(load(&healthy, round), load(&ailing, round));
        ailing.process.signal(rustix::process::Signal::HUP);
        if prometheus.has(&missing[0]).await {
            missing.remove(0);
        }
        if missing.is_empty() {
            break;
        }
        missing.rotate_left(1);
    }
    let loaded = prometheus.api("rules", "").await;
    assert_eq!(list(&loaded["groups"][0]["rules"]).len(), rules().len());

    for replica in [healthy, ailing, waiting] {
        let page = replica.folder.path().join("metrics");
        write(&page, replica.metrics().await);
        let output = succeed(
            Command::new("promtool")
                .args(["check", "metrics"])
                .stdin(File::open(page).unwrap()),
        );
        assert_eq!(output.stdout + &output.stderr, "");
    }
}

#[test]
#[ignore = "needs the whole repository"]
fn panels_fit_the_grid_and_follow_the_chosen_data_source() {
    let (dashboard, mut cells) = (dashboard(), std::collections::HashSet::new());
    for (panel, id) in list(&dashboard["panels"]).iter().zip(1..) {
        let [x, y, w, h] =
            ["x", "y", "w", "h"].map(|side| panel["gridPos"][side].as_u64().unwrap());
        let is_free = (x..x + w).all(|x| (y..y + h).all(|y| x < 24 && cells.insert((x, y))));
        assert!(is_free && panel["id"] == id, "{}", panel["title"]);
        assert!(
            panel["type"] == "row" || panel["datasource"]["uid"] == "${datasource}",
            "{}",
            panel["title"]
        );
    }
    assert!(!cells.is_empty());
}
