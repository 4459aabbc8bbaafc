use std::path::PathBuf;
use std::process::Command;

use penstock::api::grpc::proto::rate_limit_response::Code;
use penstock::api::grpc::proto::{RateLimitRequest, RateLimitResponse, RateLimitServiceClient};
use penstock::limiter::{Descriptor, Request};
use serde_json::Value;
use tempfile::TempDir;
use tonic::transport::{Channel, Endpoint};

use super::{Process, http, wait_until};

pub const BINARY: &str = env!("CARGO_BIN_EXE_penstock");

pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<&mut Command> for Output {
    fn from(command: &mut Command) -> Self {
        let (output, text) = (command.output().unwrap(), |bytes| {
            String::from_utf8(bytes).unwrap()
        });
        Self {
            code: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Output {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}: {}{}", self.stdout, self.stderr))
    }
}

/// Runs a command to its end.
pub fn run(arguments: &[&str]) -> Output {
    Command::new(BINARY).env_clear().args(arguments).into()
}

/// The running binary.
pub struct Penstock {
    pub process: Process,
    /// Each is `host:port`.
    pub grpc: String,
    pub http: String,
    pub admin: String,
    pub folder: TempDir,
    channel: std::sync::OnceLock<Channel>,
}

impl Penstock {
    /// `settings` are `PENSTOCK_*` variables without that prefix.
    pub fn serve(policy: &str, settings: &[(&str, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join("policy.yaml"), policy).unwrap();
        let mut command = Self::command("serve", settings);
        Self::start(
            command
                .arg("--policy")
                .arg(folder.path().join("policy.yaml")),
            folder,
        )
    }

    /// On free ports, and patient with Redis, so that a busy machine degrades no answer.
    pub fn command(subcommand: &str, settings: &[(&str, &str)]) -> Command {
        let any = "127.0.0.1:0";
        let usual = [
            ("GRPC", any),
            ("HTTP", any),
            ("ADMIN", any),
            ("STORE_TIMEOUT", "30s"),
            ("LOG_FORMAT", "json"),
        ];
        let mut command = Command::new(BINARY);
        command.env_clear().arg(subcommand);
        command.envs(
            usual
                .iter()
                .chain(settings)
                .map(|(name, value)| (format!("PENSTOCK_{name}"), value)),
        );
        command
    }

    /// The command must log in JSON at level `info`.
    pub fn start(command: &mut Command, folder: TempDir) -> Self {
        let (mut process, mut listening) = (Process::spawn(command), None);
        wait_until("Penstock listens", || {
            process.assert_running();
            listening = process
                .log()
                .lines()
                .filter_map(|line| serde_json::from_str::<Value>(line).ok())
                .find(|line| line["grpc"].is_string());
            listening.is_some()
        });
        let address = |name| {
            listening.as_ref().unwrap()[name]
                .as_str()
                .unwrap()
                .to_owned()
        };
        Self::at(
            process,
            [address("grpc"), address("http"), address("admin")],
            folder,
        )
    }

    pub fn at(process: Process, [grpc, http, admin]: [String; 3], folder: TempDir) -> Self {
        Self {
            process,
            grpc,
            http,
            admin,
            folder,
            channel: std::sync::OnceLock::new(),
        }
    }

    pub fn policy_file(&self) -> PathBuf {
        self.folder.path().join("policy.yaml")
    }

    pub fn channel(&self) -> Channel {
        let url = if self.grpc.starts_with("unix:") {
            self.grpc.clone()
        } else {
            format!("http://{}", self.grpc)
        };
        self.channel
            .get_or_init(|| Endpoint::from_shared(url).unwrap().connect_lazy())
            .clone()
    }

    pub async fn call(&self, request: Request) -> Result<RateLimitResponse, tonic::Status> {
        let mut client = RateLimitServiceClient::new(self.channel());
        client
            .should_rate_limit(RateLimitRequest::from(request))
            .await
            .map(tonic::Response::into_inner)
    }

    /// Whether one descriptor of one entry passes in the domain `test`.
    pub async fn passes(&self, key: &str, value: &str) -> bool {
        self.call(Request::new("test", [Descriptor::new([(key, value)])]))
            .await
            .unwrap()
            .overall_code()
            == Code::Ok
    }

    /// How many of so many calls in a row pass.
    pub async fn passing(&self, calls: usize, key: &str, value: &str) -> usize {
        let mut passed = 0;
        for _ in 0..calls {
            passed += usize::from(self.passes(key, value).await);
        }
        passed
    }

    pub async fn get(&self, path: &str) -> reqwest::Response {
        http()
            .get(format!("http://{}{path}", self.http))
            .send()
            .await
            .unwrap()
    }

    /// Runs a command against its admin port. The arguments are split at spaces.
    pub fn order(&self, arguments: &str) -> Output {
        let arguments: Vec<_> = arguments
            .split(' ')
            .chain(["--admin", &self.admin])
            .collect();
        run(&arguments)
    }

    /// The same, for a command that must succeed. Returns what it printed.
    #[track_caller]
    pub fn obey(&self, arguments: &str) -> String {
        let output = self.order(arguments);
        assert_eq!(output.code, 0, "{arguments}: {}", output.stderr);
        output.stdout
    }

    pub async fn metrics(&self) -> String {
        self.get("/metrics").await.text().await.unwrap()
    }

    /// The sum of the series of this name that have all these labels, each written as
    /// `name="value"`.
    pub async fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let page = self.metrics().await;
        let series = page
            .lines()
            .filter(|line| line.split(['{', ' ']).next() == Some(name));
        let chosen = series.filter(|line| labels.iter().all(|label| line.contains(label)));
        chosen
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    /// Waits until the sum of these series is exactly `value`.
    pub async fn wait_for_metric(&self, name: &str, labels: &[&str], value: f64) {
        let what = format!("{name} {labels:?} is {value}");
        super::eventually(&what, async || self.metric(name, labels).await == value).await;
    }

    pub async fn degraded(&self) -> f64 {
        self.metric("penstock_degraded_answers_total", &[]).await
    }
}
