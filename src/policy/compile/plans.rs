//! Checks plans, and the rules that name them.

use std::collections::HashMap;

use crate::model::text::{choices, quoted};
use crate::policy::spec::{LimitSpec, Named, NodeSpec};
use crate::policy::{Diagnostics, Domain, Policy};

const LONGEST_NAME: usize = 128;

/// Notes that the node with this index will hold the plan. False after an error.
pub(super) fn register(
    plan: &Named<Vec<LimitSpec>>,
    index: usize,
    domain: &mut Domain,
    diagnostics: &mut Diagnostics,
) -> bool {
    let name = &*plan.name;
    if name.is_empty() || name.len() > LONGEST_NAME || name.contains(char::is_control) {
        let message =
            format!("a plan's name has 1 to {LONGEST_NAME} bytes, and no control character");
        diagnostics.error(plan.at, message, "rename it");
        return false;
    }
    if domain.plans.contains_key(name) {
        let message = format!("the domain has a plan {} already", quoted(name));
        diagnostics.error(plan.at, message, "rename or remove one of the two");
        return false;
    }
    domain.plans.insert(name.into(), index);
    true
}

/// The index of the node of the plan that a rule names.
pub(super) fn usual_plan(
    spec: &NodeSpec,
    domain: &Domain,
    diagnostics: &mut Diagnostics,
) -> Option<u32> {
    let name = spec.plan.as_deref()?;
    let at = spec.places.of("plan");
    if spec.rate_limit.is_some() || spec.rate_limits.is_some() {
        diagnostics.error(
            at,
            "this rule has both a plan and limits of its own",
            "move the limits into each plan",
        );
    }
    let index = domain.plans.get(name);
    if index.is_none() {
        diagnostics.error(
            at,
            format!("there is no plan {}", quoted(name)),
            choices(name, domain.plan_names()),
        );
    }
    (*index?).try_into().ok()
}

/// A counter is named by its algorithm and period, and not by its limit's name.
pub(super) fn warn_of_usage_that_does_not_carry(policy: &Policy, diagnostics: &mut Diagnostics) {
    let mut first_of_name = HashMap::new();
    for (plan, rule) in policy.rules().take_while(|(node, _)| node.is_plan) {
        let Some((_, counter)) = rule
            .limit
            .as_ref()
            .filter(|_| !rule.name().is_empty() && !rule.shadow)
        else {
            continue;
        };
        let (other, other_counter) = *first_of_name
            .entry((plan.domain, rule.name()))
            .or_insert((plan, counter));
        if other_counter != counter && other.key != plan.key {
            diagnostics.enter(&plan.file);
            let message = format!(
                "{} has another algorithm or period here than in {other}, so its usage starts afresh when a caller changes between them",
                quoted(rule.name())
            );
            diagnostics.warn(
                plan.at,
                message,
                "make them alike, or give them different names",
            );
        }
    }
}
