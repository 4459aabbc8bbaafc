//! The recipes of the manual, through a real Envoy with two replicas.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::grants::granted;
use crate::support::{Envoy, GatedBackend, Penstock, Redis, eventually, http, run};

const KEY: (&str, &[u8]) = ("x-api-key", b"key-1");

struct Kitchen {
    envoy: Envoy,
    replicas: [Penstock; 2],
    backend: GatedBackend,
    _redis: Redis,
}

impl Kitchen {
    /// Sets up the recipe under this heading, after these changes to its text.
    fn of(heading: &str, changes: &[(&str, &str)]) -> Self {
        let page = include_str!("../../docs/recipes.md");
        let recipe = page
            .split("\n## ")
            .find(|section| section.starts_with(heading));
        let mut recipe = recipe.unwrap().to_owned();
        for (from, to) in changes {
            assert!(recipe.contains(from), "{from}");
            recipe = recipe.replace(from, to);
        }
        let blocks: Vec<_> = recipe
            .split("```")
            .filter_map(|block| block.strip_prefix("yaml\n"))
            .collect();
        let redis = Redis::start();
        let replicas = [(); 2].map(|()| Penstock::serve(blocks[0], &[("REDIS", &redis.url())]));
        let backend = GatedBackend::start();
        let edit = |config: String| {
            let config = insert_after(&config, "routes:", blocks[1], 2);
            insert_after(
                &config,
                "stat_prefix: ingress",
                blocks.get(2).unwrap_or(&""),
                0,
            )
        };
        let envoy = Envoy::in_front_of(backend.port, &[&replicas[0].grpc, &replicas[1].grpc], edit);
        Self {
            envoy,
            replicas,
            backend,
            _redis: redis,
        }
    }

    fn inspect(&self, entry: &str) -> Value {
        let admin = &self.replicas[1].admin;
        run(&["inspect", "shop", entry, "--format=json", "--admin", admin]).json()["counters"]
            .take()
    }

    async fn wait_for_usage(&self, entry: &str, limit: usize, used: u64) {
        let what = format!("{entry} has used {used}");
        eventually(&what, async || self.inspect(entry)[limit]["used"] == used).await;
    }

    /// Sends 50 requests, none of which ends until all are decided. Returns how many were refused.
    async fn fifty_at_once(&self, path: &str, headers: &[(&str, &[u8])]) -> usize {
        let (refused, before) = (Cell::new(0), self.backend.arrived());
        self.backend.set_closed(true);
        let request = async |_| {
            let status = self.envoy.get(path, headers).await.status();
            refused.set(refused.get() + usize::from(status == 429));
        };
        let open_the_gate = async {
            eventually("all are decided", async || {
                refused.get() + self.backend.arrived() - before == 50
            })
            .await;
            self.backend.set_closed(false);
        };
        tokio::join!(join_all((0..50).map(request)), open_the_gate);
        refused.get()
    }
}

