//! From logs to a suggestion.

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;

use super::candidates::candidates;
use super::draft::Draft;
use super::peaks::{Peaks, SPANS};
use super::plot::plot;
use super::suggestion::{PERCENTILES, Peak, Suggestion};
use crate::algorithm::Period;
use crate::model::text::quoted;
use crate::simulator::log::{DescriptorFields, Event, LogOptions, Mapping, Source, read_in_order};

pub(crate) fn suggest(
    logs: &LogOptions,
    domain: &str,
    period: Period,
    tell: impl FnMut(Event),
) -> Result<Suggestion> {
    let [descriptor] = &logs.descriptors[..] else {
        bail!(
            "give one --descriptor; for a limit on several keys together, put commas between them"
        );
    };
    let (route, others) = split_conditions(logs, descriptor);
    let descriptor = DescriptorFields([&route[..], &descriptor.0].concat());
    let logs = &logs.sending(descriptor.clone());
    let draft = Draft {
        domain,
        descriptor: &descriptor,
        route_keys: route.len(),
        period,
        has_costs: logs.cost.is_some(),
    };
    let policy = draft.policy(1, 1)?;
    let mapping = Mapping::new(&policy, &policy.domains()[0], logs)?;
    let (mut peaks, mut log) = read_in_order(
        &mapping,
        logs,
        || Peaks::new(&policy, &mapping, period),
        tell,
    )?;
    ensure!(
        peaks.callers() > 0,
        "no request has a usable value for every key of the descriptor"
    );
    if !others.is_empty() {
        log.notes.push(format!(
            "The policy has no condition on {}. The figures hold if the proxy sends only the requests that --where keeps.",
            others.join(" or ")
        ));
    }
    log.note_coarse_times(period.micros());
    if log.length() < period.micros() {
        log.notes.push(format!(
            "The log is shorter than {period}, so callers' peaks may be higher than it shows."
        ));
    }

    let candidates = candidates(&mut peaks, &draft)
        .context("cannot keep the requests on disk; TMPDIR names the folder for that")?;
    let callers = peaks.callers() as u64;
    let chosen = candidates
        .iter()
        .find(|candidate| 100 * candidate.refused_callers <= callers)
        .or(candidates.last());
    Ok(Suggestion {
        log,
        callers,
        unmatched: peaks.unmatched,
        peaks: by_span(&peaks),
        period: period.to_string(),
        policy: chosen
            .map(|candidate| candidate.policy.clone())
            .unwrap_or_default(),
        plot: plot(&peaks.within(SPANS - 1), &candidates, period),
        candidates,
    })
}

/// A condition on one path or method becomes an entry of the descriptor, so that the policy has it too.
/// Returns those entries, and the fields of the other conditions.
fn split_conditions(
    logs: &LogOptions,
    descriptor: &DescriptorFields,
) -> (Vec<(Bytes, Source)>, Vec<String>) {
    let (mut route, mut others) = (Vec::<(Bytes, Source)>::new(), Vec::new());
    for condition in &logs.conditions {
        let field = condition.field.to_lowercase();
        let is_new = route
            .iter()
            .chain(&descriptor.0)
            .all(|(key, _)| *key != field);
        match condition.only_value() {
            Some(value) if is_new && ["path", "method"].contains(&&*field) => {
                route.push((field.into(), Source::Constant(value.to_owned().into())));
            }
            _ => others.push(quoted(&condition.field)),
        }
    }
    (route, others)
}

/// The shortest span comes first, and the period only if it is none of the usual ones.
fn by_span(peaks: &Peaks) -> Vec<Peak> {
    let mut spans: Vec<_> = peaks.spans.into_iter().zip(0..).collect();
    spans.sort_by_key(|(span, _)| span.micros());
    spans.dedup_by_key(|(span, _)| span.micros());
    let peak = |(span, index): (Period, usize)| {
        let distribution = peaks.within(index);
        Peak {
            within: span.to_string(),
            percentiles: PERCENTILES.map(|(thousandths, _)| distribution.at(thousandths)),
        }
    };
    spans.into_iter().map(peak).collect()
}
