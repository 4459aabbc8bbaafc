//! Which fields of a log make which descriptors.

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use indexmap::IndexSet;
use smallvec::SmallVec;

use super::descriptor_fields::{DescriptorFields, Source};
use super::field::Field;
use super::options::LogOptions;
use super::record::Record;
use crate::limiter::{Descriptor, Request};
use crate::model::Entry;
use crate::model::text::{printable, quoted};
use crate::policy::sources::{Estimate, KeySource, TrueCost};
use crate::policy::{Domain, Policy, Sequence};

pub(crate) struct Mapping {
    /// Those of the conditions, and then those that a record holds.
    pub(super) fields: Vec<Field>,
    conditions: usize,
    descriptors: Vec<Mapped>,
    blank: Request,
    is_from_the_policy: bool,
}

/// The numbers are indices among a record's values.
struct Mapped {
    entries: Vec<(Bytes, Value)>,
    cost_field: Option<usize>,
    /// For a line that has no cost.
    usual_cost: Option<u64>,
}

enum Value {
    Field(usize),
    Constant(Bytes),
}

impl Mapping {
    pub(crate) fn new(policy: &Policy, domain: &Domain, options: &LogOptions) -> Result<Self> {
        let of_the_policy = with_rules(policy, domain);
        let is_from_the_policy = options.descriptors.is_empty();
        let mut mapping = Self {
            fields: options
                .conditions
                .iter()
                .map(|condition| Field::named(&condition.field))
                .collect(),
            conditions: options.conditions.len(),
            descriptors: Vec::new(),
            blank: Request::new(&domain.name, []),
            is_from_the_policy,
        };
        let cost_field = options
            .cost
            .as_deref()
            .map(|name| mapping.want(Field::cost(name)));
        for written in if is_from_the_policy {
            &of_the_policy
        } else {
            &options.descriptors
        } {
            if !of_the_policy
                .iter()
                .any(|known| known.keys().eq(written.keys()))
            {
                let known: Vec<_> = of_the_policy
                    .iter()
                    .take(12)
                    .map(DescriptorFields::quoted_keys)
                    .collect();
                bail!(
                    "no rule has the keys {}; there are rules for {}",
                    written.quoted_keys(),
                    known.join(", ")
                );
            }
            mapping.add(written, domain, cost_field);
        }
        let most = Request::MAX_DESCRIPTORS;
        ensure!(
            mapping.descriptors.len() <= most,
            "a request has at most {most} descriptors; choose some with --descriptor"
        );
        ensure!(
            !mapping.descriptors.is_empty(),
            "the domain {} has no rules",
            quoted(&domain.name)
        );
        mapping.blank.descriptors = vec![Descriptor::default(); mapping.descriptors.len()];
        Ok(mapping)
    }

    /// Returns its index among a record's values.
    fn want(&mut self, field: Field) -> usize {
        self.fields.push(field);
        self.fields.len() - 1 - self.conditions
    }

    fn add(&mut self, written: &DescriptorFields, domain: &Domain, cost_field: Option<usize>) {
        let mut entries = Vec::new();
        for (key, source) in &written.0 {
            let value = match (source, domain.keys.source_of(key)) {
                (Source::Constant(value), _) => Value::Constant(value.clone()),
                (Source::Field(name), Some(KeySource::Value(value))) if key == name => {
                    Value::Constant(value.clone())
                }
                (Source::Field(name), Some(of_key)) if key == name => {
                    Value::Field(self.want(Field::of_key(name, of_key)))
                }
                (Source::Field(name), _) => Value::Field(self.want(Field::named(name))),
            };
            entries.push((key.clone(), value));
        }
        let is_this =
            |sequence: &&Sequence| sequence.keys.iter().map(|key| &key.name).eq(written.keys());
        let sequence = domain.keys.sequences.iter().find(is_this);
        let cost_field = cost_field.or_else(|| Some(self.want(cost_of(sequence?)?)));
        let usual_cost = match sequence.and_then(Sequence::estimate) {
            Some(Estimate::Fixed(cost)) => Some(*cost),
            Some(Estimate::Header(_)) | None => None,
        };
        self.descriptors.push(Mapped {
            entries,
            cost_field,
            usual_cost,
        });
    }

