//! Replays a log against a policy: lines are read, put in order of time, and decided as the service would.
//!
//! Memory follows the callers whose counters hold something, not the length of the log.

mod callers;
mod findings;
mod log;
mod mapping;
mod reorder;
mod tally;
mod time;

use std::io::Read;
use std::sync::mpsc::{SyncSender, sync_channel};

use anyhow::{Result, bail, ensure};
use jiff::tz::TimeZone;

pub use self::findings::{Findings, Problem};
use self::log::{Log, Record};
pub use self::mapping::DescriptorFields;
use self::mapping::Mapping;
use self::reorder::Reorder;
use self::tally::Tally;
pub use self::time::TimeFormat;
use crate::algorithm::Period;
use crate::policy::Policy;

/// With this many unreadable lines and not one readable, the file is not what it was taken for.
const HOPELESS_AFTER: u64 = 20;
const PROGRESS_EVERY: u64 = 1 << 16;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "replay")]
pub struct Options {
    /// The policy's domain, if it has several
    #[arg(long)]
    pub domain: Option<String>,
    /// A descriptor that each line sends; may be repeated [default: the policy's keys, from fields of the same name]
    ///
    /// Each entry is KEY=FIELD, or KEY for a field of that name, or KEY:=VALUE for a constant.
    #[arg(long = "descriptor", value_name = "KEY=FIELD,...")]
    pub descriptors: Vec<DescriptorFields>,
    /// The field with each request's cost [default: 1]
    #[arg(long, value_name = "FIELD")]
    pub cost: Option<String>,
    /// The field with the time [default: timestamp, start_time, datetime, time, ts or date]
    #[arg(long, value_name = "FIELD")]
    pub time: Option<String>,
    /// For times that could be read two ways: seconds, milliseconds, or a pattern such as '%d/%m/%Y %H:%M:%S'
    #[arg(long, value_name = "FORMAT")]
    pub time_format: Option<TimeFormat>,
    /// The zone of times that name none
    #[arg(long, value_name = "ZONE", default_value = "UTC", value_parser = TimeZone::get)]
    pub time_zone: TimeZone,
    /// How far out of order a line may be
    #[arg(long, value_name = "PERIOD", default_value = "1m")]
    pub reorder: Period,
    /// How many of its most refused callers to list for each rule
    #[arg(long, value_name = "COUNT", default_value_t = 5)]
    pub top: usize,
    /// Show descriptor values whole; they may be credentials
    #[arg(long)]
    pub reveal: bool,
}

/// What happens while a log is read.
pub enum Event<'a> {
    Unreadable(&'a Problem),
    Progress { lines: u64, bytes: u64 },
}

pub fn replay(
    policy: &Policy,
    input: impl Read,
    options: &Options,
    tell: impl FnMut(Event),
) -> Result<Findings> {
    let (mapping, mut findings) = (Mapping::new(policy, options)?, Findings::default());
    let log = Log::open(input, &mapping, options, &mut findings.notes)?;
    let (mut tally, (batches, received)) =
        (Tally::new(policy, &mapping), sync_channel::<Vec<Record>>(1));
    // Reading and deciding take about as long as each other, so each gets a thread.
    std::thread::scope(|scope| {
        scope.spawn(|| {
            received
                .into_iter()
                .flatten()
                .for_each(|record| tally.decide(record))
        });
        read(
            log,
            Reorder::new(options.reorder.micros()),
            batches,
            &mut findings,
            tell,
        )
    })?;
    tally.finish(options, &mut findings);
    Ok(findings)
}

fn read(
    mut log: Log<impl Read>,
    mut reorder: Reorder,
    batches: SyncSender<Vec<Record>>,
    findings: &mut Findings,
    mut tell: impl FnMut(Event),
) -> Result<()> {
    let mut readable = 0_u64;
    while let Some(line) = log.next()? {
        match line {
            Ok(record) => {
                if let Some(batch) = reorder.push(record) {
                    batches.send(batch)?;
                }
                readable += 1;
                if readable.is_multiple_of(PROGRESS_EVERY) {
                    tell(Event::Progress {
                        lines: readable + findings.unreadable,
                        bytes: log.bytes_read(),
                    });
                }
            }
            Err(problem) => {
                tell(Event::Unreadable(&problem));
                findings.count_unreadable(problem);
                if readable == 0 && findings.unreadable == HOPELESS_AFTER {
                    bail!("none of the first {HOPELESS_AFTER} lines can be read");
                }
            }
        }
    }
    ensure!(readable > 0, "it has no request that can be read");
    Ok(batches.send(reorder.finish())?)
}
