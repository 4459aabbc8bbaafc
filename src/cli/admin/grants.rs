//! `grant`, `revoke` and `grants`.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::client::AdminArgs;
use crate::admin::api::{
    Found, GrantRequest, GrantView, MAX_IMPORT_BYTES, RevokeRequest, Revoked, Search,
};
use crate::cli::descriptor::CallerArgs;
use crate::cli::output::{self, Format, say, table};
use crate::grants::Imported;
use crate::model::text::{count, printable};

/// A file of a million grants takes a while.
const TIME_FOR_A_FILE: Duration = Duration::from_secs(600);

/// Give one caller another plan, count or billing day, or block or allow it, on all replicas
#[derive(clap::Args)]
#[command(after_help = "Examples:
  penstock grant shop api_key=k-123 --plan pro --resets-on 17 --label Acme
  penstock grant shop api_key=k-123 --set monthly=9000000 --until 2027-02-05T00:00Z
  penstock grant shop remote_address=203.0.113.0/24 --block --for 1h")]
pub(in crate::cli) struct Grant {
    #[command(flatten)]
    caller: CallerArgs,
    /// One of the policy's plans
    #[arg(long)]
    plan: Option<String>,
    /// Another count for the limit with this name; may be repeated
    #[arg(long, value_name = "LIMIT=COUNT", value_parser = limit_and_count)]
    set: Vec<(String, u64)>,
    /// The day on which its calendar months start; 29 to 31 become a short month's last
    #[arg(long, value_name = "DAY")]
    resets_on: Option<u64>,
    /// Refuse each request with a descriptor that starts with these entries
    #[arg(long, conflicts_with = "allow")]
    block: bool,
    /// Let each such request pass, and spend nothing
    #[arg(long)]
    allow: bool,
    /// What stands for the caller in listings and events
    #[arg(long)]
    label: Option<String>,
    /// When what is granted here ends, in UTC unless it says otherwise
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// How long it lasts, such as 1h or 7d
    #[arg(long = "for", value_name = "DURATION", conflicts_with = "until")]
    lasts: Option<String>,
    #[command(flatten)]
    admin: AdminArgs,
}

fn limit_and_count(text: &str) -> Result<(String, u64), &'static str> {
    let pair = text
        .rsplit_once('=')
        .and_then(|(name, count)| Some((name.to_owned(), count.parse().ok()?)));
    pair.ok_or("write it as LIMIT=COUNT, such as monthly=9000000")
}

impl Grant {
    pub(in crate::cli) fn run(self) -> Result<ExitCode> {
        let Self {
            caller,
            plan,
            set,
            resets_on,
            block,
            allow,
            label,
            until,
            lasts,
            admin,
        } = self;
        let request = GrantRequest {
            subject: caller.subject(),
            plan,
            set: set.into_iter().collect(),
            resets_on,
            block,
            allow,
            label,
            until,
            lasts,
        };
        let granted: GrantView = admin.post("/api/grants", &request)?;
        match admin.format {
            Format::Json => output::json(&granted)?,
            Format::Text => say(printable(
                format!("{} now has: {}", granted.named.caller, facts(&granted)),
                4_000,
            ))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Take grants from one caller: all of them, or those that flags name
///
/// Exits with 3 if it had none of them.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  penstock revoke shop api_key=k-123\n  penstock revoke shop api_key=k-123 --set monthly"
)]
pub(in crate::cli) struct Revoke {
    #[command(flatten)]
    caller: CallerArgs,
    /// Its plan
    #[arg(long)]
    plan: bool,
    /// Its count for the limit with this name; may be repeated
    #[arg(long, value_name = "LIMIT")]
    set: Vec<String>,
    /// Its billing day
    #[arg(long)]
    resets_on: bool,
    /// Its block
    #[arg(long)]
    block: bool,
    /// Its allow
    #[arg(long)]
    allow: bool,
    /// Its label
    #[arg(long)]
    label: bool,
    #[command(flatten)]
    admin: AdminArgs,
}

impl Revoke {
    pub(in crate::cli) fn run(self) -> Result<ExitCode> {
        let Self {
            caller,
            plan,
            set,
            resets_on,
            block,
            allow,
            label,
            admin,
        } = self;
        let request = RevokeRequest {
            subject: caller.subject(),
            plan,
            set,
            resets_on,
            block,
            allow,
            label,
        };
        let answer: Revoked = admin.post("/api/revoke", &request)?;
        let Revoked { named, revoked } = &answer;
        match admin.format {
            Format::Json => output::json(&answer)?,
            Format::Text if revoked.is_empty() => say(format_args!(
                "{} has no such grant",
                printable(&named.caller, 1_000)
            ))?,
            Format::Text => say(printable(
                format!("{} has lost: {}", named.caller, revoked.join("; ")),
                4_000,
            ))?,
        }
        Ok(output::exit_code(!revoked.is_empty()))
    }
}

/// List, export or import grants
#[derive(clap::Args)]
#[command(after_help = "Examples:
  penstock grants --search acme
  penstock grants export > grants.jsonl
  penstock grants import customers.csv --domain shop")]
pub(in crate::cli) struct Grants {
    #[command(subcommand)]
    action: Option<Action>,
    /// A part of a label, a plan or a caller as it is shown; or a caller's whole value
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true
    )]
    search: String,
    #[command(flatten)]
    admin: AdminArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print all grants as JSON Lines, which hold no secret values
    Export,
    /// Grant every line of a CSV or JSON Lines file; if one is bad, nothing changes
    Import {
        /// The file, or - for standard input
        file: PathBuf,
        /// For the lines that name none
        #[arg(long)]
        domain: Option<String>,
    },
}

