//! The client of the admin API.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use reqwest::blocking::{Client, RequestBuilder, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cli::output::Format;
use crate::model::text::printable;
use crate::net::Address;

#[derive(clap::Args)]
pub(super) struct AdminArgs {
    /// The service's admin address
    #[arg(
        long,
        value_name = "ADDR",
        default_value = "127.0.0.1:6070",
        env = "PENSTOCK_ADMIN",
        global = true
    )]
    admin: Address,
    /// Its token, if it has one
    #[arg(
        long,
        env = "PENSTOCK_ADMIN_TOKEN",
        hide_env_values = true,
        global = true
    )]
    token: Option<String>,
    #[arg(long, default_value = "text", global = true)]
    pub format: Format,
}

impl AdminArgs {
    pub(super) fn new(admin: Address, token: Option<String>, format: Format) -> Self {
        Self {
            admin,
            token,
            format,
        }
    }

    pub(super) fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, String)],
    ) -> Result<T> {
        self.read(self.send(path, query, |client, url| client.get(url))?)
    }

    pub(super) fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.read(self.send(path, &[], |client, url| client.post(url).json(body))?)
    }

    pub(super) fn read<T: DeserializeOwned>(&self, response: Response) -> Result<T> {
        response.json().with_context(|| {
            format!(
                "{} is not the admin port of this version of Penstock",
                self.admin
            )
        })
    }

    /// Fails unless the answer is a success.
    pub(super) fn send(
        &self,
        path: &str,
        query: &[(&str, String)],
        request: impl FnOnce(&Client, reqwest::Url) -> RequestBuilder,
    ) -> Result<Response> {
        // No proxy, which would see the token; and no authorities, which plain HTTP does not need.
        let client = Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(Duration::from_secs(30));
        let (client, host) = match &self.admin {
            Address::Off => bail!("the admin port is off"),
            Address::Unix(socket) => (client.unix_socket(socket.clone()), "localhost".to_owned()),
            Address::Tcp { host, port } if host.is_empty() => (client, format!("localhost:{port}")),
            address => (client, address.to_string()),
        };
        let request = request(
            &client.build()?,
            reqwest::Url::parse_with_params(&format!("http://{host}{path}"), query)?,
        );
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
            return Ok(response);
        }
        match response.json::<serde_json::Value>().unwrap_or_default()["error"].as_str() {
            Some(error) => {
                let lines: Vec<_> = error.lines().map(|line| printable(line, 1_000)).collect();
                bail!("{}", lines.join("\n"))
            }
            None => bail!(
                "{} answered {status}; is it Penstock's admin port?",
                self.admin
            ),
        }
    }
}
