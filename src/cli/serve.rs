//! `serve`, `demo` and `drop-in`: the three ways to start the service.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use super::output::say;
use super::settings::environment;
use crate::limiter::Meters;
use crate::model::Secret;
use crate::net::{self, Address, Loss};
use crate::service::{self, Addresses, Launch, Settings};
use crate::telemetry::{Exporters, LogFormat};
use crate::upstream;

const DEMO_POLICY: &str = include_str!("demo.yaml");

/// Run the service
///
/// Settings come from the defaults, then --config, then PENSTOCK_* variables, then flags. The
/// policy is read again when it changes, and on SIGHUP.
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
    /// Keep counters in Redis, not in memory: redis://, rediss://, redis+unix://, redis+cluster://
    /// or redis+sentinel://
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// Without Redis, keep grants and counters in this file across a restart
    #[arg(long, value_name = "FILE", conflicts_with = "redis")]
    state_file: Option<PathBuf>,
    /// For ShouldRateLimit: HOST:PORT, :PORT, unix:PATH or off [default: 127.0.0.1:8081]
    #[arg(long, value_name = "ADDR")]
    grpc: Option<Address>,
    /// For /check, /auth, /json, /healthcheck, /ready and /metrics [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR")]
    http: Option<Address>,
    /// For the console and the admin API; beyond loopback it needs PENSTOCK_ADMIN_TOKEN [default:
    /// 127.0.0.1:6070]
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
    /// Also returns warnings about the settings, for when the log is set up.
    fn settings(self) -> Result<(Settings, Vec<String>)> {
        let (mut settings, notes) =
            Settings::default().load(self.config.as_deref(), &environment())?;
        let Settings { store, service, .. } = &mut settings;
        store.redis.url = self.redis.map(Secret).or(store.redis.url.take());
        service.state.file = self.state_file.or(service.state.file.take());
        service.grpc.address = self.grpc.unwrap_or(service.grpc.address.clone());
        service.http.address = self.http.unwrap_or(service.http.address.clone());
        service.admin.address = self.admin.unwrap_or(service.admin.address.clone());
        service.log.format = self.log_format.unwrap_or(service.log.format);
        Ok((settings, notes))
    }
}

impl Serve {
    pub(super) fn run(self) -> Result<ExitCode> {
        let (mut settings, notes) = self.flags.settings()?;
        if self.policy.is_some() || self.xds.is_some() {
            settings.service.policy.path = self.policy;
            settings.service.policy.xds.server = self.xds;
        }
        start(settings, &notes, None)
    }
}

impl Demo {
    pub(super) fn run(self) -> Result<ExitCode> {
        let (mut settings, notes) = self.flags.settings()?;
        // No proxy needs time to learn that a demo is stopping.
        settings.service.shutdown.delay = Duration::ZERO;
        settings.service.state.is_throwaway = true;
        start(settings, &notes, Some(DEMO_POLICY))
    }
}

pub(super) fn drop_in() -> Result<ExitCode> {
    let environment = environment();
    let (settings, unread) = upstream::translate(environment.clone())?;
    // Our own variables come last, so that a deployment can take up what is new one setting at a
    // time.
    let file = environment.get("PENSTOCK_CONFIG").map(Path::new);
    let (settings, mut notes) = settings.load(file, &environment)?;
    if !unread.is_empty() {
        notes.push(format!(
            "these variables are set but have no effect: {}",
            unread.join(", ")
        ));
    }
    start(settings, &notes, None)
}

fn start(
    settings: Settings,
    notes: &[String],
    demo_policy: Option<&'static str>,
) -> Result<ExitCode> {
    settings.service.log.install()?;
    for note in notes {
        tracing::warn!("{note}");
    }
    net::raise_open_file_limit();

    let metrics_settings = &settings.service.metrics;
    let mut exporters = Exporters::new(metrics_settings)?;
    let exports = upstream::add_metrics(&mut exporters, metrics_settings)?;
    let metrics = exporters.install()?;
    Loss::publish_zeros();
    std::panic::set_hook(Box::new(|panic| Loss::Panic.note(panic)));
    let launch = Launch {
        fixed_policy: demo_policy,
        metrics,
        meters: Meters::new(metrics_settings, exports.extra, exports.push),
        debug_routes: upstream::debug_routes,
        announce: match demo_policy {
            Some(_) => |addresses| say(welcome(addresses)),
            None => |_| Ok(()),
        },
    };

    let runtime = net::runtime()?;
    let served = runtime.block_on(service::run(settings, launch));
    // A simulation or a reload in the background must not hold up the exit.
    runtime.shutdown_background();
    served.map(|()| ExitCode::SUCCESS)
}

fn welcome(
    Addresses {
        grpc, http, admin, ..
    }: &Addresses,
) -> String {
    format!(
        "
Penstock is running with this policy:

{DEMO_POLICY}
  gRPC     {grpc}
  Metrics  http://{http}/metrics
  Console  http://{admin}/

Run this four times. You get 200 three times, and then 429:

  curl -i http://{http}/check/demo -H 'x-user: alice'
"
    )
}
