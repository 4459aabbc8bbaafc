//! `inspect` and `reset`, and the client of the admin API.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reqwest::blocking::{Client, RequestBuilder};
use serde::de::DeserializeOwned;

use super::descriptor::DescriptorArgs;
use super::output::{self, Format, say, table, wait};
use crate::admin::api::{CounterView, Counters, EntryText, Subject};
use crate::model::text::printable;
use crate::net::Address;

#[derive(clap::Args)]
pub(super) struct AdminArgs {
    /// The service's admin address
    #[arg(
        long,
        value_name = "ADDR",
        default_value = "127.0.0.1:6070",
        env = "PENSTOCK_ADMIN"
    )]
    admin: Address,
    /// Its token, if it has one
    #[arg(long, env = "PENSTOCK_ADMIN_TOKEN", hide_env_values = true)]
    token: Option<String>,
    #[arg(long, default_value = "text")]
    pub format: Format,
}

impl AdminArgs {
    pub(super) fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.send(|client, url| client.get(url), path)
    }

    fn send<T: DeserializeOwned>(
        &self,
        request: impl FnOnce(&Client, String) -> RequestBuilder,
        path: &str,
    ) -> Result<T> {
        // No proxy, which would see the token; and no authorities, which plain HTTP does not need.
        let client = Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(Duration::from_secs(10));
        let (client, host) = match &self.admin {
            Address::Off => bail!("the admin port is off"),
            Address::Unix(socket) => (client.unix_socket(socket.clone()), "localhost".to_owned()),
            Address::Tcp { host, port } if host.is_empty() => (client, format!("localhost:{port}")),
            address => (client, address.to_string()),
        };
        let request = request(&client.build()?, format!("http://{host}{path}"));
        let response = self
            .token
            .iter()
            .fold(request, |request, token| request.bearer_auth(token.trim()))
            .send();
        let response = response.map_err(|error| anyhow!("{}", anyhow!(error).root_cause()));
        let response =
            response.with_context(|| format!("cannot reach the admin port at {}", self.admin))?;
        let status = response.status();
        if status.is_success() {
            return response
                .json()
                .with_context(|| format!("{} is not Penstock's admin port", self.admin));
        }
        match response.json::<serde_json::Value>().unwrap_or_default()["error"].as_str() {
            Some(error) => bail!("{}", printable(error, 1_000)),
            None => bail!(
                "{} answered {status}; is it Penstock's admin port?",
                self.admin
            ),
        }
    }

    fn counters(&self, path: &str, subject: DescriptorArgs) -> Result<Counters> {
        subject.note_joined_entries();
        let subject = Subject {
            domain: subject.domain,
            entries: subject
                .entries
                .into_iter()
                .map(|(key, value)| EntryText { key, value })
                .collect(),
            limit: subject
                .limit
                .and_then(|limit| Some(format!("{}/{}", limit.count, limit.period?))),
        };
        self.send(|client, url| client.post(url).json(&subject), path)
    }

    fn show(&self, heading: &str, counters: &Counters) -> Result<()> {
        let row = |counter: &CounterView| {
            let (rule, used) = (
                printable(&counter.rule, 200),
                format!("{} of {}", counter.used, counter.capacity),
            );
            [
                rule,
                counter.limit.clone(),
                used,
                wait(counter.reset_after_seconds),
                state(counter),
            ]
        };
        match self.format {
            Format::Json => output::json(counters),
            Format::Text => say(heading.to_owned()
                + &table(
                    ["RULE", "LIMIT", "USED", "EMPTY IN", "STATE"],
                    counters.counters.iter().map(row),
                )),
        }
    }
}

fn state(counter: &CounterView) -> String {
    let ban = counter.ban.as_ref();
    let is_banned = ban.is_some_and(|ban| ban.ends_after_seconds > 0.0);
    let word = if is_banned { "banned" } else { "blocked" };
    let state = match (counter.retry_after_seconds > 0.0, counter.shadow) {
        (false, _) => "open".to_owned(),
        (true, false) => format!("{word} for {}", wait(counter.retry_after_seconds)),
        (true, true) => "over, but in shadow mode".to_owned(),
    };
    match ban.filter(|ban| ban.strikes > 0) {
        Some(ban) => format!(
            "{state}; {} of {} refusals toward a ban",
            ban.strikes, ban.after
        ),
        None => state,
    }
}

/// Show a descriptor's counters, spending nothing
///
/// Exits with 3 if the caller is blocked.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  penstock inspect demo user=alice\n  penstock inspect shop api_key=k-123 --format json"
)]
pub(super) struct Inspect {
    #[command(flatten)]
    subject: DescriptorArgs,
    #[command(flatten)]
    admin: AdminArgs,
}

impl Inspect {
    pub(super) fn run(self) -> Result<ExitCode> {
        let counters = self.admin.counters("/api/inspect", self.subject)?;
        self.admin.show("", &counters)?;
        Ok(output::exit_code(
            !counters.counters.iter().any(|counter| counter.blocked),
        ))
    }
}

/// Clear a descriptor's counters, all at once; the service logs it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  penstock reset demo user=alice")]
pub(super) struct Reset {
    #[command(flatten)]
    subject: DescriptorArgs,
    #[command(flatten)]
    admin: AdminArgs,
}

impl Reset {
    pub(super) fn run(self) -> Result<ExitCode> {
        let before = self.admin.counters("/api/reset", self.subject)?;
        self.admin
            .show("Cleared. Until now:\n\n", &before)
            .map(|()| ExitCode::SUCCESS)
    }
}
