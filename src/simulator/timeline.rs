//! A run as a picture, for the console and for reports: verdicts above, the level below.
//!
//! Positions across are percentages, so it fills any width without a script, and its text keeps its
//! size.

use serde::Serialize;

use super::Run;
use super::gate::Gate;
use super::words::{decimal, unit_for};
use crate::model::clock::Micros;

/// Requests closer together than one part in this many are drawn as one.
const COLUMNS: u64 = 1_000;
const LEVEL_SAMPLES: u64 = 500;
const MOST_WINDOWS: u64 = 24;
const MOST_TICKS: u64 = 8;

#[derive(Serialize)]
pub struct Timeline {
    /// The times at the left and right edges.
    pub from: Micros,
    pub until: Micros,
    /// Holds no text from users. `document/theme.css` styles it.
    pub svg: String,
}

impl Timeline {
    pub fn of(run: &Run) -> Self {
        let (from, last) = run.span();
        let mut timeline = Self {
            from,
            until: last.max(from + 1),
            svg: String::new(),
        };
        let capacity = run.limit.capacity;
        timeline.svg = format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" class="timeline" width="100%" height="252" aria-hidden="true">
<text y="12">Verdicts: 200 above the line, 429 below</text><line class="axis" x2="100%" y1="52" y2="52"/>
<text y="108">Level: what is left of {capacity}</text><line class="grid" x2="100%" y1="118" y2="118"/>
{}{}{}<line class="axis" x2="100%" y1="228" y2="228"/>{}</svg>"#,
            timeline.window_ends(run),
            timeline.verdicts(run),
            timeline.level(run),
            timeline.ticks(),
        );
        timeline
    }

    fn percent(&self, at: Micros) -> f64 {
        100.0 * (at - self.from) as f64 / (self.until - self.from) as f64
    }

    /// The time that lies `step` of `steps` across.
    fn across(&self, step: u64, steps: u64) -> Micros {
        let length = self.until - self.from;
        self.from + length / steps * step + length % steps * step / steps
    }

    fn line(&self, class: &str, at: Micros, top: u8, bottom: u8) -> String {
        let x = self.percent(at);
        format!(r#"<line class="{class}" x1="{x:.2}%" x2="{x:.2}%" y1="{top}" y2="{bottom}"/>"#)
    }

    fn window_ends(&self, run: &Run) -> String {
        let period = run.limit.period.micros();
        let (first, last) = (self.from / period, self.until / period);
        let shown = if last - first <= MOST_WINDOWS {
            first..last
        } else {
            0..0
        };
        shown
            .map(|window| self.line("window", (window + 1) * period, 20, 228))
            .collect()
    }

    fn verdicts(&self, run: &Run) -> String {
        let column = ((self.until - self.from) / COLUMNS).max(1);
        let lane = |allowed, class, top, bottom| {
            let mut times: Vec<_> = run
                .replies
                .iter()
                .filter(|reply| reply.allowed == allowed)
                .map(|reply| reply.at)
                .collect();
            times.dedup_by_key(|at| *at / column);
            times
                .into_iter()
                .map(|at| self.line(class, at, top, bottom))
                .collect::<String>()
        };
        lane(true, "allowed", 25, 47) + &lane(false, "refused", 57, 79)
    }

    /// Asks a fresh counter the same requests, and reads it between them.
    fn level(&self, run: &Run) -> String {
        let (mut gate, mut points) = (Gate::new(run.limit.clone()), String::new());
        let mut plot = |gate: &Gate, at| {
            let used = 100.0 * (1.0 - gate.level(at) / run.limit.capacity as f64);
            points += &format!("{:.2},{used:.1} ", self.percent(at));
        };
        let every_step_shows = run.accepted().count() as u64 <= COLUMNS;
        let mut accepted = run.accepted().peekable();
        for sample in (0..=LEVEL_SAMPLES).map(|step| self.across(step, LEVEL_SAMPLES)) {
            while let Some(reply) = accepted.next_if(|reply| reply.at <= sample) {
                every_step_shows.then(|| plot(&gate, reply.at));
                gate.ask(reply.at);
                every_step_shows.then(|| plot(&gate, reply.at));
            }
            plot(&gate, sample);
        }
        format!(
            r#"<svg y="118" height="110" viewBox="0 0 100 100" preserveAspectRatio="none">
<polygon class="level-area" points="0,100 {points}100,100"/><polyline class="level" points="{points}"/></svg>"#
        )
    }

    /// At round times.
    fn ticks(&self) -> String {
        let least = (self.until - self.from) / MOST_TICKS + 1;
        let (unit, symbol) = unit_for(self.until);
        let mut steps = (0..8)
            .flat_map(|zeros| [1, 2, 5].map(|digit| digit * 10_u64.pow(zeros) * unit / 1_000));
        let step = steps.find(|step| *step >= least).unwrap_or(least);
        let tick = |index: u64| {
            let at = index * step;
            // A narrow screen has room for only every other label.
            let class = if index % 2 == 1 { "minor" } else { "" };
            let x = self.percent(at);
            let anchor = match x {
                ..5.0 => "start",
                95.0.. => "end",
                _ => "middle",
            };
            let time = decimal(at as f64 / unit as f64, 3);
            let label = format!(
                r#"<text class="{class}" x="{x:.2}%" y="246" text-anchor="{anchor}">{time}{symbol}</text>"#
            );
            self.line("axis", at, 228, 233) + &label
        };
        (self.from.div_ceil(step)..=self.until / step)
            .map(tick)
            .collect()
    }
}
