//! Reads the logs on one thread, while another takes their requests in order of time.
//!
//! Most logs are nearly in order, and are read once. Any other is read again, and sorted.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::sync_channel;

use anyhow::{Context, Result, bail, ensure};

use super::file::{Line, LogFile};
use super::format::Format;
use super::lacks::Lacks;
use super::mapping::Mapping;
use super::options::LogOptions;
use super::record::{Place, Record};
use super::reorder::{OutOfOrder, Reorder};
use super::spool::Spool;
use super::summary::{Problem, Summary};
use crate::model::text::printable;

/// With this many unreadable lines and not one readable, a file is not what it was taken for.
const HOPELESS_AFTER: u64 = 20;
const PROGRESS_EVERY: u64 = 1 << 16;
const SORTING_FAILED: &str = "cannot sort the log on disk; TMPDIR names the folder for that";
const ONLY_PRIVATE: &str = "The first addresses are all private. If they are those of load balancers, take the \
    callers' with --descriptor remote_address=x_forwarded_for and --trusted-hops.";

/// What happens while logs are read.
pub(crate) enum Event<'a> {
    Unreadable(&'a Problem),
    /// The share is unknown for a pipe.
    Progress {
        requests: u64,
        share: Option<f64>,
    },
}

pub(crate) trait Consumer: Send {
    fn take(&mut self, record: Record);
}

/// `start` makes a consumer that has seen nothing. It is called again if the logs must be sorted.
pub(crate) fn read_in_order<C: Consumer>(
    mapping: &Mapping,
    options: &LogOptions,
    start: impl Fn() -> C,
    tell: impl FnMut(Event),
) -> Result<(C, Summary)> {
    let mut reader = Reader {
        mapping,
        options,
        total_bytes: total_bytes(options)?,
        told_up_to: Place::default(),
        tell,
    };
    // A pipe cannot be read again.
    if reader.total_bytes.is_some() {
        match consume(start(), |send| reader.read_nearly_ordered(send)) {
            Err(error) if error.is::<OutOfOrder>() => {}
            finished => return finished,
        }
    }
    consume(start(), |send| reader.read_and_sort(send))
}

/// `None` unless all are plain files.
fn total_bytes(options: &LogOptions) -> Result<Option<u64>> {
    let mut seen = HashSet::new();
    for path in &options.paths {
        let is_new = seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone()));
        ensure!(is_new, "{} is given twice", path.display());
    }
    let size = |path: &std::path::PathBuf| {
        path.metadata()
            .ok()
            .filter(|file| file.is_file())
            .map(|file| file.len())
    };
    Ok(options.paths.iter().map(size).sum())
}

fn consume<C: Consumer>(
    mut consumer: C,
    read: impl FnOnce(&dyn Fn(Vec<Record>)) -> Result<Summary>,
) -> Result<(C, Summary)> {
    let (sender, batches) = sync_channel::<Vec<Record>>(2);
    let summary = std::thread::scope(|scope| {
        scope.spawn(|| {
            batches
                .into_iter()
                .flatten()
                .for_each(|record| consumer.take(record))
        });
        // Sending fails only if the other thread has panicked, which the scope passes on.
        read(&move |batch| drop(sender.send(batch)))
    })?;
    Ok((consumer, summary))
}

struct Reader<'a, T> {
    mapping: &'a Mapping,
    options: &'a LogOptions,
    total_bytes: Option<u64>,
    /// The last unreadable line that was told of, so that a second reading repeats none.
    told_up_to: Place,
    tell: T,
}

