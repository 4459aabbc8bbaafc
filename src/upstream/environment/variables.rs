//! Reads variables as envoyproxy/ratelimit does, and remembers which were read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::model::kubernetes::is_from_kubernetes;
use crate::model::text::quoted;
use crate::net::Address;

/// How the names of upstream's variables start, and of those that its deployments set beside them.
const FAMILIES: &[&str] = &[
    "BACKEND_TYPE",
    "CACHE_KEY_PREFIX",
    "CONFIG_GRPC_XDS_",
    "CONFIG_TYPE",
    "DEBUG_HOST",
    "DEBUG_PORT",
    "DISABLE_STATS",
    "DOG_STATSD_",
    "EXPIRATION_JITTER_",
    "EXTRA_TAGS",
    "FORCE_START_",
    "GOSTATS_",
    "GRPC_CLIENT_TLS_",
    "GRPC_HOST",
    "GRPC_MAX_",
    "GRPC_PORT",
    "GRPC_SERVER_",
    "GRPC_UDS",
    "HEALTHY_WITH_",
    "LIMIT_",
    "LOCAL_CACHE_",
    "MEMCACHE_",
    "MERGE_DOMAIN_",
    "NEAR_LIMIT_",
    "OTEL_EXPORTER_OTLP_COMPRESSION",
    "OTEL_EXPORTER_OTLP_TRACES_COMPRESSION",
    "PROMETHEUS_",
    "QUOTA_",
    "REDIS_",
    "RESPONSE_",
    "RUNTIME_",
    "SANITIZE_",
    "SHADOW_",
    "STATSD_",
    "STATS_",
    "STOP_CACHE_",
    "TRACING_",
    "USE_CALENDAR_",
    "USE_DOG_STATSD",
    "USE_PROMETHEUS",
    "USE_STATSD",
    "XDS_CLIENT_",
];
/// Upstream keeps adding variables. One with any of these in its name is probably among them.
const TOPICS: [&str; 5] = ["RATE_LIMIT", "DESCRIPTOR", "_HITS", "WEEK", "YEAR"];

/// Reading a variable takes it, so those that are left had no effect.
pub(super) struct Variables(BTreeMap<String, String>);

impl Variables {
    pub(super) fn new(mut environment: BTreeMap<String, String>) -> Self {
        environment.retain(|_, value| !value.is_empty());
        Self(environment)
    }

    pub(super) fn text(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    /// One that names no file is left among those that had no effect.
    pub(crate) fn existing_file(&mut self, name: &str) -> Option<PathBuf> {
        Path::new(self.0.get(name)?)
            .exists()
            .then(|| self.path(name))?
    }

    pub(crate) fn text_or(&mut self, name: &str, default: &str) -> String {
        self.text(name).unwrap_or_else(|| default.to_owned())
    }

    pub(super) fn path(&mut self, name: &str) -> Option<PathBuf> {
        self.text(name).map(PathBuf::from)
    }

    fn parse<T>(
        &mut self,
        name: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let parse = |text: String| {
            parse(text.trim())
                .with_context(|| format!("{name} must be {expected}, not {}", quoted(&text)))
        };
        self.text(name).map(parse).transpose()
    }

    pub(crate) fn flag_or(&mut self, name: &str, default: bool) -> Result<bool> {
        let flag = self.parse(name, "true or false", |text| {
            match text.to_ascii_lowercase().as_str() {
                "1" | "t" | "true" => Some(true),
                "0" | "f" | "false" => Some(false),
                _ => None,
            }
        });
        Ok(flag?.unwrap_or(default))
    }

    pub(crate) fn flag(&mut self, name: &str) -> Result<bool> {
        self.flag_or(name, false)
    }

    pub(crate) fn number<T: FromStr>(&mut self, name: &str, default: T) -> Result<T> {
        Ok(self
            .parse(name, "a number in range", |text| text.parse().ok())?
            .unwrap_or(default))
    }

    pub(crate) fn duration(&mut self, name: &str) -> Result<Option<Duration>> {
        self.parse(
            name,
            "a duration such as 150ms or 1h30m",
            |text| match text {
                "0" => Some(Duration::ZERO),
                _ => text.parse::<jiff::SignedDuration>().ok()?.try_into().ok(),
            },
        )
    }

    /// One of `choices` in any letter case; the first if it is not set.
    pub(crate) fn choice(&mut self, name: &str, choices: &[&'static str]) -> Result<&'static str> {
        let find = |text: &str| {
            choices
                .iter()
                .copied()
                .find(|choice| choice.eq_ignore_ascii_case(text))
        };
        Ok(self
            .parse(name, &format!("one of {}", choices.join(", ")), find)?
            .unwrap_or(choices[0]))
    }

    /// `key<separator>value`, with commas between. The error shows no value, since headers hold tokens.
    pub(crate) fn pairs(
        &mut self,
        name: &str,
        separator: char,
    ) -> Result<BTreeMap<String, String>> {
        let text = self.text_or(name, "");
        let pair = |pair: &str| match pair.split_once(separator) {
            Some((key, value)) => Ok((key.trim().to_owned(), value.trim().to_owned())),
            None => bail!("{name} must be like key{separator}value,key{separator}value"),
        };
        text.split(',')
            .filter(|pair| !pair.trim().is_empty())
            .map(pair)
            .collect()
    }

    pub(crate) fn unread(self) -> Vec<String> {
        let upstreams = |name: &str| {
            let is_of_a_family = FAMILIES.iter().any(|family| name.starts_with(family));
            is_of_a_family || TOPICS.iter().any(|topic| name.contains(topic))
        };
        self.0
            .into_iter()
            .filter(|(name, value)| upstreams(name) && !is_from_kubernetes(name, value))
            .map(|(name, _)| name)
            .collect()
    }
}

/// To Go, 0.0.0.0 means every interface of both families.
pub(super) fn every_interface(host: String, port: u16) -> Address {
    Address::Tcp {
        host: if host == "0.0.0.0" {
            String::new()
        } else {
            host.trim_matches(['[', ']']).to_owned()
        },
        port,
    }
}
