//! `top`: one replica's traffic, live.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;

use super::admin::AdminArgs;
use super::output::{Format, say, table};
use crate::admin::api::{self, RefusedView};
use crate::limiter::RuleTotals;
use crate::model::text::printable;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Watch one replica's rates by rule, and the callers it refuses most
///
/// On a terminal it runs until Ctrl-C; otherwise it prints once.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  penstock top\n  penstock top --once --reveal --format json")]
pub(super) struct Top {
    /// How long each measurement lasts
    #[arg(long, default_value = "1s", value_parser = super::arguments::duration)]
    interval: Duration,
    /// Print one measurement and exit
    #[arg(long)]
    once: bool,
    /// How many rules, and how many callers, to show
    #[arg(long, default_value_t = 10)]
    rows: usize,
    /// Show descriptor values whole; they may be credentials
    #[arg(long)]
    reveal: bool,
    #[command(flatten)]
    admin: AdminArgs,
}

#[derive(Serialize)]
struct Frame<'a> {
    rules: Vec<Rates<'a>>,
    refused: &'a [RefusedView],
}

#[derive(Serialize)]
struct Rates<'a> {
    #[serde(flatten)]
    totals: &'a RuleTotals,
    allowed_per_second: f64,
    denied_per_second: f64,
    shadow_denied_per_second: f64,
}

impl Top {
    pub(super) fn run(self) -> Result<ExitCode> {
        let fetch = || {
            self.admin
                .get::<api::Top>(&format!("/api/top?reveal={}", self.reveal))
                .map(|top| (top, Instant::now()))
        };
        let live = !self.once && std::io::stdout().is_terminal();
        let (mut before, mut since) = fetch()?;
        loop {
            std::thread::sleep(self.interval);
            let (after, until) = fetch()?;
            let mut rules = rates(&before.rules, &after.rules, until - since);
            rules.truncate(self.rows);
            let frame = Frame {
                rules,
                refused: &after.refused[..after.refused.len().min(self.rows)],
            };
            match self.admin.format {
                Format::Json => say(serde_json::to_string(&frame)?)?,
                Format::Text => say(format_args!(
                    "{}{}",
                    if live { CLEAR_SCREEN } else { "" },
                    frame.text()
                ))?,
            }
            if !live {
                return Ok(ExitCode::SUCCESS);
            }
            (before, since) = (after, until);
        }
    }
}

/// The busiest first.
fn rates<'a>(before: &[RuleTotals], after: &'a [RuleTotals], elapsed: Duration) -> Vec<Rates<'a>> {
    let before: HashMap<_, _> = before
        .iter()
        .map(|totals| ((&totals.domain, &totals.rule), totals))
        .collect();
    let rates = after.iter().map(|totals| {
        let rate = |count: fn(&RuleTotals) -> u64| {
            let earlier = before
                .get(&(&totals.domain, &totals.rule))
                .map_or(0, |earlier| count(earlier));
            count(totals).saturating_sub(earlier) as f64 / elapsed.as_secs_f64()
        };
        Rates {
            totals,
            allowed_per_second: rate(|totals| totals.allowed),
            denied_per_second: rate(|totals| totals.denied),
            shadow_denied_per_second: rate(|totals| totals.shadow_denied),
        }
    });
    let (mut rates, busy) = (rates.collect::<Vec<_>>(), |rates: &Rates| {
        rates.allowed_per_second + rates.denied_per_second
    });
    rates.sort_by(|left, right| busy(right).total_cmp(&busy(left)));
    rates
}

impl Frame<'_> {
    fn text(&self) -> String {
        let text = |text: &str| printable(text, 200);
        let rules = self.rules.iter().map(|rates| {
            let [allowed, denied, shadow] = [
                rates.allowed_per_second,
                rates.denied_per_second,
                rates.shadow_denied_per_second,
            ]
            .map(|rate| format!("{rate:.1}"));
            let RuleTotals { domain, rule, .. } = rates.totals;
            [
                text(domain),
                text(rule),
                allowed,
                denied,
                shadow,
                rates.totals.allowed.to_string(),
                rates.totals.denied.to_string(),
            ]
        });
        let callers = self.refused.iter().map(|caller| {
            let entries: Vec<_> = caller
                .entries
                .iter()
                .map(|entry| format!("{}={}", entry.key, entry.value))
                .collect();
            [
                text(&caller.domain),
                text(&caller.rule) + if caller.shadow { " (shadow)" } else { "" },
                caller.refusals.to_string(),
                printable(entries.join(" "), 4_000),
            ]
        });
        let rules = table(
            [
                "DOMAIN",
                "RULE",
                "ALLOWED/S",
                "DENIED/S",
                "SHADOW/S",
                "ALLOWED",
                "DENIED",
            ],
            rules,
        );
        format!(
            "{rules}\n\n{}",
            table(
                ["DOMAIN", "RULE", "REFUSALS", "MOST REFUSED CALLERS"],
                callers
            )
        )
    }
}