    pub(crate) fn blank_request(&self) -> Request {
        self.blank.clone()
    }

    /// As in Envoy, a descriptor that lacks a value is not sent. Returns whether any lacked its cost.
    pub(crate) fn fill(&self, request: &mut Request, record: &Record) -> bool {
        let values: SmallVec<[Bytes; 4]> = record.values().collect();
        let mut lacks_a_cost = false;
        for (descriptor, mapped) in request.descriptors.iter_mut().zip(&self.descriptors) {
            let cost = mapped
                .cost_field
                .map(|field| values[field][..].try_into().ok().map(u64::from_le_bytes));
            descriptor.cost = cost.flatten().or(mapped.usual_cost);
            if descriptor.entries.is_empty() {
                let blank = |(key, _): &(Bytes, _)| Entry {
                    key: key.clone(),
                    value: Bytes::new(),
                };
                descriptor.entries.extend(mapped.entries.iter().map(blank));
            }
            for (entry, (_, value)) in descriptor.entries.iter_mut().zip(&mapped.entries) {
                entry.value = match value {
                    Value::Field(field) => values[*field].clone(),
                    Value::Constant(value) => value.clone(),
                };
            }
            if descriptor
                .entries
                .iter()
                .any(|entry| entry.value.is_empty())
            {
                descriptor.entries.clear();
            } else {
                lacks_a_cost |= cost == Some(None);
            }
        }
        lacks_a_cost
    }

    /// Says where each value came from, as `--descriptor` would. `column` names that of a field.
    pub(super) fn describe<'c>(&self, column: impl Fn(usize) -> &'c str) -> String {
        let column = |value: usize| printable(column(self.conditions + value), 80);
        let entry = |(key, value): &(Bytes, Value)| match value {
            Value::Field(field) => format!("{}={}", printable(key, 80), column(*field)),
            Value::Constant(value) => format!("{}:={}", printable(key, 80), printable(value, 80)),
        };
        let descriptor = |mapped: &Mapped| {
            let entries = mapped
                .entries
                .iter()
                .map(entry)
                .collect::<Vec<_>>()
                .join(",");
            let cost = mapped
                .cost_field
                .map(|field| format!(" at a cost by `{}`", column(field)));
            format!("`{entries}`{}", cost.unwrap_or_default())
        };
        self.descriptors
            .iter()
            .map(descriptor)
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// For the end of a message about a missing field.
    pub(super) fn advice(&self) -> &'static str {
        if self.is_from_the_policy {
            ". Give each descriptor that the log can make with --descriptor KEY=FIELD"
        } else {
            ""
        }
    }
}

/// A log knows how a request ended, so its true cost is charged at once.
fn cost_of(sequence: &Sequence) -> Option<Field> {
    match (sequence.true_cost(), sequence.estimate()) {
        (Some(TrueCost::Failure), _) => Some(Field::failure()),
        (Some(TrueCost::Metadata(path)), _) => Some(Field::cost(path)),
        (Some(TrueCost::Header(name) | TrueCost::Trailer(name)), _)
        | (None, Some(Estimate::Header(name))) => Some(Field::cost(name.as_str())),
        (None, Some(Estimate::Fixed(_)) | None) => None,
    }
}

/// Each sequence of keys that leads to a limit or an exemption.
fn with_rules(policy: &Policy, domain: &Domain) -> Vec<DescriptorFields> {
    let ends = policy
        .nodes()
        .iter()
        .filter(|node| node.domain == domain.index && (node.exempt || node.has_limits()));
    let descriptors = ends.map(|end| {
        let keys = policy.lineage(end).into_iter().map(|node| &node.key);
        DescriptorFields(
            keys.map(|key| (key.to_string().into(), Source::Field(key.to_string())))
                .collect(),
        )
    });
    descriptors.collect::<IndexSet<_>>().into_iter().collect()
}
