//! From the texts of a line's fields to one request.

use std::borrow::Cow;

use bytes::{Bytes, BytesMut};
use smallvec::SmallVec;

use super::fields::{COST, DATE, Fields, TIME, VALUES};
use crate::model::clock::Micros;
use crate::model::files::time::Times;
use crate::model::text::quoted;
use crate::simulator::replay::Options;

const BLOCK_BYTES: usize = 8 << 10;

pub(in crate::simulator::replay) struct Record {
    pub line: u64,
    pub at: Micros,
    /// One for each field of the descriptors; empty where the line has none. Copy one to keep it:
    /// it shares a block.
    pub values: SmallVec<[Bytes; 2]>,
    pub cost: Option<u64>,
}

pub(super) struct Records {
    fields: usize,
    times: Times,
    /// Values are cut from blocks, because freeing each on the other thread would be slow.
    block: BytesMut,
}

impl Records {
    pub(super) fn new(fields: &Fields, options: &Options) -> Self {
        let times = Times::new(options.time_format.clone(), options.time_zone.clone());
        Self {
            fields: fields.names.len(),
            times,
            block: BytesMut::with_capacity(BLOCK_BYTES),
        }
    }

    pub(crate) fn make<'a>(
        &mut self,
        line: u64,
        text_of: impl Fn(usize) -> Result<Cow<'a, [u8]>, String>,
    ) -> Result<Record, String> {
        // Envoy writes a hyphen for a value that is missing.
        let text_of =
            |field| text_of(field).map(|text| if *text == *b"-" { Cow::default() } else { text });
        let mut time = text_of(TIME)?;
        if matches!(*time, [_, b':', ..] | [_, _, b':', ..]) {
            time = [&*text_of(DATE)?, &*time].join(&b' ').into();
        }
        let (at, cost) = (self.times.read(time.trim_ascii())?, text_of(COST)?);
        let cost = (!cost.is_empty())
            .then(|| whole_number(&cost))
            .transpose()?;
        let mut values = SmallVec::new();
        for field in VALUES..self.fields {
            self.block.extend_from_slice(&text_of(field)?);
            values.push(self.block.split().freeze());
        }
        Ok(Record {
            line,
            at,
            values,
            cost,
        })
    }
}

fn whole_number(text: &[u8]) -> Result<u64, String> {
    let plain = || str::from_utf8(text).ok()?.parse().ok();
    let as_a_spreadsheet_writes = || {
        // `1.000` and `1,000` may each be one or a thousand.
        let is_ambiguous = text.ends_with(b".000") || text.ends_with(b",000");
        let digits = str::from_utf8(text)
            .ok()?
            .replace(char::is_whitespace, "")
            .replace(',', ".");
        digits
            .parse::<f64>()
            .ok()
            .filter(|_| !is_ambiguous)?
            .to_string()
            .parse()
            .ok()
    };
    plain().or_else(as_a_spreadsheet_writes).ok_or_else(|| {
        format!(
            "the cost {} is not a whole number without separators",
            quoted(text)
        )
    })
}
