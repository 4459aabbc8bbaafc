//! Fills in a template.

use anyhow::Result;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde::Serialize;

use super::configuration::File;

/// The parts that several templates share.
const PARTS: [(&str, &str); 4] = [
    ("envoy-cookies", include_str!("templates/envoy-cookies.lua")),
    (
        "envoy-trailers",
        include_str!("templates/envoy-trailers.lua"),
    ),
    (
        "envoy-bootstrap",
        include_str!("templates/envoy-bootstrap.j2"),
    ),
    ("envoy-parts", include_str!("templates/envoy-parts.j2")),
];

pub(crate) fn render(name: &'static str, template: &str, facts: impl Serialize) -> Result<File> {
    let mut environment = Environment::new();
    let syntax = SyntaxConfig::builder()
        .trim_blocks(true)
        .lstrip_blocks(true)
        .keep_trailing_newline(true)
        .build()?;
    environment.set_syntax(syntax);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.add_filter("quoted", |text: &str| yaml_string(text));
    environment.add_filter("variable", |header: &str| {
        header.to_ascii_lowercase().replace('-', "_")
    });
    for (name, part) in PARTS {
        environment.add_template(name, part)?;
    }
    let text = environment.render_str(template, Serde(facts))?;
    Ok(File { name, text })
}

/// A string of JSON is one of YAML too.
pub(super) fn yaml_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
