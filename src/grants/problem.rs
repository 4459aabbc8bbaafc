//! Why a grant that is in force does nothing.

use super::record::{Fact, Kind, Record};
use crate::model::clock::Micros;
use crate::policy::Policy;

pub(crate) fn problem_of(
    fact: &Fact,
    record: &Record,
    policy: &Policy,
    now: Micros,
) -> Option<&'static str> {
    let Some(domain) = policy.domain(record.caller.domain.as_bytes()) else {
        return Some("the policy no longer has this domain");
    };
    match fact.kind() {
        Kind::Plan => policy
            .plan(domain, &fact.text)
            .is_none()
            .then_some("the policy no longer has this plan"),
        Kind::Set => {
            let node = policy.node_with_id(record.caller.node)?;
            let granted = record
                .newest(Kind::Plan, now)
                .and_then(|plan| policy.plan(domain, &plan.text));
            let owner = policy
                .usual_plan(node)
                .map_or(node, |usual| granted.unwrap_or(usual));
            let has_it = owner.rules.iter().any(|rule| rule.name() == fact.text);
            (!has_it).then_some("the caller has no limit of this name now")
        }
        Kind::Block | Kind::Allow => {
            let first = record.caller.keys().into_iter().next()?;
            (!domain.expects_first(&first.key))
                .then_some("the policy knows no descriptor that starts with this key")
        }
        Kind::Everything | Kind::ResetsOn | Kind::Label => None,
    }
}
