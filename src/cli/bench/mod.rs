//! `bench`: load for any service that speaks Envoy's rate-limit API.

mod client;
mod report;
mod schedule;
mod workload;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures_util::future::join_all;
use parking_lot::Mutex;

use self::client::{Client, Protocol, Replica};
use self::report::Tally;
use self::schedule::Schedule;
use self::workload::Workload;
use super::arguments::{TlsArgs, duration};
use super::output::{self, Format, say};
use crate::model::text::count;
use crate::net::{self, Address};

/// Load any Envoy-compatible rate-limit service, and measure it
///
/// The calls are real and spend real limits, so give them a domain of their own. Exits with 1 if
/// any call failed.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  penstock bench --domain demo --duration 10s
  penstock bench --domain shop --descriptor 'tenant=acme,user=u-{}' --rate 20000
  penstock bench --domain shop --descriptor 'remote_address={ip}' --timeout 20ms")]
pub(super) struct Bench {
    /// The service's gRPC address; repeat it for several replicas
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8081")]
    grpc: Vec<Address>,
    /// Call /json at this HTTP address instead, one call at a time on each connection
    #[arg(long, value_name = "ADDR", conflicts_with_all = ["grpc", "depth"])]
    json: Vec<Address>,
    #[command(flatten)]
    workload: Workload,
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    connections: u16,
    /// Calls in flight on each connection
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    depth: u16,
    /// Calls a second on a fixed schedule, with latency counted from when each was due [default:
    /// full speed]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    #[arg(long, default_value = "5s", value_parser = duration)]
    duration: Duration,
    /// Stop after this many calls, if that comes sooner
    #[arg(long)]
    calls: Option<u64>,
    /// Sent as each call's deadline; slower answers count as late. Envoy's default is 20ms
    #[arg(long, default_value = "2s", value_parser = duration)]
    timeout: Duration,
    /// Threads that make the load
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1_024))]
    threads: u16,
    #[command(flatten)]
    tls: TlsArgs,
    #[arg(long, default_value = "text")]
    format: Format,
}

/// What the callers of one thread share.
struct Run<'a> {
    schedule: &'a Schedule,
    workload: &'a Workload,
    timeout: Duration,
    tally: &'a Mutex<Tally>,
}

impl Bench {
    pub(super) fn run(self) -> Result<ExitCode> {
        net::raise_open_file_limit();
        let (protocol, addresses, depth) = if self.json.is_empty() {
            (Protocol::Grpc, &self.grpc, self.depth)
        } else {
            (Protocol::Json, &self.json, 1)
        };
        let tls = net::ClientTls::from(self.tls);
        let targets = addresses
            .iter()
            .map(|address| Replica::new(protocol, address, &tls, self.timeout).map(Arc::new));
        let targets = targets.collect::<Result<Vec<_>>>()?;

        // Everything connects before the clock starts.
        let threads = usize::from(self.threads.min(self.connections));
        let connect = |thread| {
            let runtime = net::runtime()?;
            let ours = targets
                .iter()
                .cycle()
                .take(self.connections.into())
                .skip(thread)
                .step_by(threads);
            let clients = ours
                .map(|target| runtime.block_on(Client::connect(target.clone())))
                .collect::<Result<Vec<_>>>()?;
            Ok((runtime, clients))
        };
        let prepared = (0..threads).map(connect).collect::<Result<Vec<_>>>()?;
        let tallies = (0..threads)
            .map(|_| Tally::new().map(Mutex::new))
            .collect::<Result<Vec<_>>>()?;
        let schedule = Schedule::new(self.rate, self.duration, self.calls);
        let elapsed = std::thread::scope(|scope| {
            let run = |tally| Run {
                schedule: &schedule,
                workload: &self.workload,
                timeout: self.timeout,
                tally,
            };
            let callers = prepared.into_iter().zip(tallies.iter().map(run));
            let callers: Vec<_> = callers
                .map(|((runtime, clients), run)| {
                    scope.spawn(move || runtime.block_on(run.drive(&clients, depth)))
                })
                .collect();
            scope.spawn(|| schedule.pace());
            while !callers.iter().all(|thread| thread.is_finished()) {
                std::thread::sleep(Duration::from_millis(100));
                show_progress(&tallies, &schedule);
            }
            schedule.close();
            callers
                .into_iter()
                .try_fold(Duration::ZERO, |longest, thread| {
                    thread.join().map(|took| longest.max(took))
                })
        });
        show_line("");
        let elapsed = elapsed.map_err(|_| anyhow!("a thread of the load failed"))?;
        let report = Tally::sum(&tallies)?.report(elapsed, &schedule);
        if let unmatched @ 1.. = targets
            .iter()
            .map(|target| target.unmatched.load(Ordering::Relaxed))
            .sum::<u64>()
        {
            eprintln!(
                "note: {} matched no limit; check --domain and --descriptor",
                count(unmatched, "call")
            );
        }
        match self.format {
            Format::Json => output::json(&report)?,
            Format::Text => say(&report)?,
        }
        Ok(if report.errors == 0 {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}

impl Run<'_> {
    /// Returns how long after the start the last answer came.
    async fn drive(&self, clients: &[Client], depth: u16) -> Duration {
        let callers = clients
            .iter()
            .flat_map(|client| (0..depth).map(|_| self.call_in_turn(client)));
        // A service that has stopped answering must not hold the report back.
        let give_up = self.schedule.ends() + self.timeout + Duration::from_secs(3);
        let _ = tokio::time::timeout_at(give_up.into(), join_all(callers)).await;
        self.schedule.elapsed()
    }

    async fn call_in_turn(&self, client: &Client) {
        while let Some((number, due)) = self.schedule.next().await {
            let outcome = client.call(self.workload.request(number)).await;
            let (latency, failed) = (
                Instant::now().saturating_duration_since(due),
                outcome.is_err(),
            );
            self.tally
                .lock()
                .count(outcome, latency, latency > self.timeout);
            if failed {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
    }
}

fn show_progress(tallies: &[Mutex<Tally>], schedule: &Schedule) {
    let (answered, seconds) = (
        tallies
            .iter()
            .map(|tally| tally.lock().finished())
            .sum::<u64>(),
        schedule.elapsed().as_secs_f64(),
    );
    show_line(&format!(
        "{seconds:.1} s: {answered} calls, {:.0} a second",
        answered as f64 / seconds
    ));
}

fn show_line(text: &str) {
    if std::io::stderr().is_terminal() {
        eprint!("\r\x1b[K{text}");
    }
}
