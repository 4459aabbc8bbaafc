//! `check` and `explain`: what a policy says, without running it.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::admin::explain_by_service;
use super::descriptor::DescriptorArgs;
use super::output::{self, Format, say, table};
use super::settings::load_policy;
use crate::limiter::{Plan, Request, timeout_for};
use crate::model::text::{count, printable, quoted};
use crate::net::Address;
use crate::policy::{Diagnostic, Loaded, Node, Policy, Rule, RuleSummary, Severity};

#[derive(clap::Args)]
struct PolicyArgs {
    /// A policy file, or a folder of them
    path: PathBuf,
    /// The service's settings file, for the defaults that it sets
    #[arg(long, value_name = "FILE", env = "PENSTOCK_CONFIG")]
    config: Option<PathBuf>,
    #[arg(long, default_value = "text")]
    format: Format,
}

impl PolicyArgs {
    fn load(&self) -> Result<Loaded> {
        load_policy(self.config.as_deref(), &self.path)
    }
}

/// Validate a policy, and list its limits
///
/// Exits with 1 if it has errors.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  penstock check policy.yaml\n  penstock check policies/ --format json"
)]
pub(super) struct Check {
    #[command(flatten)]
    policy: PolicyArgs,
}

impl Check {
    pub(super) fn run(self) -> Result<ExitCode> {
        let Loaded {
            policy,
            diagnostics,
        } = self.policy.load()?;
        let rules: Vec<_> = policy
            .iter()
            .flat_map(|policy| {
                policy
                    .rules()
                    .map(|(node, rule)| summary(policy, node, rule))
            })
            .collect();
        if self.policy.format == Format::Json {
            let diagnostic = |Diagnostic {
                                  file,
                                  at,
                                  severity,
                                  message,
                                  fix,
                              }: &Diagnostic| json!({"file": **file, "line": at.line, "column": at.column, "severity": severity, "message": message, "fix": fix});
            let diagnostics: Vec<_> = diagnostics.iter().map(diagnostic).collect();
            output::json(
                &json!({"valid": policy.is_some(), "diagnostics": diagnostics, "rules": rules}),
            )?;
        } else {
            diagnostics
                .iter()
                .for_each(|diagnostic| eprintln!("{diagnostic}"));
            let [errors, warnings] = [Severity::Error, Severity::Warning]
                .map(|severity| diagnostics.of(severity).count());
            match &policy {
                None => eprintln!("{}, {}", count(errors, "error"), count(warnings, "warning")),
                Some(policy) => {
                    let row = |rule: RuleSummary| {
                        [rule.domain, rule.path, rule.limit, rule.notes.join("; ")]
                    };
                    let others = policy
                        .nodes()
                        .iter()
                        .filter_map(|node| policy.summarize_without_limits(node));
                    say(table(
                        ["DOMAIN", "DESCRIPTOR", "LIMIT", "NOTES"],
                        rules.into_iter().chain(others).map(row),
                    ))?;
                    let (limits, domains) = (
                        count(policy.rule_count(), "limit"),
                        count(policy.domains().len(), "domain"),
                    );
                    say(format_args!(
                        "\nValid: {limits} in {domains}, {}",
                        count(warnings, "warning")
                    ))?;
                }
            }
        }
        Ok(if policy.is_some() {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}

fn summary(policy: &Policy, node: &Node, rule: &Rule) -> RuleSummary {
    let mut summary = policy.summarize(node, rule);
    if let Some(delay) = rule
        .limit
        .as_ref()
        .map(|(limit, _)| limit.longest_delay())
        .filter(|delay| *delay > 0)
    {
        let seconds = timeout_for(Duration::from_micros(delay)).as_secs_f64();
        summary.notes.push(format!(
            "its whole queue needs an Envoy timeout of {seconds}s"
        ));
    }
    summary
}

/// Show which rule a descriptor gets, or where the match stops and why
///
/// Exits with 3 if no rule applies.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  penstock explain policy.yaml shop tenant=acme path=/api/orders"
)]
pub(super) struct Explain {
    #[command(flatten)]
    policy: PolicyArgs,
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
        let policy = self.policy.load()?.into_result()?;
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
        if self.policy.format == Format::Json {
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
