//! The dynamic metadata that envoyproxy/ratelimit makes from a request.

use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use crate::limiter::{Descriptor, Request, Status, Verdict};
use crate::model::Role;

/// The request, in the shape that envoyproxy/ratelimit gives it.
pub(super) fn echo(request: &Request, verdict: &Verdict) -> Map<String, Value> {
    let descriptor = |descriptor: &Descriptor| {
        let text = String::from_utf8_lossy;
        let entries = descriptor
            .entries
            .iter()
            .map(|entry| format!("{}={}", text(&entry.key), text(&entry.value)));
        let mut fields = json!({ "entries": entries.collect::<Vec<_>>() });
        if let Some(limit) = descriptor.limit {
            let unit = limit
                .period
                .and_then(|period| period.in_units())
                .map_or("unknown", |(_, unit)| unit.name());
            fields["limit"] = format!(
                "requests_per_unit:{} unit:{}",
                limit.count,
                unit.to_uppercase()
            )
            .into();
        }
        if let Some(cost) = descriptor.cost {
            fields["hitsAddend"] = cost.into();
        }
        fields
    };
    let mut fields = Map::new();
    fields.insert(
        "domain".to_owned(),
        String::from_utf8_lossy(&request.domain).into(),
    );
    fields.insert(
        "descriptors".to_owned(),
        request.descriptors.iter().map(descriptor).collect(),
    );
    if request.cost > 0 {
        fields.insert("hitsAddend".to_owned(), request.cost.into());
    }
    let backends = passed_backends(request, verdict);
    if !backends.is_empty() {
        fields.insert("passedBackends".to_owned(), backends.into());
    }
    fields
}

/// The back ends that still have room, among which Envoy AI Gateway then chooses.
fn passed_backends(request: &Request, verdict: &Verdict) -> Vec<Value> {
    let mut standings = verdict.statuses.iter().filter_map(Status::standing);
    if !standings.any(|standing| standing.role == Role::Quota) {
        return Vec::new();
    }
    let mut has_room = IndexMap::new();
    for (descriptor, status) in request.descriptors.iter().zip(&verdict.statuses) {
        if let Some(backend) = descriptor.backend() {
            let is_full = status
                .standing()
                .is_some_and(|standing| standing.exhausted && standing.role != Role::Shadow);
            *has_room.entry(backend).or_insert(true) &= !is_full;
        }
    }
    has_room.retain(|_, has_room| *has_room);
    let as_json = |backend: [&[u8]; 2]| {
        Descriptor::BACKEND_KEYS
            .into_iter()
            .zip(backend.map(String::from_utf8_lossy))
            .collect()
    };
    has_room.into_keys().map(as_json).collect()
}
