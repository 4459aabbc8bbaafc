//! `explain`: which rule a descriptor gets.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::admin::explain_by_service;
use super::check::summary;
use super::descriptor::DescriptorArgs;
use super::output::{self, Format, say, table};
use super::settings::load_policy;
use crate::limiter::{Plan, Request};
use crate::model::text::{printable, quoted};
use crate::net::Address;

/// Show which rule a descriptor gets, or where the match stops and why
///
/// Exits with 3 if no rule applies.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  penstock explain policy.yaml shop tenant=acme path=/api/orders"
)]
pub(super) struct Explain {
    /// A policy file, or a folder of them
    path: PathBuf,
    /// The service's settings file, for the defaults that it sets
    #[arg(long, value_name = "FILE", env = "PENSTOCK_CONFIG")]
    config: Option<PathBuf>,
    #[arg(long, default_value = "text")]
    format: Format,
    #[command(flatten)]
    subject: DescriptorArgs,
    /// Also ask the service with this admin address which grants decide
    #[arg(long, value_name = "ADDR")]
    admin: Option<Address>,
    /// Its token, if it has one
    #[arg(long, env = "PENSTOCK_ADMIN_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

impl Explain {
    pub(super) fn run(self) -> Result<ExitCode> {
        let policy = load_policy(self.config.as_deref(), &self.path)?.into_result()?;
        let request = Request::new(&self.subject.caller.domain, [self.subject.descriptor()]);
        let request = request.respelled(&policy);
        let plan = Plan::new(&policy, &request);
        let matched = plan.matches.first();
        let nodes: Vec<_> = matched
            .iter()
            .flat_map(|matched| matched.path.nodes())
            .collect();
        let node = matched
            .and_then(|matched| matched.node)
            .filter(|node| !node.exempt);
        let usual_plan = node.and_then(|node| policy.usual_plan(node));
        let rules: Vec<_> = usual_plan
            .or(node)
            .iter()
            .flat_map(|node| node.rules.iter().map(|rule| summary(&policy, node, rule)))
            .collect();
        let ask = |address| explain_by_service(address, self.token.clone(), &self.subject);
        let (granted, granted_text) = self.admin.clone().map(ask).transpose()?.unzip();
        let overridden = plan
            .charges
            .first()
            .filter(|_| self.subject.limit.is_some())
            .map(|charge| charge.terms.limit.to_string());
        let reason = match matched {
            Some(matched) => matched
                .path
                .stop()
                .filter(|_| overridden.is_none())
                .map(|stop| stop.to_string()),
            None => {
                let known: Vec<_> = policy
                    .domains()
                    .iter()
                    .take(8)
                    .map(|domain| quoted(&domain.name))
                    .collect();
                Some(format!(
                    "the policy has no domain {}; it has {}",
                    quoted(&request.domain),
                    known.join(", ")
                ))
            }
        };
        if self.format == Format::Json {
            let steps: Vec<_> = nodes
                .iter()
                .map(|node| json!({"matched": node.to_string(), "place": node.place()}))
                .collect();
            let exempt = plan.is_exempt;
            output::json(
                &json!({"steps": steps, "rules": rules, "override": overridden, "exempt": exempt, "stopped": reason, "plan": usual_plan.map(|plan| &plan.key), "in_force": granted}),
            )?;
        } else {
            let rows =
                self.subject
                    .caller
                    .entries
                    .iter()
                    .enumerate()
                    .map(|(index, (key, value))| {
                        let (matched, place) = nodes
                            .get(index)
                            .map_or(("-".to_owned(), String::new()), |node| {
                                (node.to_string(), node.place())
                            });
                        [printable(format!("{key}={value}"), 200), matched, place]
                    });
            say(table(["ENTRY", "MATCHES", "AT"], rows) + "\n")?;
            if let Some(plan) = usual_plan {
                say(format_args!("Usual {plan}, unless a grant names another"))?;
            }
            for rule in &rules {
                say([format!("Limit: {}", rule.limit)]
                    .iter()
                    .chain(&rule.notes)
                    .cloned()
                    .collect::<Vec<_>>()
                    .join("; "))?;
            }
            match (overridden, &reason) {
                (Some(limit), _) => say(format_args!("Limit: {limit}; from the override"))?,
                (_, Some(reason)) => say(format_args!("No limit: {reason}"))?,
                _ if plan.is_exempt => {
                    say("Exempt: a request with this descriptor passes and spends nothing")?
                }
                _ => {}
            }
            granted_text.into_iter().try_for_each(say)?;
        }
        Ok(output::exit_code(reason.is_none()))
    }
}
