//! One thread at the lowest priority, so that its work takes only the time that decisions leave.

use std::sync::OnceLock;
use std::sync::mpsc::{SyncSender, sync_channel};

use tokio::sync::oneshot;

const MOST_WAITING: usize = 16;

type Job<S> = Box<dyn FnOnce(&mut S) + Send>;

/// The thread starts with its first job, owns an `S`, and ends when this is dropped.
pub(super) struct Background<S>(OnceLock<SyncSender<Job<S>>>);

impl<S: Default + 'static> Background<S> {
    pub(super) fn new() -> Self {
        Self(OnceLock::new())
    }

    /// `None` if too many jobs are waiting. A job whose answer nobody awaits any more is skipped.
    pub(super) fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut S) -> T + Send + 'static,
    ) -> Option<oneshot::Receiver<T>> {
        let (answer, answered) = oneshot::channel();
        let job = move |state: &mut S| {
            if !answer.is_closed() {
                drop(answer.send(job(state)));
            }
        };
        self.0
            .get_or_init(start)
            .try_send(Box::new(job))
            .ok()
            .map(|()| answered)
    }
}

fn start<S: Default + 'static>() -> SyncSender<Job<S>> {
    let (sender, jobs) = sync_channel::<Job<S>>(MOST_WAITING);
    let started = std::thread::Builder::new()
        .name("simulator".to_owned())
        .spawn(move || {
            // Elsewhere this would lower the whole process.
            #[cfg(target_os = "linux")]
            if let Err(error) = rustix::process::setpriority_process(None, 19) {
                tracing::warn!(%error, "the simulator runs at the same priority as decisions");
            }
            let mut state = S::default();
            jobs.into_iter().for_each(|job| job(&mut state));
        });
    if let Err(error) = started {
        tracing::warn!(%error, "cannot start the simulator's thread");
    }
    sender
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    #[test]
    fn turns_away_jobs_past_its_queue_and_skips_abandoned_ones() {
        let (background, (started, has_started), (release, released)) =
            (Background::<u32>::new(), channel(), channel());
        let _busy = background.run(move |_| (started.send(()), released.recv()));
        has_started.recv().unwrap();
        let count = || {
            background.run(|runs| {
                *runs += 1;
                *runs
            })
        };
        let mut waiting: Vec<_> = (0..MOST_WAITING).map(|_| count().unwrap()).collect();
        assert!(count().is_none());
        let last = waiting.pop().unwrap();
        waiting.truncate(2);
        release.send(()).unwrap();
        assert_eq!(last.blocking_recv(), Ok(3));
    }
}
