//! What a configuration must know beyond the policy.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use serde::Serialize;
use serde::ser::SerializeStruct;

use crate::model::text::is_made_of;

pub(crate) struct Setup {
    pub addresses: Addresses,
    pub penstock: Endpoint,
    /// `None` lets requests through, if the proxy can.
    pub when_down: Option<WhenDown>,
    pub trusted_hops: usize,
    pub store_timeout: Duration,
    /// The names of the headers that the service's settings give a caller.
    pub response_headers: Vec<String>,
}

#[derive(Clone, Debug, Serialize, clap::Args)]
pub(crate) struct Addresses {
    /// Where the proxy listens
    #[arg(long, value_name = "IP:PORT", default_value_t = Addresses::default().listen, value_parser = Endpoint::of_ip)]
    pub listen: Endpoint,
    /// Where it sends the requests that pass
    #[arg(long, value_name = "HOST:PORT", default_value_t = Addresses::default().backend)]
    pub backend: Endpoint,
}

impl Default for Addresses {
    fn default() -> Self {
        Self {
            listen: Endpoint::loopback(10_000),
            backend: Endpoint::loopback(9_000),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum WhenDown {
    /// Requests pass unlimited
    Allow,
    /// Requests get a 5xx
    Deny,
}

/// A host and a port, which any configuration can hold without quoting.
#[derive(Clone, Debug)]
pub(crate) struct Endpoint {
    host: String,
    port: u16,
}

impl Endpoint {
    pub(crate) fn new(host: &str, port: u16) -> Self {
        Self {
            host: host.to_owned(),
            port,
        }
    }

    pub(crate) fn loopback(port: u16) -> Self {
        Self::new("127.0.0.1", port)
    }

    fn of_ip(text: &str) -> Result<Self, &'static str> {
        let address: SocketAddr = text
            .parse()
            .map_err(|_| "write an IP address and a port, such as 0.0.0.0:80")?;
        Ok(Self::new(&address.ip().to_string(), address.port()))
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let by_name = || {
            let (host, port) = text.split_once(':')?;
            let port = port.parse().ok()?;
            is_made_of(host, "-_.").then(|| Self::new(host, port))
        };
        let endpoint = Self::of_ip(text).ok().or_else(by_name);
        endpoint.ok_or("write a host and a port, such as localhost:9000 or [::1]:9000")
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.parse::<IpAddr>() {
            Ok(ip) => SocketAddr::new(ip, self.port).fmt(formatter),
            Err(_) => write!(formatter, "{}:{}", self.host, self.port),
        }
    }
}

impl Serialize for Endpoint {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Endpoint", 3)?;
        fields.serialize_field("host", &self.host)?;
        fields.serialize_field("port", &self.port)?;
        fields.serialize_field("address", &self.to_string())?;
        fields.end()
    }
}
