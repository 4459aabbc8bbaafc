//! Keeps count of the lanes that wait for a node's return, and tells the log of outages.

use parking_lot::Mutex;

use super::address::Node;
use crate::model::throttle::Throttle;

pub(super) struct Breakers {
    state: Mutex<State>,
    warnings: Throttle,
}

#[derive(Default)]
struct State {
    open: usize,
    /// The log's last word is that Redis is unavailable.
    is_announced: bool,
}

impl Breakers {
    pub(super) fn new() -> Self {
        metrics::gauge!("penstock_redis_open_breakers").increment(0);
        Self {
            state: Mutex::default(),
            warnings: Throttle::new(),
        }
    }

    pub(super) fn any_open(&self) -> bool {
        self.state.lock().open > 0
    }

    pub(super) fn open(&self) {
        self.state.lock().open += 1;
        metrics::gauge!("penstock_redis_open_breakers").increment(1);
    }

    /// Logs why a breaker is open, at most once in ten seconds.
    pub(super) fn warn(&self, node: &Node, error: &str) {
        let mut state = self.state.lock();
        if let Some(times) = self.warnings.admit() {
            state.is_announced = true;
            tracing::warn!(times, %node, error, "Redis is unavailable; answering by the failure mode");
        }
    }

    /// Every outage that was logged gets its end logged too, however soon that follows the last.
    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.open -= 1;
        if state.open == 0 && state.is_announced {
            state.is_announced = false;
            // It is a warning, so that no level shows an outage without its end.
            tracing::warn!("Redis is back");
        }
        metrics::gauge!("penstock_redis_open_breakers").decrement(1);
    }
}

/// A breaker for a failure that no lane is there to notice.
pub(super) struct Breaker<'a> {
    breakers: &'a Breakers,
    pub is_open: bool,
}

impl<'a> Breaker<'a> {
    pub(super) fn new(breakers: &'a Breakers) -> Self {
        Self {
            breakers,
            is_open: false,
        }
    }

    pub(super) fn set(&mut self, is_open: bool) {
        match (std::mem::replace(&mut self.is_open, is_open), is_open) {
            (false, true) => self.breakers.open(),
            (true, false) => self.breakers.close(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_logs_last_word_after_an_outage_is_that_redis_is_back() {
        let log = tempfile::NamedTempFile::new().unwrap();
        let subscriber = tracing_subscriber::fmt()
            .with_writer(log.reopen().unwrap())
            .finish();
        let _logging = tracing::subscriber::set_default(subscriber);
        let breakers = Breakers::new();
        for (down_tenths, up_seconds) in [(90, 5), (15, 1), (5, 0)] {
            breakers.open();
            for _ in 0..down_tenths {
                breakers.warn(&Node::Tcp("redis".to_owned(), 6379), "no answer");
                tokio::time::advance(Duration::from_millis(100)).await;
            }
            breakers.close();
            tokio::time::advance(Duration::from_secs(up_seconds)).await;
        }
        let log = std::fs::read_to_string(log.path()).unwrap();
        let says_back: Vec<_> = log
            .lines()
            .map(|line| line.contains("Redis is back"))
            .collect();
        // The third outage came too soon after the second to be logged at all.
        assert_eq!(says_back, [false, true, false, true], "{log}");
    }
}
