//! Takes a loaded policy or turns it down, and tells the log and the metrics which.

use crate::limiter::Engine;
use crate::model::text::printable;
use crate::policy::{Diagnostics, Loaded, Policy, Severity};

/// `penstock check` shows the rest.
const MOST_LOGGED: usize = 20;

/// Puts a good policy in force. A bad one leaves the last good one there.
pub(super) fn apply(engine: &Engine, loaded: Loaded) -> Result<(), Diagnostics> {
    let policy = accept(loaded).inspect_err(|diagnostics| {
        for error in diagnostics.of(Severity::Error).take(MOST_LOGGED) {
            tracing::error!("keeping the last good policy: {}", error.on_one_line());
        }
        if let Some(first) = diagnostics.of(Severity::Error).next() {
            engine.note_refused_policy(first.without_values());
        }
    })?;
    warn_of_outdated_proxies(&engine.policy(), &policy);
    engine.set_policy(policy);
    Ok(())
}

/// A proxy that goes on sending the old descriptors would limit nothing by the new ones.
fn warn_of_outdated_proxies(old: &Policy, new: &Policy) {
    for domain in new.domains() {
        let before = old
            .domain(domain.name.as_bytes())
            .map(|domain| &domain.keys.sequences);
        if before.is_some_and(|before| !before.is_empty() && *before != domain.keys.sequences) {
            let domain = printable(&domain.name, 128);
            tracing::warn!(
                domain,
                "the descriptors that a proxy must send have changed; run `penstock connect` again"
            );
        }
    }
}

pub(super) fn accept(loaded: Loaded) -> Result<Policy, Diagnostics> {
    let good = loaded.policy.is_some();
    metrics::counter!("penstock_policy_loads_total", "result" => "success").increment(good.into());
    metrics::counter!("penstock_policy_loads_total", "result" => "failure")
        .increment((!good).into());
    metrics::gauge!("penstock_policy_stale").set(u8::from(!good));
    if let Some(policy) = &loaded.policy {
        for warning in loaded.diagnostics.iter().take(MOST_LOGGED) {
            tracing::warn!("{}", warning.on_one_line());
        }
        if policy.domains().is_empty() {
            tracing::warn!("the policy is empty, so nothing is limited");
        }
        tracing::info!(
            version = policy.version(),
            rules = policy.rule_count(),
            "loaded the policy"
        );
    }
    loaded.into_result()
}