/// Puts a block after a line, indented by so much more than that is.
fn insert_after(config: &str, line: &str, block: &str, deeper: usize) -> String {
    let found = config.lines().find(|found| found.trim() == line).unwrap();
    let indent = " ".repeat(found.len() - line.len() + deeper);
    let block: String = block
        .lines()
        .map(|line| format!("\n{indent}{line}"))
        .collect();
    config.replace(found, &format!("{found}{block}"))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy and Redis"]
async fn a_budget_holds_under_fifty_parallel_requests() {
    let kitchen = Kitchen::of("An LLM gateway", &[("concurrent: 5", "concurrent: 50")]);
    let costing = [
        KEY,
        ("reply-x-tokens-used", b"200"),
        ("reply-x-cost-microdollars", b"7000"),
    ];
    assert_eq!(kitchen.fifty_at_once("/v1/chat", &costing).await, 40);
    kitchen
        .wait_for_usage("microdollars=key-1", 0, 70_000)
        .await;
    kitchen.wait_for_usage("microdollars=key-1", 1, 0).await;
    for replica in &kitchen.replicas {
        assert!(
            replica
                .metric("penstock_receipts_total", &[r#"result="settled""#])
                .await
                > 0.0
        );
        assert_eq!(
            replica
                .metric("penstock_unmatched_descriptors_total", &[])
                .await,
            0.0
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy and Redis"]
async fn the_gateway_limits_streams_shows_tokens_and_refuses_as_openai_does() {
    let kitchen = Kitchen::of("An LLM gateway", &[]);
    let dear = [
        KEY,
        ("reply-x-tokens-used", b"200"),
        ("reply-x-cost-microdollars", b"200000"),
    ];
    let first = kitchen
        .envoy
        .get("/v1/chat", &[("x-api-key", b"other")])
        .await;
    let shown =
        ["limit", "remaining"].map(|name| &first.headers()[format!("x-ratelimit-{name}-tokens")]);
    assert_eq!(shown, ["90000", "89000"]);

    assert_eq!(kitchen.fifty_at_once("/v1/chat", &dear).await, 45);
    kitchen
        .wait_for_usage("microdollars=key-1", 0, 1_000_000)
        .await;
    let refused = kitchen.envoy.get("/v1/chat", &dear).await;
    assert!(refused.status() == 429 && refused.headers().contains_key("retry-after"));
    let error = json!({"message": "Rate limit reached for budget", "type": "rate_limit_error", "code": "rate_limit_exceeded"});
    assert_eq!(
        refused.json::<Value>().await.unwrap(),
        json!({"error": error})
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy and Redis"]
async fn an_error_of_the_back_end_costs_nothing_unless_it_names_a_cost() {
    let kitchen = Kitchen::of("An LLM gateway", &[]);
    let failing = [KEY, ("reply-status", b"503")];
    let costing = [KEY, failing[1], ("reply-x-cost-microdollars", b"70")];
    for headers in [&failing[..], &costing, &failing] {
        assert_eq!(kitchen.envoy.statuses(1, "/v1/chat", headers).await, [503]);
    }
    kitchen.wait_for_usage("microdollars=key-1", 0, 70).await;
    kitchen.wait_for_usage("tokens=key-1", 0, 0).await;
}

/// These leave the streams as the only limit that is reached.
const ROOMY: [(&str, &str); 2] = [
    ("number: 100000", "number: 1"),
    ("number: 1000}", "number: 1}"),
];

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy and Redis"]
async fn the_back_end_never_sees_a_sixth_stream_however_they_end() {
    let kitchen = Kitchen::of(
        "An LLM gateway",
        &[ROOMY[0], ROOMY[1], ("timeout: 600s", "timeout: 0.1s")],
    );
    let url = format!("http://127.0.0.1:{}/v1/chat", kitchen.envoy.port);
    let http = http();
    let client = async |seed: u64| {
        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..6 {
            sleep(Duration::from_millis(rng.u64(..1_000))).await;
            let request = http.get(&url).header(KEY.0, KEY.1);
            let never = Duration::from_hours(1);
            // It finishes, meets a reset, times out, or hangs up, perhaps before it is even decided.
            let (request, patience) = match seed % 4 {
                0 => (request.header("work-ms", rng.u64(..30)), never),
                1 => (
                    request
                        .header("work-ms", 10)
                        .header("reply-status", "reset"),
                    never,
                ),
                2 => (request.header("work-ms", 300), never),
                _ => (
                    request.header("work-ms", 50),
                    Duration::from_millis(rng.u64(..8)),
                ),
            };
            let _ = timeout(patience, request.send()).await;
        }
    };
    join_all((0..200).map(client)).await;
    assert_eq!(kitchen.backend.most_at_once(), 5);
    assert!(kitchen.backend.arrived() > 20);
    kitchen.wait_for_usage("microdollars=key-1", 1, 0).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy and Redis"]
async fn the_places_of_a_killed_envoy_end_after_hold_for() {
    let mut kitchen = Kitchen::of(
        "An LLM gateway",
        &[("concurrent: 5", "concurrent: 5, hold_for: 5s")],
    );
    kitchen.backend.set_closed(true);
    let url = format!("http://127.0.0.1:{}/v1/chat", kitchen.envoy.port);
    for _ in 0..5 {
        tokio::spawn(http().get(&url).header(KEY.0, KEY.1).send());
    }
    eventually("all have arrived", async || kitchen.backend.arrived() == 5).await;
    kitchen.envoy.process.kill();
    let streams = kitchen.inspect("microdollars=key-1")[1].take();
    assert!(streams["reset_after_seconds"].as_f64().unwrap() <= 5.0);
    kitchen.wait_for_usage("microdollars=key-1", 1, 0).await;
    assert_eq!(kitchen.inspect("microdollars=key-1")[0]["used"], 500_000);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy and Redis"]
async fn of_fifty_parallel_guesses_three_get_through_and_a_success_costs_nothing() {
    let kitchen = Kitchen::of("A login page", &[]);
    let caller = "remote_address=127.0.0.1";
    for status in [200, 503, 302, 500, 200] {
        let reply = status.to_string();
        let headers = [("reply-status", reply.as_bytes())];
        assert_eq!(
            kitchen.envoy.statuses(1, "/login", &headers).await,
            [status]
        );
        kitchen.wait_for_usage(caller, 0, 0).await;
    }
    assert_eq!(
        kitchen
            .fifty_at_once("/login", &[("reply-status", b"401")])
            .await,
        47
    );
    let banned = kitchen.envoy.get("/login", &[]).await;
    let wait: u64 = banned.headers()["retry-after"]
        .to_str()
        .unwrap()
        .parse()
        .unwrap();
    assert!((3_500..=3_600).contains(&wait), "{wait}");
    assert_eq!(kitchen.inspect(caller)[0]["used"], 3);

    let reset = run(&[
        "reset",
        "shop",
        caller,
        "--admin",
        &kitchen.replicas[0].admin,
    ]);
    assert!(reset.stdout.contains("banned for"), "{}", reset.stdout);
    eventually("the ban is lifted", async || {
        kitchen.envoy.statuses(1, "/login", &[]).await == [200]
    })
    .await;
    kitchen.wait_for_usage(caller, 0, 0).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy and Redis"]
async fn a_guess_whose_caller_hangs_up_counts_as_a_failure() {
    let kitchen = Kitchen::of("A login page", &[]);
    kitchen.backend.set_closed(true);
    tokio::select! {
        _ = kitchen.envoy.get("/login", &[]) => panic!("the gate is closed"),
        () = eventually("it has arrived", async || kitchen.backend.arrived() == 1) => {}
    }
    eventually("Envoy has given it up", async || {
        kitchen.backend.open() == 0
    })
    .await;
    kitchen.backend.set_closed(false);
    assert_eq!(kitchen.envoy.statuses(1, "/login", &[]).await, [200]);
    eventually("the success is settled", async || {
        let settled = kitchen
            .replicas
            .iter()
            .map(|replica| replica.metric("penstock_receipts_total", &[r#"result="settled""#]));
        join_all(settled).await.iter().sum::<f64>() > 0.0
    })
    .await;
    assert_eq!(kitchen.inspect("remote_address=127.0.0.1")[0]["used"], 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy and Redis"]
async fn a_customer_is_upgraded_raised_blocked_and_cancelled_while_the_api_runs() {
    // With these nothing refills during the test, and the quota is soon spent.
    let changes = [
        (
            "unit: second, requests_per_unit: 5}",
            "unit: hour, requests_per_unit: 5}",
        ),
        ("unit: second", "unit: hour"),
    ];
    let kitchen = Kitchen::of("An API with plans", &changes);
    let key = [("x-api-key", &b"k-123"[..])];
    assert_eq!(
        kitchen.envoy.statuses(6, "/orders", &key).await,
        [200, 200, 200, 200, 200, 429]
    );

    let page = include_str!("../../docs/recipes.md");
    let commands = page
        .lines()
        .filter_map(|line| line.strip_prefix("penstock "));
    // After each command: the next request's status, and then the monthly usage and quota.
    let expected = [
        (200, 6, 5_000_000),
        (200, 7, 9_000_000),
        (200, 8, 9_000_000),
        (429, 8, 9_000_000),
        (429, 8, 10_000),
    ];
    assert_eq!(commands.clone().count(), expected.len());
    for (command, (status, used, quota)) in commands.zip(expected) {
        let [first, second] = &kitchen.replicas;
        first.obey(command.split('#').next().unwrap().trim());
        eventually("both know", async || granted(first) == granted(second)).await;
        assert_eq!(
            kitchen.envoy.statuses(1, "/orders", &key).await,
            [status],
            "{command}"
        );
        let monthly = &kitchen.inspect("api_key=k-123")[1];
        assert_eq!(
            [&monthly["used"], &monthly["capacity"]],
            [used, quota],
            "{command}"
        );
    }
}
