//! `inspect` and `reset`.

use std::process::ExitCode;

use anyhow::Result;

use super::client::AdminArgs;
use crate::admin::api::{CallerView, CounterView, Question};
use crate::cli::descriptor::DescriptorArgs;
use crate::cli::output::{self, Format, say, table, wait};
use crate::limiter::Override;
use crate::model::text::printable;
use crate::net::Address;

/// Show a caller's counters and grants, spending nothing
///
/// Exits with 3 if its next request would be refused.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  penstock inspect demo user=alice\n  penstock inspect shop api_key=k-123 --cost 400 --format json"
)]
pub(in crate::cli) struct Inspect {
    #[command(flatten)]
    subject: DescriptorArgs,
    /// The cost of its next request [default: 1]
    #[arg(long)]
    cost: Option<u64>,
    #[command(flatten)]
    admin: AdminArgs,
}

impl Inspect {
    pub(in crate::cli) fn run(self) -> Result<ExitCode> {
        let question = Question {
            cost: self.cost,
            ..question(&self.subject)
        };
        let caller: CallerView = self.admin.post("/api/inspect", &question)?;
        show(&self.admin, "", &caller)?;
        let has_room = !caller.blocked && !caller.counters.iter().any(|counter| counter.blocked);
        Ok(output::exit_code(
            has_room || caller.allowed || caller.shadow_mode,
        ))
    }
}

/// Clear a caller's counters and bans, all at once; its grants stay, and the service logs it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  penstock reset demo user=alice")]
pub(in crate::cli) struct Reset {
    #[command(flatten)]
    subject: DescriptorArgs,
    #[command(flatten)]
    admin: AdminArgs,
}

impl Reset {
    pub(in crate::cli) fn run(self) -> Result<ExitCode> {
        let before: CallerView = self.admin.post("/api/reset", &question(&self.subject))?;
        let was_in_use = |counter: &CounterView| {
            counter.used > 0
                || counter
                    .ban
                    .as_ref()
                    .is_some_and(|ban| ban.strikes > 0 || ban.ends_after_seconds > 0.0)
        };
        let heading = match (before.counters.iter().any(was_in_use), before.named.shared) {
            (false, _) => "Its counters were empty already; check the spelling.\n\n",
            (true, true) => "Cleared, for all who share this counter. Until now:\n\n",
            (true, false) => "Cleared. Until now:\n\n",
        };
        show(&self.admin, heading, &before)?;
        Ok(ExitCode::SUCCESS)
    }
}

/// What a running service makes of the caller's grants, as JSON and as text.
pub(in crate::cli) fn explain_by_service(
    address: Address,
    token: Option<String>,
    subject: &DescriptorArgs,
) -> Result<(serde_json::Value, String)> {
    let caller: CallerView =
        AdminArgs::new(address, token, Format::Text).post("/api/explain", &question(subject))?;
    let limits = caller.limits.iter().map(|limit| {
        let grants = if limit.granted_by.is_empty() {
            "no grant".to_owned()
        } else {
            limit.granted_by.join(", ")
        };
        printable(
            format!("In force: {}: {}; by {grants}", limit.rule, limit.limit),
            1_000,
        )
    });
    let lines: Vec<_> = limits.chain(grant_lines(&caller)).collect();
    Ok((serde_json::to_value(&caller)?, lines.join("\n")))
}

fn question(descriptor: &DescriptorArgs) -> Question {
    Question {
        subject: descriptor.caller.subject(),
        limit: descriptor.limit.and_then(Override::to_text),
        cost: None,
    }
}

fn show(admin: &AdminArgs, heading: &str, caller: &CallerView) -> Result<()> {
    if admin.format == Format::Json {
        return output::json(caller);
    }
    let row = |counter: &CounterView| {
        let limit = [&counter.of.limit]
            .into_iter()
            .chain(&counter.of.granted_by);
        [
            printable(&counter.of.rule, 200),
            printable(limit.cloned().collect::<Vec<_>>().join("; "), 1_000),
            format!("{} of {}", counter.used, counter.of.capacity),
            wait(counter.reset_after_seconds),
            state(counter),
        ]
    };
    let mut parts = Vec::new();
    if !caller.counters.is_empty() {
        parts.push(table(
            ["RULE", "LIMIT", "USED", "EMPTY IN", "STATE"],
            caller.counters.iter().map(row),
        ));
    }
    parts.push(grant_lines(caller).collect::<Vec<_>>().join("\n"));
    parts.retain(|part| !part.is_empty());
    say(heading.to_owned() + &parts.join("\n\n"))
}

fn grant_lines(caller: &CallerView) -> impl Iterator<Item = String> {
    let grants = caller.grants.iter().map(|grant| {
        format!(
            "Granted to {}: {}",
            grant.named.caller,
            super::grants::facts(grant)
        )
    });
    let verdict = match (caller.blocked, caller.allowed) {
        (true, _) => Some("A block refuses its requests, whatever its counters say."),
        (_, true) => Some("An allow lets its requests pass, whatever its counters say."),
        _ => None,
    };
    grants
        .map(|line| printable(line, 4_000))
        .chain(verdict.map(str::to_owned))
}

fn state(counter: &CounterView) -> String {
    let ban = counter.ban.as_ref();
    let is_banned = ban.is_some_and(|ban| ban.ends_after_seconds > 0.0);
    let wait = wait(counter.retry_after_seconds);
    let state = match counter {
        _ if counter.retry_after_seconds == 0.0 => "open".to_owned(),
        _ if counter.of.shadow => "over, but in shadow mode".to_owned(),
        _ if is_banned => format!("banned for {wait}"),
        _ if counter.never_fits => "blocked: the cost exceeds the limit".to_owned(),
        _ if counter.of.quota => format!("blocked for {wait}, unless another quota has room"),
        _ => format!("blocked for {wait}"),
    };
    match ban.filter(|ban| ban.strikes > 0) {
        Some(ban) => format!(
            "{state}; {} of {} refusals toward a ban",
            ban.strikes, ban.after
        ),
        None => state,
    }
}
