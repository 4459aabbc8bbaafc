//! Sets up a service and its store, loads it, and reads what that cost.

use std::cell::Cell;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::policies::KEYS;
use crate::sprint::Sprint;
use crate::support::{
    Cluster, Penstock, Process, Redis, delaying_relay, free_port, run, wait_for_port,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Store {
    Memory,
    Redis,
    /// Behind a relay that adds so many milliseconds to each round trip.
    DistantRedis(u64),
    Cluster,
}

pub struct Stage {
    pub replicas: Vec<Penstock>,
    pub redis: Vec<Redis>,
    is_peer: bool,
    scrape_cpu: Cell<f64>,
}

/// One run of a load.
pub struct Sample {
    report: Value,
    /// CPU microseconds for each decision.
    pub service_cpu: f64,
    pub redis_cpu: f64,
    pub degraded: f64,
}

impl Sample {
    pub fn get(&self, field: &str) -> f64 {
        self.report[field].as_f64().unwrap()
    }
}

impl Stage {
    pub fn penstock(store: Store, policy: &str, settings: &[(&str, &str)]) -> Self {
        Self::replicas(1, store, policy, settings)
    }

    pub fn replicas(count: usize, store: Store, policy: &str, settings: &[(&str, &str)]) -> Self {
        let (redis, url) = start_store(store);
        // Empty is the default, where the tests' helper would be more patient.
        let settings = [&[("REDIS", &*url), ("STORE_TIMEOUT", "")], settings].concat();
        Self {
            replicas: (0..count)
                .map(|_| Penstock::serve(policy, &settings))
                .collect(),
            redis,
            is_peer: false,
            scrape_cpu: Cell::default(),
        }
    }

    /// `mode` is Limitador's name for its store. It gets `limit` an hour on as many keys as there are `descriptors`.
    pub fn limitador(
        binary: &Path,
        count: usize,
        mode: &str,
        limit: u64,
        descriptors: usize,
    ) -> Self {
        let (redis, url) = start_store(if mode == "memory" {
            Store::Memory
        } else {
            Store::Redis
        });
        let start = |_| {
            let (folder, ports) = (TempDir::new().unwrap(), [free_port(), free_port()]);
            let limit = |(index, key)| {
                format!(
                    "- {{namespace: bench, max_value: {limit}, seconds: 3600, conditions: [], variables: ['descriptors[{index}].{key}']}}\n"
                )
            };
            std::fs::write(
                folder.path().join("limits.yaml"),
                KEYS[..descriptors]
                    .iter()
                    .enumerate()
                    .map(limit)
                    .collect::<String>(),
            )
            .unwrap();
            let mut command = Command::new(binary);
            command.args([
                "-b",
                "127.0.0.1",
                "-B",
                "127.0.0.1",
                "-p",
                &ports[0].to_string(),
                "-P",
                &ports[1].to_string(),
            ]);
            command
                .arg(folder.path().join("limits.yaml"))
                .arg(mode)
                .args(match mode {
                    "memory" => vec!["-c", "1000000"],
                    "redis" => vec![&*url],
                    _ => vec![&*url, "--max-cached", "1000000"],
                });
            let mut process = Process::spawn(&mut command);
            wait_for_port(&mut process, ports[0]);
            let [grpc, http] = ports.map(|port| format!("127.0.0.1:{port}"));
            Penstock::at(process, [grpc, http, String::new()], folder)
        };
        Self {
            replicas: (0..count).map(start).collect(),
            redis,
            is_peer: true,
            scrape_cpu: Cell::default(),
        }
    }

    /// `arguments` are split at spaces.
    pub fn load(&self, arguments: &str) -> Sample {
        let mut command = vec!["bench", "--format", "json"];
        command.extend(arguments.split_whitespace());
        if !arguments.contains("--json") {
            command.extend(
                self.replicas
                    .iter()
                    .flat_map(|replica| ["--grpc", &replica.grpc]),
            );
        }
        self.sample(|| run(&command).json())
    }

    pub fn sprint(&self, sprint: Sprint, seconds: u64) -> Sample {
        self.sample(|| {
            let latencies = sprint.run(&self.replicas[0].grpc, Duration::from_secs(seconds));
            json!({
                "allowed": latencies.len(),
                "denied": 0,
                "errors": 0,
                "per_second": latencies.len() as f64 / seconds as f64,
                "p99_us": latencies[latencies.len() * 99 / 100].as_secs_f64() * 1e6,
            })
        })
    }

    /// `load` returns a report in the form of `penstock bench`.
    fn sample(&self, load: impl FnOnce() -> Value) -> Sample {
        let (before, report) = (self.totals(), load());
        let (after, decisions) = (
            self.totals(),
            report["allowed"].as_f64().unwrap() + report["denied"].as_f64().unwrap(),
        );
        let [service, redis, degraded] = [0, 1, 2].map(|index| after[index] - before[index]);
        assert_eq!(report["errors"], 0, "{report}");
        Sample {
            report,
            service_cpu: service / decisions,
            redis_cpu: redis / decisions,
            degraded,
        }
    }

    /// Makes so many calls, from each caller in turn.
    pub fn fill(&self, calls: u64, arguments: &str) {
        self.load(&format!(
            "{arguments} --distribution sequential --calls {calls} --duration 10m"
        ));
    }

    pub fn metric(&self, name: &str) -> f64 {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        self.replicas
            .iter()
            .filter(|_| !self.is_peer)
            .map(|replica| runtime.block_on(replica.metric(name, &[])))
            .sum()
    }

    pub fn resident_bytes(&self) -> f64 {
        self.replicas[0].process.resident_bytes()
    }

    pub fn redis_bytes(&self) -> f64 {
        let info: String = self.redis[0].query("INFO memory");
        info.lines()
            .find_map(|line| line.strip_prefix("used_memory:"))
            .unwrap()
            .parse()
            .unwrap()
    }

    /// The service's CPU time, that of Redis, and the degraded answers. Reading the last costs CPU,
    /// and is left out.
    pub fn totals(&self) -> [f64; 3] {
        let service = || {
            self.replicas
                .iter()
                .map(|replica| cpu_micros(&replica.process))
                .sum::<f64>()
        };
        let (before, degraded) = (service(), self.metric("penstock_degraded_answers_total"));
        self.scrape_cpu
            .set(self.scrape_cpu.get() + service() - before);
        [
            service() - self.scrape_cpu.get(),
            self.redis
                .iter()
                .map(|node| cpu_micros(&node.process))
                .sum(),
            degraded,
        ]
    }
}

pub fn cpu_micros(process: &Process) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
    let ticks: f64 = status
        .rsplit(") ")
        .next()
        .unwrap()
        .split(' ')
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap())
        .sum();
    ticks * 1e6 / rustix::param::clock_ticks_per_second() as f64
}

fn start_store(store: Store) -> (Vec<Redis>, String) {
    if store == Store::Cluster {
        let cluster = Cluster::start();
        let url = cluster.url();
        return (cluster.nodes, url);
    }
    let Some(redis) = (store != Store::Memory).then(Redis::start) else {
        return (Vec::new(), String::new());
    };
    let port = if let Store::DistantRedis(delay) = store {
        delaying_relay(redis.port, Duration::from_millis(delay))
    } else {
        redis.port
    };
    (vec![redis], format!("redis://127.0.0.1:{port}"))
}
