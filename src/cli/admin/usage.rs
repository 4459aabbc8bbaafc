//! `usage`: who uses most of a limit.

use std::process::ExitCode;

use anyhow::Result;

use super::client::AdminArgs;
use crate::admin::api::UsageView;
use crate::cli::output::{self, Format, say, table, wait};
use crate::model::text::printable;

/// List who uses most of a limit of an hour or longer, over all replicas
#[derive(clap::Args)]
#[command(after_help = "Example:\n  penstock usage shop --limit monthly --top 20")]
pub(in crate::cli) struct Usage {
    /// The domain of Envoy's rate-limit filter
    domain: String,
    /// The limit's name, if the domain has several
    #[arg(long, value_name = "NAME")]
    limit: Option<String>,
    /// How many callers to list, up to 100
    #[arg(long, default_value_t = 20)]
    top: usize,
    #[command(flatten)]
    admin: AdminArgs,
}

impl Usage {
    pub(in crate::cli) fn run(self) -> Result<ExitCode> {
        let mut query = vec![("domain", self.domain), ("top", self.top.to_string())];
        query.extend(self.limit.map(|limit| ("limit", limit)));
        let usage: UsageView = self.admin.get("/api/usage", &query)?;
        if self.admin.format == Format::Json {
            output::json(&usage)?;
            return Ok(ExitCode::SUCCESS);
        }
        let rows = usage.callers.iter().map(|consumer| {
            [
                printable(&consumer.named.caller, 1_000),
                printable(consumer.named.label.as_deref().unwrap_or_default(), 200),
                consumer.used.to_string(),
                consumer.capacity.to_string(),
                wait(consumer.reset_after_seconds),
            ]
        });
        say(table(["CALLER", "LABEL", "USED", "OF", "EMPTY IN"], rows))?;
        Ok(ExitCode::SUCCESS)
    }
}
