//! The `rate_limits` with which Envoy makes the descriptors that `/check` would, and returns receipts.

use indexmap::IndexMap;
use serde::Serialize;

use super::render::yaml_string;
use crate::limiter::Descriptor;
use crate::policy::sources::{Estimate, KeySource, TrueCost};
use crate::policy::{Key, Sequence};

/// Envoy leaves out a descriptor whose cost is null.
const FREE_ON_ERROR: &str = "CEL(response.code >= 400 ? 0 : null)";
/// A caller who hangs up has the code 0. A fault of the back end's is no failure of the caller's.
const ONE_ON_FAILURE: &str =
    "CEL(response.code >= 200 && response.code < 400 || response.code >= 500 ? 0 : 1)";

/// One descriptor. Its actions and its cost are YAML on one line.
#[derive(Default, Serialize)]
pub(super) struct RateLimit {
    comment: Option<&'static str>,
    actions: Vec<String>,
    cost: Option<String>,
    is_after_the_work: bool,
}

pub(super) fn rate_limits(sequences: &[Sequence]) -> Vec<RateLimit> {
    let before_the_work = |sequence: &Sequence| RateLimit {
        actions: actions(sequence),
        cost: sequence.estimate().map(estimate),
        ..RateLimit::default()
    };
    let mut all: Vec<_> = sequences.iter().map(before_the_work).collect();
    all.extend(sequences.iter().filter_map(report));

    let mut by_first_key: IndexMap<_, Vec<_>> = IndexMap::new();
    for sequence in sequences {
        by_first_key
            .entry(sequence.keys[0].name())
            .or_default()
            .push(sequence);
    }
    for (first_key, covered) in by_first_key {
        all.extend(receipts(&first_key, &covered));
    }
    all
}

fn actions(sequence: &Sequence) -> Vec<String> {
    sequence
        .sources()
        .map(|(key, source)| action(key, source))
        .collect()
}

/// Penstock itself brings a path, a host and a method into their usual spelling.
fn action(key: &Key, source: &KeySource) -> String {
    let name = yaml_string(&key.name());
    let header = |header: &str| {
        format!(
            "request_headers: {{descriptor_key: {name}, header_name: {}}}",
            yaml_string(header)
        )
    };
    match source {
        KeySource::Address if key.name == "remote_address" => "remote_address: {}".to_owned(),
        KeySource::Address => {
            let kind = "type.googleapis.com/envoy.extensions.matching.common_inputs.network.v3.SourceIPInput";
            format!("extension: {{name: {name}, typed_config: {{\"@type\": {kind}}}}}")
        }
        KeySource::Method => header(":method"),
        KeySource::Host => header(":authority"),
        KeySource::Path => header(":path"),
        KeySource::Header(of_request) => header(of_request.as_str()),
        KeySource::Query(parameter) => {
            format!(
                "query_parameters: {{descriptor_key: {name}, query_parameter_name: {}}}",
                yaml_string(parameter)
            )
        }
        KeySource::Cookie(cookie) => metadata(&name, "penstock.cookies", &[cookie]),
        KeySource::Value(text) => {
            let text = yaml_string(&String::from_utf8_lossy(text));
            format!("generic_key: {{descriptor_key: {name}, descriptor_value: {text}}}")
        }
    }
}

fn metadata(descriptor_key: &str, namespace: &str, path: &[&str]) -> String {
    let steps: Vec<_> = path
        .iter()
        .map(|step| format!("{{key: {}}}", yaml_string(step)))
        .collect();
    let steps = steps.join(", ");
    format!(
        "metadata: {{descriptor_key: {descriptor_key}, metadata_key: {{key: {namespace}, path: [{steps}]}}}}"
    )
}

fn estimate(estimate: &Estimate) -> String {
    match estimate {
        Estimate::Fixed(cost) => format!("{{number: {cost}}}"),
        // Envoy would leave the descriptor out for anything but a number in range. This is the twin
        // of `Estimate::in_header`.
        Estimate::Header(name) => {
            let value = format!("request.headers['{name}']");
            let is_a_number =
                format!("'{name}' in request.headers && {value}.matches('^[1-9][0-9]*$')");
            let most = Estimate::MOST;
            formatted(&format!(
                "CEL({is_a_number} ? (size({value}) < 10 ? {value} : '{most}') : '1')"
            ))
        }
    }
}

fn true_cost(source: &TrueCost) -> String {
    match source {
        TrueCost::Header(name) => formatted(&format!("RESP({name})")),
        TrueCost::Trailer(name) => {
            formatted(&format!("DYNAMIC_METADATA(penstock.trailers:{name})"))
        }
        TrueCost::Metadata(path) => formatted(&format!("DYNAMIC_METADATA({path})")),
        TrueCost::Failure => formatted(ONE_ON_FAILURE),
    }
}

fn formatted(command: &str) -> String {
    format!("{{format: {}}}", yaml_string(&format!("%{command}%")))
}

fn report(sequence: &Sequence) -> Option<RateLimit> {
    let source = sequence.true_cost().filter(|_| sequence.kinds.reported)?;
    Some(RateLimit {
        comment: Some("After the work, its cost is reported."),
        actions: actions(sequence),
        cost: Some(true_cost(source)),
        is_after_the_work: true,
    })
}

/// Envoy leaves out each of these whose cost it cannot find, and a receipt settles only once.
fn receipts(first_key: &str, covered: &[&Sequence]) -> Vec<RateLimit> {
    let receipt = |comment, cost| RateLimit {
        comment: Some(comment),
        actions: vec![metadata(
            Descriptor::RECEIPT_KEY,
            "envoy.filters.http.ratelimit",
            &["receipts", first_key],
        )],
        cost,
        is_after_the_work: true,
    };
    let mut receipts = Vec::new();
    let reserving = covered.iter().find(|sequence| sequence.kinds.reserved);
    if let Some(source) = reserving.and_then(|sequence| sequence.true_cost()) {
        receipts.push(receipt(
            "After the work, the receipt settles its true cost.",
            Some(true_cost(source)),
        ));
        if *source != TrueCost::Failure {
            receipts.push(receipt(
                "An error that names no cost is free.",
                Some(formatted(FREE_ON_ERROR)),
            ));
        }
    }
    if covered.iter().any(|sequence| sequence.kinds.concurrent) {
        receipts.push(receipt(
            "However the request ends, this frees its place.",
            None,
        ));
    }
    receipts
}
