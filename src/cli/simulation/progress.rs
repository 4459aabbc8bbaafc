//! What a replay says on standard error while it runs.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use crate::simulator::replay::Event;

const CLEAR_LINE: &str = "\r\x1b[K";

pub(super) struct Progress {
    /// Unknown for a pipe.
    total_bytes: Option<u64>,
    on_terminal: bool,
    shown_at: Instant,
}

impl Progress {
    pub(super) fn new(total_bytes: Option<u64>) -> Self {
        Self {
            total_bytes,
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
            Event::Progress { lines, bytes } => {
                let share = self
                    .total_bytes
                    .map(|total| format!(", {}%", (100 * bytes / total.max(1)).min(100)));
                self.write(&format!(
                    "Read {lines} lines{}{end}",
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