impl Grants {
    pub(in crate::cli) fn run(self) -> Result<ExitCode> {
        match self.action {
            None => list(&self.admin, self.search)?,
            Some(Action::Export) => {
                let mut lines = self.admin.send("/api/grants/export", &[], |client, url| {
                    client.get(url).timeout(TIME_FOR_A_FILE)
                })?;
                std::io::copy(&mut lines, &mut std::io::stdout().lock())?;
            }
            Some(Action::Import { file, domain }) => import(&self.admin, &file, domain)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn list(admin: &AdminArgs, text: String) -> Result<()> {
    let found: Found = admin.post(
        "/api/grants/search",
        &Search {
            text,
            at_most: Some(1_000),
        },
    )?;
    if admin.format == Format::Json {
        return output::json(&found);
    }
    let row = |grant: &GrantView| {
        [&grant.named.domain, &grant.named.caller, &facts(grant)].map(|cell| printable(cell, 4_000))
    };
    say(table(
        ["DOMAIN", "CALLER", "GRANTS"],
        found.grants.iter().map(row),
    ))?;
    if found.count > found.grants.len() {
        say(format_args!(
            "\nThese are {} of {}. Use --search, or `penstock grants export`.",
            found.grants.len(),
            found.count
        ))?;
    }
    Ok(())
}

fn import(admin: &AdminArgs, path: &Path, domain: Option<String>) -> Result<()> {
    let mut file = Vec::new();
    let read = match path.to_str() {
        Some("-") => std::io::stdin().read_to_end(&mut file),
        _ => std::fs::File::open(path).and_then(|mut input| input.read_to_end(&mut file)),
    };
    read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        file.len() <= MAX_IMPORT_BYTES,
        "{} is over {} MiB; import it in parts",
        path.display(),
        MAX_IMPORT_BYTES >> 20
    );
    let query: Vec<_> = domain
        .map(|domain| ("domain", domain))
        .into_iter()
        .collect();
    let sent = admin.send("/api/grants/import", &query, |client, url| {
        client.post(url).body(file).timeout(TIME_FOR_A_FILE)
    });
    let imported: Imported =
        admin.read(sent.with_context(|| format!("{} was not imported", path.display()))?)?;
    if admin.format == Format::Json {
        return output::json(&imported);
    }
    for line in &imported.skipped {
        eprintln!("note: line {line} was taken for a title, and skipped");
    }
    if imported.unchecked > 0 {
        let lines = count(imported.unchecked, "line");
        eprintln!(
            "note: {lines} of the export may have no effect under this policy; `penstock grants` says which"
        );
    }
    let ended = if imported.ended > 0 {
        format!(", and left out {} that had ended", imported.ended)
    } else {
        String::new()
    };
    say(format_args!(
        "Imported {}{ended}",
        count(imported.granted, "grant")
    ))
}

pub(super) fn facts(grant: &GrantView) -> String {
    let facts = grant.facts.iter().map(|fact| match &fact.problem {
        Some(problem) => format!("{} ({problem})", fact.text),
        None => fact.text.clone(),
    });
    facts.collect::<Vec<_>>().join("; ")
}
