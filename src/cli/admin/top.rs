//! `top`: one replica's traffic, live.

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use super::client::AdminArgs;
use crate::admin::api::{self, RefusedView, RuleTraffic};
use crate::cli::output::{Format, say, table};
use crate::model::text::printable;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Watch one replica's rates by rule, and the callers it refuses most
///
/// On a terminal it runs until Ctrl-C; otherwise it prints once.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  penstock top\n  penstock top --once --reveal --format json")]
pub(in crate::cli) struct Top {
    /// How long each measurement lasts
    #[arg(long, default_value = "1s", value_parser = crate::cli::arguments::duration)]
    interval: Duration,
    /// Print one measurement and exit
    #[arg(long)]
    once: bool,
    /// How many rules, and how many callers, to show
    #[arg(long, default_value_t = 10)]
    rows: usize,
    /// Show secret values whole, instead of their fingerprints
    #[arg(long)]
    reveal: bool,
    #[command(flatten)]
    admin: AdminArgs,
}

impl Top {
    pub(in crate::cli) fn run(self) -> Result<ExitCode> {
        let query = [
            ("reveal", self.reveal.to_string()),
            ("over", format!("{}us", self.interval.as_micros())),
        ];
        let timeout = self.interval + Duration::from_secs(30);
        let live = !self.once && std::io::stdout().is_terminal();
        loop {
            let answer = self.admin.send("/api/top", &query, |client, url| {
                client.get(url).timeout(timeout)
            })?;
            let mut top: api::Top = self.admin.read(answer)?;
            top.rules.truncate(self.rows);
            top.refused.truncate(self.rows);
            match self.admin.format {
                Format::Json => say(serde_json::to_string(&top)?)?,
                Format::Text => say(format_args!(
                    "{}{}",
                    if live { CLEAR_SCREEN } else { "" },
                    text(&top)
                ))?,
            }
            if !live {
                return Ok(ExitCode::SUCCESS);
            }
        }
    }
}

fn text(top: &api::Top) -> String {
    let header = [
        "DOMAIN",
        "RULE",
        "ALLOWED/S",
        "DENIED/S",
        "SHADOW/S",
        "ALLOWED",
        "DENIED",
    ];
    let rules = table(header, top.rules.iter().map(rule_row));
    let callers = table(
        ["DOMAIN", "RULE", "REFUSALS", "MOST REFUSED CALLERS"],
        top.refused.iter().map(caller_row),
    );
    let notice = top.policy_problem.as_ref().map(|problem| {
        format!(
            "The latest policy was refused, and the last good one is in force: {}\n\n",
            printable(problem, 1_000)
        )
    });
    format!("{}{rules}\n\n{callers}", notice.unwrap_or_default())
}

fn rule_row(rule: &RuleTraffic) -> [String; 7] {
    [
        printable(&rule.totals.domain, 200),
        printable(&rule.totals.rule, 200),
        format!("{:.1}", rule.allowed_per_second),
        format!("{:.1}", rule.denied_per_second),
        format!("{:.1}", rule.shadow_denied_per_second),
        rule.totals.allowed.to_string(),
        rule.totals.denied.to_string(),
    ]
}

fn caller_row(caller: &RefusedView) -> [String; 4] {
    let entries = caller
        .entries
        .iter()
        .map(|entry| format!("{}={}", entry.key, entry.value));
    let words: Vec<_> = entries
        .chain(caller.label.iter().map(|label| format!("({label})")))
        .collect();
    [
        printable(&caller.domain, 200),
        printable(&caller.rule, 200) + if caller.shadow { " (shadow)" } else { "" },
        caller.refusals.to_string(),
        printable(words.join(" "), 4_000),
    ]
}
