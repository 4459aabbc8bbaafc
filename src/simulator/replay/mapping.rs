//! Which fields of a log make which descriptors.

use anyhow::{Result, anyhow, ensure};
use bytes::Bytes;
use indexmap::IndexSet;

use super::descriptor_fields::{DescriptorFields, Source};
use super::options::Options;
use crate::limiter::{Descriptor, Request};
use crate::model::Entry;
use crate::model::text::quoted;
use crate::policy::{Domain, Policy};

pub(super) struct Mapping<'a> {
    pub domain: &'a Domain,
    descriptors: Vec<DescriptorFields>,
    /// Taken from the policy, so a log may well lack some of the fields.
    pub is_guessed: bool,
}

impl<'a> Mapping<'a> {
    pub(super) fn new(policy: &'a Policy, options: &Options) -> Result<Self> {
        let domain = match (&options.domain, policy.domains()) {
            (Some(name), _) => policy.domain(name.as_bytes()),
            (None, [only]) => Some(only),
            (None, _) => None,
        };
        let domain = domain.ok_or_else(|| {
            let names: Vec<_> = policy
                .domains()
                .iter()
                .take(8)
                .map(|domain| quoted(&domain.name))
                .collect();
            anyhow!(
                "choose one of the policy's domains with --domain: {}",
                names.join(", ")
            )
        })?;
        let is_guessed = options.descriptors.is_empty();
        let descriptors = if is_guessed {
            by_key_names(policy, domain)
        } else {
            options.descriptors.clone()
        };
        let most = Request::MAX_DESCRIPTORS;
        ensure!(
            descriptors.len() <= most,
            "a request has at most {most} descriptors; choose some with --descriptor"
        );
        Ok(Self {
            domain,
            descriptors,
            is_guessed,
        })
    }

    /// One for each entry that is not a constant.
    pub(super) fn fields(&self) -> impl Iterator<Item = &str> {
        self.descriptors
            .iter()
            .flat_map(|descriptor| &descriptor.0)
            .filter_map(|(_, source)| match source {
                Source::Field(name) => Some(name.as_str()),
                Source::Constant(_) => None,
            })
    }

    pub(crate) fn blank_request(&self) -> Request {
        Request::new(
            &self.domain.name,
            vec![Descriptor::default(); self.descriptors.len()],
        )
    }

    /// `values` follow [`Self::fields`]. As in Envoy, a descriptor that lacks a value is not sent.
    pub(super) fn fill(
        &self,
        request: &mut Request,
        mut values: impl Iterator<Item = Bytes>,
        cost: Option<u64>,
    ) {
        for (descriptor, fields) in request.descriptors.iter_mut().zip(&self.descriptors) {
            descriptor.cost = cost;
            if descriptor.entries.is_empty() {
                descriptor
                    .entries
                    .extend(fields.0.iter().map(|(key, _)| Entry {
                        key: key.clone(),
                        value: Bytes::new(),
                    }));
            }
            for (entry, (_, source)) in descriptor.entries.iter_mut().zip(&fields.0) {
                entry.value = match source {
                    Source::Field(_) => values.next().unwrap_or_default(),
                    Source::Constant(value) => value.clone(),
                };
            }
            if descriptor
                .entries
                .iter()
                .any(|entry| entry.value.is_empty())
            {
                descriptor.entries.clear();
            }
        }
    }
}

/// Each sequence of keys that leads to a rule or an exemption.
fn by_key_names(policy: &Policy, domain: &Domain) -> Vec<DescriptorFields> {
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