impl<T: FnMut(Event)> Reader<'_, T> {
    fn read_nearly_ordered(&mut self, send: &dyn Fn(Vec<Record>)) -> Result<Summary> {
        let mut reorder = Reorder::new(self.options.reorder.micros());
        let summary = self.read_all(|record| {
            reorder.push(record)?.map(send);
            Ok(())
        })?;
        send(reorder.finish()?);
        Ok(summary)
    }

    fn read_and_sort(&mut self, send: &dyn Fn(Vec<Record>)) -> Result<Summary> {
        let mut spool = Spool::new();
        let summary = self.read_all(|record| spool.push(record).context(SORTING_FAILED))?;
        spool.merge(send).context(SORTING_FAILED)?;
        Ok(summary)
    }

    /// Gives the records to `take` in the order of their lines.
    fn read_all(&mut self, mut take: impl FnMut(Record) -> Result<()>) -> Result<Summary> {
        let name = |path: &std::path::PathBuf| printable(path.as_os_str().as_encoded_bytes(), 200);
        let mut summary = Summary::of_files(self.options.paths.iter().map(name).collect());
        let bytes_read = Arc::new(AtomicU64::new(0));
        let mut lacks = Lacks::new(self.mapping);
        let mut names_by_start = HashMap::new();
        for index in 0..summary.files.len() {
            let name = summary.files[index].clone();
            let mut read = || {
                let Some(mut file) =
                    LogFile::open(index, self.mapping, self.options, bytes_read.clone())?
                else {
                    return Ok(());
                };
                let requests_before = summary.requests;
                self.read_file(&mut file, &mut summary, &bytes_read, &mut take)?;
                let had_requests = summary.requests > requests_before;
                if had_requests
                    && let Some(twin) = names_by_start.insert(file.hash_of_start, name.clone())
                {
                    bail!("it has the same lines as {twin}, which would count twice");
                }
                lacks.look_at(&file, &name, had_requests)
            };
            read().with_context(|| format!("cannot read {name}"))?;
        }

        let conditions = self.options.conditions.len();
        ensure!(
            summary.requests + summary.left_out > 0,
            "there is no request that can be read"
        );
        lacks.refuse(0..conditions)?;
        ensure!(summary.requests > 0, "--where leaves out every request");
        lacks.refuse(conditions..self.mapping.fields.len())?;
        summary.notes.extend(lacks.notes);
        if conditions > 0 && summary.left_out == 0 {
            summary
                .notes
                .push("--where left out no request.".to_owned());
        }
        summary.finish();
        Ok(summary)
    }

    fn read_file(
        &mut self,
        file: &mut LogFile,
        summary: &mut Summary,
        bytes_read: &AtomicU64,
        take: &mut impl FnMut(Record) -> Result<()>,
    ) -> Result<()> {
        let readable = |summary: &Summary| summary.requests + summary.left_out;
        let (readable_before, unreadable_before) = (readable(summary), summary.unreadable);
        while let Some((place, line)) = file.next()? {
            match line {
                Line::Request(record) => {
                    summary.count_request(&record);
                    take(record)?;
                }
                Line::LeftOut => summary.left_out += 1,
                Line::NoRequest => {
                    summary.other_lines += 1;
                    summary.first_other_line.get_or_insert(place);
                }
                Line::Unreadable(cause) => {
                    self.note_unreadable(place, cause, summary);
                    let is_hopeless = readable(summary) == readable_before
                        && summary.unreadable == unreadable_before + HOPELESS_AFTER;
                    ensure!(
                        !is_hopeless,
                        "none of the first {HOPELESS_AFTER} lines can be read"
                    );
                }
            }
            if place.line().is_multiple_of(PROGRESS_EVERY) {
                let share = self
                    .total_bytes
                    .map(|total| bytes_read.load(Ordering::Relaxed) as f64 / total as f64);
                (self.tell)(Event::Progress {
                    requests: summary.requests,
                    share,
                });
            }
        }
        summary.read_as.insert(file.describe());
        if file.has_only_private_addresses() {
            summary.read_as.insert(ONLY_PRIVATE.to_owned());
        }
        if let Format::Csv(header) = &file.format
            && !header.title.is_empty()
        {
            let lines: Vec<_> = header.title.iter().map(u64::to_string).collect();
            summary.notes.push(format!(
                "Taken for a title, and skipped: line {}.",
                lines.join(", ")
            ));
        }
        Ok(())
    }

    fn note_unreadable(&mut self, place: Place, cause: String, summary: &mut Summary) {
        let problem = Problem {
            line: summary.name(place),
            cause,
        };
        if place > self.told_up_to {
            self.told_up_to = place;
            (self.tell)(Event::Unreadable(&problem));
        }
        summary.count_unreadable(problem);
    }
}
