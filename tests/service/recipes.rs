//! The recipes of the manual, through a real Envoy with two replicas.

use std::cell::Cell;
use std::process::Command;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::grants::granted;
use crate::support::{
    Envoy, GatedBackend, Gateway, Output, Penstock, Process, Redis, eventually, free_port, http,
    run, wait_for_port,
};

const KEY: (&str, &[u8]) = ("x-api-key", b"key-1");

const HEADINGS: [&str; 3] = ["An API with plans", "An LLM gateway", "A login page"];
const LOGGING_IN: &str = "path=/login remote_address=127.0.0.1";

fn recipe(heading: &str) -> &'static str {
    let mut sections = include_str!("../../docs/recipes.md").split("\n## ");
    sections
        .find(|section| section.starts_with(heading))
        .unwrap()
}

fn blocks<'a>(recipe: &'a str, language: &str) -> Vec<&'a str> {
    let of_language = |block: &'a str| block.strip_prefix(language)?.strip_prefix('\n');
    recipe.split("```").filter_map(of_language).collect()
}

struct Kitchen {
    envoy: Envoy,
    replicas: [Penstock; 2],
    backend: GatedBackend,
    _redis: Redis,
}

impl Kitchen {
    /// Sets up the recipe under this heading, after these changes to its text.
    fn of(heading: &str, changes: &[(&str, &str)]) -> Self {
        Self::edited(heading, changes, |config| config)
    }

    /// The same, after `edit` has changed Envoy's configuration.
    fn edited(
        heading: &str,
        changes: &[(&str, &str)],
        edit: impl FnOnce(String) -> String,
    ) -> Self {
        let mut recipe = recipe(heading).to_owned();
        for (from, to) in changes {
            assert!(recipe.contains(from), "{from}");
            recipe = recipe.replace(from, to);
        }
        let blocks = blocks(&recipe, "yaml");
        let redis = Redis::start();
        let replicas = [(); 2].map(|()| Penstock::serve(blocks[0], &[("REDIS", &redis.url())]));
        let backend = GatedBackend::start();
        let port = free_port();
        let [first, second] = replicas.each_ref().map(|replica| &replica.grpc);
        let connect = format!(
            "connect envoy --when-down deny --policy {} --listen 127.0.0.1:{port} --backend 127.0.0.1:{} --penstock {first}",
            replicas[0].policy_file().display(),
            backend.port,
        );
        let config = run(&connect.split(' ').collect::<Vec<_>>()).stdout;
        let socket = |address: &str| {
            let port = address.rsplit(':').next().unwrap();
            format!("socket_address: {{address: \"127.0.0.1\", port_value: {port}}}")
        };
        let second_endpoint = format!("- endpoint: {{address: {{{}}}}}", socket(second));
        let config = insert_after(&config, &socket(first), &second_endpoint, -6);
        let config = insert_after(
            &config,
            "stat_prefix: gateway",
            blocks.get(1).unwrap_or(&""),
            0,
        );
        // On a busy machine Envoy would give up after 100 ms.
        let config = config.replace("timeout: 0.1s", "timeout: 30s");
        let envoy = Envoy::start(&edit(config), port);
        Self {
            envoy,
            replicas,
            backend,
            _redis: redis,
        }
    }

