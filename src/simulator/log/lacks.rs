//! Notices the fields for which a file, or every file, has no value.

use std::ops::Range;

use anyhow::{Result, bail};

use super::file::LogFile;
use super::mapping::Mapping;
use crate::model::text::quoted;

pub(super) struct Lacks<'a> {
    mapping: &'a Mapping,
    /// For each field, whether any file has had a value.
    was_found: Vec<bool>,
    /// For each field, what to say if none has.
    messages: Vec<String>,
    pub notes: Vec<String>,
}

impl<'a> Lacks<'a> {
    pub(super) fn new(mapping: &'a Mapping) -> Self {
        Self {
            mapping,
            was_found: vec![false; mapping.fields.len()],
            messages: vec![String::new(); mapping.fields.len()],
            notes: Vec::new(),
        }
    }

    /// One file among several may well lack a header, but not what every request has.
    pub(super) fn look_at(&mut self, file: &LogFile, name: &str, had_requests: bool) -> Result<()> {
        for (index, field) in self.mapping.fields.iter().enumerate() {
            if file.found[index] > 0 {
                self.was_found[index] = true;
                continue;
            }
            if had_requests && field.is_part_of_every_request() {
                bail!(file.lack_of(index));
            }
            self.messages[index] = format!("cannot read {name}: {}", file.lack_of(index));
            if had_requests {
                self.notes.push(format!(
                    "No request in {name} has {}.",
                    quoted(&field.names[0])
                ));
            }
        }
        Ok(())
    }

    /// Fails if no file had one of these fields.
    pub(super) fn refuse(&self, mut fields: Range<usize>) -> Result<()> {
        match fields.find(|field| !self.was_found[*field]) {
            Some(field) => bail!(self.messages[field].clone()),
            None => Ok(()),
        }
    }
}
