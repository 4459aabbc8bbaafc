//! The policy that is suggested, with any limit in it.

use anyhow::Result;
use bytes::Bytes;

use crate::algorithm::{Algorithm, Limit, Period};
use crate::model::text::is_made_of;
use crate::policy::sources::KeySource;
use crate::policy::{Defaults, Policy};
use crate::simulator::log::{DescriptorFields, Source, usual_source};

pub(super) struct Draft<'a> {
    pub domain: &'a str,
    pub descriptor: &'a DescriptorFields,
    /// So many of its first entries stand for a `--where` on the path or the method.
    pub route_keys: usize,
    pub period: Period,
    pub has_costs: bool,
}

impl Draft<'_> {
    pub(super) fn text(&self, count: u64, burst: u64) -> String {
        let mut lines = vec![format!("domain: {}", scalar(self.domain.as_bytes()))];
        lines.extend(self.keys());
        let mut indent = String::new();
        for (key, source) in &self.descriptor.0 {
            lines.push(format!("{indent}descriptors:"));
            lines.push(format!("{indent}  - key: {}", scalar(key)));
            indent += "    ";
            match source {
                Source::Constant(value) => lines.push(format!("{indent}value: {}", scalar(value))),
                // With ranges, all the addresses of one IPv6 network are one caller.
                Source::Field(name) if usual_source(name) == Some(KeySource::Address) => {
                    lines.push(format!(r#"{indent}cidr: [0.0.0.0/0, "::/0"]"#));
                }
                Source::Field(_) => {}
            }
        }
        let cost = if self.has_costs { ", cost: asked" } else { "" };
        let period = self.period;
        lines.push(format!("{indent}rate_limit: {{algorithm: gcra, period: {period}, requests_per_unit: {count}, burst: {burst}{cost}}}"));
        lines.join("\n")
    }

    /// The line with which `connect` can take the policy, if it is known where each value comes from.
    fn keys(&self) -> Option<String> {
        let key = |(index, (key, source)): (usize, &(Bytes, Source))| {
            let from = match source {
                _ if index < self.route_keys => scalar(key),
                Source::Field(name) if name == "remote_address" => "address".to_owned(),
                Source::Field(name) if ["path", "method", "host"].contains(&&**name) => {
                    name.clone()
                }
                Source::Field(_) => return None,
                Source::Constant(value) => scalar(&[b"value:", &value[..]].concat()),
            };
            Some(format!("{}: {{from: {from}}}", scalar(key)))
        };
        let keys: Option<Vec<_>> = self.descriptor.0.iter().enumerate().map(key).collect();
        Some(format!("keys: {{{}}}", keys?.join(", ")))
    }

    pub(super) fn policy(&self, count: u64, burst: u64) -> Result<Policy> {
        Ok(Policy::parse(&self.text(count, burst), &Defaults::default()).into_result()?)
    }

    pub(super) fn limit(&self, count: u64, burst: u64) -> Limit {
        Limit::new(Algorithm::Gcra, count, self.period).with_burst(burst)
    }
}

/// In quotes, unless YAML surely reads it as it is.
fn scalar(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text);
    if is_made_of(&text, "_") && !text.eq_ignore_ascii_case("null") {
        text.into_owned()
    } else {
        serde_json::Value::from(text).to_string()
    }
}
