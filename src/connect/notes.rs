//! What a configuration leaves undone.

use crate::model::text::quoted;
use crate::policy::{Domain, Policy, Sequence};

/// For every proxy.
pub(super) fn of_the_policy(domain: &Domain) -> Vec<String> {
    let unsent = domain.keys.iter().filter(|key| key.source.is_none());
    let mut notes: Vec<_> = unsent
        .map(|key| {
            format!(
                "The key {} has no `from`, so its rules do not apply here.",
                quoted(&key.name)
            )
        })
        .collect();
    for sequence in &domain.keys.sequences {
        let awaits_a_cost = sequence.kinds.reserved || sequence.kinds.reported;
        if awaits_a_cost && sequence.true_cost().is_none() {
            notes.push(format!(
                "{} has no `true_cost`, so only its estimate counts.",
                named(sequence)
            ));
        }
    }
    notes
}

/// For a proxy that makes no call after the response.
pub(super) fn without_late_calls(proxy: &str, policy: &Policy, domain: &Domain) -> Vec<String> {
    let mut notes = Vec::new();
    for sequence in domain
        .keys
        .sequences
        .iter()
        .filter(|sequence| sequence.true_cost().is_some())
    {
        let named = named(sequence);
        if sequence.kinds.reserved {
            notes.push(format!(
                "{proxy} cannot return a receipt, so {named} stays charged with its estimate."
            ));
        } else if sequence.kinds.reported {
            notes.push(format!("{proxy} cannot report a cost, so the back end must report that of {named} over /json."));
        }
    }
    for rule in policy.rules_of(domain).filter(|rule| rule.is_concurrent()) {
        if let Some(time) = rule.hold_for() {
            let label = quoted(&*rule.label);
            notes.push(format!("{proxy} cannot return a receipt, so each request keeps its place in {label} for all of {time}."));
        }
    }
    notes
}

fn named(sequence: &Sequence) -> String {
    let names: Vec<_> = sequence.keys.iter().map(|key| key.name()).collect();
    quoted(names.join(", "))
}
