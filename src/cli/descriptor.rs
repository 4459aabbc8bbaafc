//! Descriptors on the command line.

use crate::admin::api::{EntryText, Subject};
use crate::limiter::{Descriptor, Override};
use crate::model::Entry;

#[derive(clap::Args)]
pub(super) struct CallerArgs {
    /// The domain of Envoy's rate-limit filter
    pub domain: String,
    /// The descriptor's entries, in order
    #[arg(required = true, value_name = "KEY=VALUE", value_parser = entry)]
    pub entries: Vec<(String, String)>,
}

#[derive(clap::Args)]
pub(super) struct DescriptorArgs {
    #[command(flatten)]
    pub caller: CallerArgs,
    /// A limit override, as a request may carry, such as 100/minute
    #[arg(long, value_name = "COUNT/PERIOD")]
    pub limit: Option<Override>,
}

pub(super) fn descriptor(text: &str) -> Result<Descriptor, &'static str> {
    text.split(',')
        .map(entry)
        .collect::<Result<Vec<_>, _>>()
        .map(Descriptor::new)
}

fn entry(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or("write an entry as KEY=VALUE")
}

impl CallerArgs {
    pub(super) fn subject(&self) -> Subject {
        self.note_joined_entries();
        let entry = |(key, value): &(String, String)| EntryText {
            key: key.clone(),
            value: value.clone(),
        };
        Subject {
            domain: Some(self.domain.clone()),
            entries: self.entries.iter().map(entry).collect(),
            id: None,
        }
    }

    fn note_joined_entries(&self) {
        if self
            .entries
            .iter()
            .any(|(_, value)| value.split(',').skip(1).any(|part| part.contains('=')))
        {
            eprintln!(
                "note: a value has a comma and an = in it, and is taken whole; spaces go between entries"
            );
        }
    }
}

impl DescriptorArgs {
    pub(super) fn descriptor(&self) -> Descriptor {
        self.caller.note_joined_entries();
        let entries = self
            .caller
            .entries
            .iter()
            .map(|(key, value)| Entry::new(key, value))
            .collect();
        Descriptor {
            entries,
            limit: self.limit,
            ..Descriptor::default()
        }
    }
}
