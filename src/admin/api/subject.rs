//! How a call to the API names a caller, and how an answer does.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::grants::{Caller, GrantTable, Who};
use crate::model::Entry;
use crate::model::clock::{Micros, SECOND};
use crate::policy::Policy;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct EntryText {
    pub key: String,
    pub value: String,
}

/// A caller by its descriptor, or by its `id`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Subject {
    /// It may be left out if the policy has only one.
    pub domain: Option<String>,
    pub entries: Vec<EntryText>,
    /// Instead of entries: the `id` that another answer gave, or an event's `caller_id`.
    pub id: Option<String>,
}

impl Subject {
    pub(super) fn who(self) -> Result<Who, String> {
        let entries = self
            .entries
            .iter()
            .map(|entry| Entry::new(&entry.key, &entry.value));
        match self.id {
            Some(_) if !self.entries.is_empty() => {
                Err("give `entries` or an `id`, and not both".to_owned())
            }
            Some(id) => Caller::from_text(&id).map(Who::Named),
            None => Ok(Who::Entries {
                domain: self.domain,
                entries: entries.collect(),
            }),
        }
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Named {
    pub domain: String,
    /// Its entries. A secret value is shown as a fingerprint, such as `api_key=#3f9a1c2e`.
    pub caller: String,
    /// It names this caller in other calls.
    pub id: String,
    pub label: Option<String>,
    /// It stands for all who match a rule with `share_threshold`.
    pub shared: bool,
}

impl Named {
    pub(super) fn of(caller: &Caller, policy: &Policy, grants: &GrantTable) -> Self {
        Self {
            domain: caller.domain.clone(),
            caller: caller.shown(policy),
            id: caller.to_text(policy),
            label: grants.label(caller.id()),
            shared: caller.is_shared(),
        }
    }
}

pub(super) fn seconds(wait: Micros) -> f64 {
    wait as f64 / SECOND as f64
}
