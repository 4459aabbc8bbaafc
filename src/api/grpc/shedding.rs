//! Which calls of one connection have waited too long to be worth deciding.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::wire::timeout_of;
use crate::api::decider::{Call, Decider};
use crate::limiter::{Request, Timing};
use crate::net::Intake;

/// How long after it last shed a call a connection still counts as overloaded.
const OVERLOADED_FOR: Duration = Duration::from_millis(100);

pub(super) struct Shedder {
    pub intake: Arc<Intake>,
    last_shed: Mutex<Option<Instant>>,
}

impl Shedder {
    pub(super) fn new(intake: Arc<Intake>) -> Self {
        Self {
            intake,
            last_shed: Mutex::new(None),
        }
    }

    /// Begins a call that `arrived` at that time: it is either shed, or taken on as work.
    pub(super) fn begin(
        &self,
        decider: &Decider,
        headers: &HeaderMap,
        request: &Request,
        arrived: Instant,
    ) -> Call {
        let timing = Timing {
            arrived,
            timeout: timeout_of(headers),
        };
        let mut call = decider.begin(headers, timing);
        call.is_shed = self.sheds(timing, Instant::now());
        if !call.is_shed {
            call.work = Some(self.intake.take_on(request.descriptors.len()));
        }
        call
    }

    /// A call is shed once its client has stopped waiting.
    ///
    /// Under lasting overload that alone would leave every other call at the very end of its time,
    /// with none left for Redis or for the way back. So then a call is shed after a quarter of it.
    /// The thread decides as many calls either way, but those that it decides have waited less.
    fn sheds(&self, timing: Timing, now: Instant) -> bool {
        let Some(timeout) = timing.timeout else {
            return false;
        };
        let waited = now - timing.arrived;
        if waited < timeout / 4 {
            return false;
        }
        let mut last_shed = self.last_shed.lock();
        let is_overloaded = last_shed.is_some_and(|at| now - at < OVERLOADED_FOR);
        let sheds = waited >= timeout || is_overloaded;
        if sheds {
            *last_shed = Some(now);
        }
        sheds
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::BusyConnections;

    #[test]
    fn sheds_at_the_timeout_and_under_lasting_overload_after_a_quarter() {
        let shedder = Shedder::new(Intake::new(BusyConnections::default()));
        let start = Instant::now();
        let sheds = |(arrived, now)| {
            let timing = Timing {
                arrived: start + Duration::from_millis(arrived),
                timeout: Some(Duration::from_millis(20)),
            };
            shedder.sheds(timing, start + Duration::from_millis(now))
        };
        let calls = [(0, 19), (0, 20), (20, 24), (20, 25), (200, 219)];
        assert_eq!(calls.map(sheds), [false, true, false, true, false]);
        assert!(!shedder.sheds(
            Timing {
                arrived: start,
                timeout: None
            },
            start + Duration::from_hours(1)
        ));
    }
}
