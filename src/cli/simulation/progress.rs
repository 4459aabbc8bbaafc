//! What a replay says on standard error while it runs.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use crate::simulator::log::Event;

const CLEAR_LINE: &str = "\r\x1b[K";

pub(super) struct Progress {
    on_terminal: bool,
    shown_at: Instant,
}

impl Progress {
    pub(super) fn new() -> Self {
        Self {
            on_terminal: std::io::stderr().is_terminal(),
            shown_at: Instant::now(),
        }
    }

    /// A terminal gets one line that is rewritten, and anything else a new line now and then.
    pub(crate) fn show(&mut self, event: Event) {
        let (pause, end) = if self.on_terminal {
            (Duration::from_millis(100), "")
        } else {
            (Duration::from_secs(5), "\n")
        };
        match event {
            Event::Unreadable(problem) => self.write(&format!("{problem}\n")),
            Event::Progress { .. } if self.shown_at.elapsed() < pause => {}
            Event::Progress { requests, share } => {
                let share = share.map(|share| format!(", {:.0}%", 100.0 * share.min(1.0)));
                self.write(&format!(
                    "Read {requests} requests{}{end}",
                    share.unwrap_or_default()
                ));
                self.shown_at = Instant::now();
            }
        }
    }

    fn write(&self, text: &str) {
        let text = [if self.on_terminal { CLEAR_LINE } else { "" }, text].concat();
        // The report counts the unreadable lines too, so it goes on when nobody reads this.
        let _ = std::io::stderr().write_all(text.as_bytes());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.write("");
    }
}