    fn inspect(&self, entries: &str) -> Value {
        let command = format!("inspect shop {entries} --format=json");
        self.replicas[1].order(&command).json()["counters"].take()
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
fn insert_after(config: &str, line: &str, block: &str, deeper: isize) -> String {
    let found = config.lines().find(|found| found.trim() == line).unwrap();
    let indent = " ".repeat((found.len() - line.len()).saturating_add_signed(deeper));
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
    kitchen.wait_for_usage("api_key=key-1", 0, 70_000).await;
    kitchen.wait_for_usage("api_key=key-1", 1, 0).await;
    let mut unmatched = 0.0;
    for replica in &kitchen.replicas {
        let settled = replica.metric("penstock_receipts_total", &[r#"result="settled""#]);
        assert!(settled.await > 0.0);
        unmatched += replica
            .metric("penstock_unmatched_descriptors_total", &[])
            .await;
    }
    // These are the requests' paths. A receipt does not count as unmatched.
    assert_eq!(unmatched, 50.0);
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
    kitchen.wait_for_usage("api_key=key-1", 0, 1_000_000).await;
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
    kitchen.wait_for_usage("api_key=key-1", 0, 70).await;
    kitchen.wait_for_usage("api_key_tokens=key-1", 0, 0).await;
    assert_eq!(
        kitchen.envoy.statuses(20, "/v1/models", &[KEY]).await,
        [200; 20]
    );
}

/// These leave the streams as the only limit that is reached.
const ROOMY: [(&str, &str); 2] = [
    ("estimate: 100000", "estimate: 1"),
    ("estimate: 1000,", "estimate: 1,"),
];

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy and Redis"]
async fn the_back_end_never_sees_a_sixth_stream_however_they_end() {
    let kitchen = Kitchen::edited("An LLM gateway", &ROOMY, |config| {
        config.replace("timeout: 600.0s", "timeout: 0.1s")
    });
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
    kitchen.wait_for_usage("api_key=key-1", 1, 0).await;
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
    let streams = kitchen.inspect("api_key=key-1")[1].take();
    assert!(streams["reset_after_seconds"].as_f64().unwrap() <= 5.0);
    kitchen.wait_for_usage("api_key=key-1", 1, 0).await;
    assert_eq!(kitchen.inspect("api_key=key-1")[0]["used"], 500_000);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy and Redis"]
async fn of_fifty_parallel_guesses_three_get_through_and_a_success_costs_nothing() {
    let kitchen = Kitchen::of("A login page", &[]);
    let caller = LOGGING_IN;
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

    for (path, status) in [
        ("/", 200),
        ("/login/style.css", 200),
        ("//LOGIN/", 429),
        ("/%6Cogin;a", 429),
    ] {
        assert_eq!(
            kitchen.envoy.statuses(4, path, &[]).await,
            [status; 4],
            "{path}"
        );
    }

    let reset = kitchen.replicas[0].obey(&format!("reset shop {caller}"));
    assert!(reset.contains("banned for"), "{reset}");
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
    assert_eq!(kitchen.inspect(LOGGING_IN)[0]["used"], 1);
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

    let commands = recipe("An API with plans")
        .lines()
        .filter_map(|line| line.strip_prefix("penstock "));
    // After each command: the next request's status, and then the monthly usage and quota.
    let expected = [
        (200, 6, 5_000_000),
        (200, 7, 9_000_000),
        (200, 8, 9_000_000),
        (429, 8, 9_000_000),
        (200, 9, 9_000_000),
        (429, 9, 10_000),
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

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Envoy and Python"]
async fn each_command_shows_what_its_comment_says() {
    let port = free_port();
    let mut command = Command::new("python3");
    command.args(["deploy/examples/backend.py", &port.to_string()]);
    let mut backend = Process::spawn(&mut command);
    wait_for_port(&mut backend, port);

    for recipe in HEADINGS.map(recipe) {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("policy.yaml"), blocks(recipe, "yaml")[0]).unwrap();
        let mut serve = Penstock::command("serve", &[]);
        serve.args(["--policy", "policy.yaml", "--state-file", "state"]);
        let service = Penstock::start(serve.current_dir(&folder), folder);
        let envoy = Gateway::start("envoy", &service, port, &[], "");

        let output_of = |command: &str| match command.strip_prefix("penstock ") {
            Some(order) => service.obey(order),
            None => {
                let command = command.replace("10000", &envoy.port.to_string());
                Output::from(Command::new("sh").args(["-c", &command])).stdout
            }
        };
        let lines: Vec<_> = blocks(recipe, "sh")
            .into_iter()
            .flat_map(str::lines)
            .collect();
        assert!(lines.len() >= 3);
        for line in lines {
            let (command, comment) = line.split_once(" # ").unwrap();
            let shown = comment.strip_prefix("shows ").unwrap_or_default();
            // Envoy settles a request only after it has answered it.
            eventually(line, async || output_of(command.trim()).contains(shown)).await;
        }
    }
}
