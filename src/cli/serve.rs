//! `serve` and `demo`, and the run of the service from start to exit.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;

use super::output::say;
use super::settings::{Settings, environment};
use crate::clock::Clock;
use crate::limiter::Engine;
use crate::policy::Policy;
use crate::server::telemetry::{LogFormat, Metrics, Traces};
use crate::server::{Address, Addresses, Feed, Server};
use crate::store::redis::Secret;

const DEMO_POLICY: &str = include_str!("demo.yaml");

/// Run the service
///
/// Settings come from the defaults, then --config, then PENSTOCK_* variables, then flags. The policy is read again
/// when it changes, and on SIGHUP.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  penstock serve --policy policy.yaml
  penstock serve --policy policies/ --redis redis://localhost:6379 --grpc :8081 --http :8080")]
pub(super) struct Serve {
    /// A policy file, or a folder of them
    #[arg(long, value_name = "PATH")]
    policy: Option<PathBuf>,
    /// Take policies from this xDS server instead
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "policy")]
    xds: Option<String>,
    #[command(flatten)]
    flags: Flags,
}

/// Run the service with an example policy, and print a request to try
#[derive(clap::Args)]
#[command(after_help = "Example:\n  penstock demo --http 127.0.0.1:9080")]
pub(super) struct Demo {
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
struct Flags {
    /// Keep counters in Redis, not in memory: redis://, rediss://, redis+unix://, redis+cluster:// or redis+sentinel://
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// For ShouldRateLimit: HOST:PORT, :PORT, unix:PATH or off [default: 127.0.0.1:8081]
    #[arg(long, value_name = "ADDR")]
    grpc: Option<Address>,
    /// For /json, /healthcheck, /ready and /metrics [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR")]
    http: Option<Address>,
    /// For the console and the admin API; beyond loopback it needs PENSTOCK_ADMIN_TOKEN [default: 127.0.0.1:6070]
    #[arg(long, value_name = "ADDR")]
    admin: Option<Address>,
    /// [default: text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
    /// A settings file, in YAML
    #[arg(long, value_name = "FILE", env = "PENSTOCK_CONFIG")]
    config: Option<PathBuf>,
}

impl Flags {
    fn launch(self) -> Result<Launch> {
        let (mut settings, notes) =
            Settings::default().load(self.config.as_deref(), &environment())?;
        settings.redis.url = self.redis.map(Secret).or(settings.redis.url);
        settings.grpc.address = self.grpc.unwrap_or(settings.grpc.address);
        settings.http.address = self.http.unwrap_or(settings.http.address);
        settings.admin.address = self.admin.unwrap_or(settings.admin.address);
        settings.log.format = self.log_format.unwrap_or(settings.log.format);
        Ok(Launch {
            settings,
            notes,
            demo: false,
        })
    }
}

impl Serve {
    pub fn run(self) -> Result<ExitCode> {
        let mut launch = self.flags.launch()?;
        if self.policy.is_some() || self.xds.is_some() {
            let policy = &mut launch.settings.policy;
            (policy.path, policy.xds.server) = (self.policy, self.xds);
        }
        launch.run()
    }
}

impl Demo {
    pub fn run(self) -> Result<ExitCode> {
        let mut launch = Launch {
            demo: true,
            ..self.flags.launch()?
        };
        // No proxy needs time to learn that a demo is stopping.
        launch.settings.shutdown.delay = std::time::Duration::ZERO;
        launch.run()
    }
}

pub(super) struct Launch {
    pub settings: Settings,
    /// Warnings about the settings, for when the log is set up.
    pub notes: Vec<String>,
    pub demo: bool,
}

impl Launch {
    pub fn run(self) -> Result<ExitCode> {
        self.settings.log.install()?;
        self.notes.iter().for_each(|note| tracing::warn!("{note}"));
        raise_open_file_limit();
        let runtime = super::runtime()?;
        let served = runtime.block_on(self.serve());
        // A simulation or a reload in the background must not hold up the exit.
        runtime.shutdown_background();
        served.map(|()| ExitCode::SUCCESS)
    }

    async fn serve(&self) -> Result<()> {
        let settings = &self.settings;
        let [mut terminate, mut interrupt, mut hangup] = [
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::hangup())?,
        ];
        let (metrics, traces) = (
            Metrics::install(&settings.metrics)?,
            Traces::start_exporting(&settings.tracing)?,
        );
        let (policy, feed) = if self.demo {
            Feed::fixed(Policy::parse(DEMO_POLICY, &settings.policy_defaults()))?
        } else {
            Feed::open(&settings.policy, settings.policy_defaults())?
        };
        let engine = Engine::start(policy, settings.engine(), Clock::default()).await?;
        let server =
            Server::start(engine.clone(), settings.server(), metrics, traces.clone()).await?;
        let Addresses {
            grpc,
            http,
            admin,
            metrics,
            debug,
        } = &server.addresses;
        let [metrics, debug_address] =
            [metrics, debug].map(|address| (*address != Address::Off).then(|| address.to_string()));
        tracing::info!(%grpc, %http, %admin, metrics, debug = debug_address, store = engine.describe_store(), "listening");
        if self.demo {
            say(welcome(&server.addresses))?;
        }

        let reload = Arc::new(Notify::new());
        tokio::spawn(feed.run(engine, reload.clone()));
        tokio::spawn(async move {
            while hangup.recv().await.is_some() {
                reload.notify_one();
            }
        });
        // SIGINT comes from a person, who should not have to wait for proxies.
        tokio::select! {
            _ = interrupt.recv() => {}
            () = async {
                terminate.recv().await;
                tracing::info!("stopping");
                server.withdraw().await;
            } => {}
        }
        server.drain().await;
        if let Some(traces) = traces {
            tokio::task::spawn_blocking(move || traces.flush()).await?;
        }
        Ok(())
    }
}

/// The usual soft limit of 1,024 is less than a fleet of proxies connects with.
pub(super) fn raise_open_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}

fn welcome(
    Addresses {
        grpc, http, admin, ..
    }: &Addresses,
) -> String {
    let body = r#"{"domain":"demo","descriptors":[{"entries":[{"key":"user","value":"alice"}]}]}"#;
    format!(
        "
Penstock is running with this policy:

{DEMO_POLICY}
  gRPC     {grpc}
  Metrics  http://{http}/metrics
  Console  http://{admin}/

Run this four times. You get 200 three times, and then 429:

  curl -i http://{http}/json -d '{body}'
"
    )
}
