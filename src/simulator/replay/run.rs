//! Reads a log on one thread while another decides its requests.

use std::io::Read;
use std::sync::mpsc::{SyncSender, sync_channel};

use anyhow::{Result, bail, ensure};

use super::findings::{Findings, Problem};
use super::log::{Log, Record};
use super::mapping::Mapping;
use super::options::Options;
use super::reorder::Reorder;
use super::tally::Tally;
use crate::policy::Policy;

/// With this many unreadable lines and not one readable, the file is not what it was taken for.
const HOPELESS_AFTER: u64 = 20;
const PROGRESS_EVERY: u64 = 1 << 16;

/// What happens while a log is read.
pub(crate) enum Event<'a> {
    Unreadable(&'a Problem),
    Progress { lines: u64, bytes: u64 },
}

pub(crate) fn replay(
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
