//! From the lines of a log to records.

mod access_log;
mod csv;
mod fields;
mod format;
mod json_lines;
mod lines;

use std::borrow::Cow;
use std::io::Read;

use anyhow::Result;
use bytes::Bytes;
use smallvec::SmallVec;

use self::fields::{COST, DATE, Fields, TIME, VALUES};
use self::format::{Format, recognise};
use self::lines::{LONGEST_LINE, Lines};
use super::mapping::Mapping;
use super::time::Times;
use super::{Options, Problem};
use crate::clock::Micros;
use crate::text::quoted;

/// One request.
pub(super) struct Record {
    pub line: u64,
    pub at: Micros,
    /// Of [`Mapping::fields`]; empty where the line has none.
    pub values: SmallVec<[Bytes; 2]>,
    pub cost: Option<u64>,
}

pub(super) struct Log<R> {
    lines: Lines<R>,
    format: Format,
    fields: Fields,
    times: Times,
}

impl<R: Read> Log<R> {
    pub fn open(input: R, mapping: &Mapping, options: &Options, notes: &mut Vec<String>) -> Result<Self> {
        let (mut lines, fields) = (Lines::new(input), Fields::new(mapping, options));
        let format = recognise(&mut lines, &fields, notes)?;
        Ok(Self { lines, format, fields, times: Times::new(options.time_format.clone(), options.time_zone.clone()) })
    }

    pub fn bytes_read(&self) -> u64 {
        self.lines.bytes_read
    }

    pub fn next(&mut self) -> std::io::Result<Option<Result<Record, Problem>>> {
        while self.lines.advance()? {
            let line = self.lines.number;
            if let Some(record) = self.read(line)?.transpose() {
                return Ok(Some(record.map_err(|cause| Problem { line, cause })));
            }
        }
        Ok(None)
    }

    /// `None` for a line that stands for no request.
    fn read(&mut self, line: u64) -> std::io::Result<Result<Option<Record>, String>> {
        let Self { lines, format, fields, times } = self;
        if lines.text().len() > LONGEST_LINE {
            return Ok(Err(format!("it is longer than {} MiB", LONGEST_LINE >> 20)));
        }
        Ok(match format {
            Format::Csv(csv, places) => {
                let is_request = csv.read(lines, places.iter().flatten().copied().max().unwrap_or_default())?;
                let cell = |field: usize| Ok(places[field].map_or(&[][..], |place| csv.cell(place)).into());
                is_request.and_then(|is_request| is_request.then(|| record(line, fields, times, cell)).transpose())
            }
            Format::AccessLog(places) => match access_log::split(lines.text().trim_ascii()) {
                Some(values) => {
                    let value = |field: usize| Ok(places[field].map_or(&[][..], |place| values[place]).into());
                    record(line, fields, times, value).map(Some)
                }
                None => Err("it is not in the default format of Envoy's access log".to_owned()),
            },
            Format::JsonLines => json_lines::Object::parse(lines.text())
                .and_then(|object| record(line, fields, times, |field| object.field(&fields.names[field])).map(Some)),
        })
    }
}

fn record<'a>(
    line: u64,
    fields: &Fields,
    times: &mut Times,
    text_of: impl Fn(usize) -> Result<Cow<'a, [u8]>, String>,
) -> Result<Record, String> {
    // Envoy writes a hyphen for a value that is missing.
    let text_of = |field| text_of(field).map(|text| if *text == *b"-" { Cow::default() } else { text });
    let mut time = text_of(TIME)?;
    if matches!(*time, [_, b':', ..] | [_, _, b':', ..]) {
        time = [&*text_of(DATE)?, &*time].join(&b' ').into();
    }
    let (at, cost) = (times.read(time.trim_ascii())?, text_of(COST)?);
    let cost = (!cost.is_empty()).then(|| whole_number(&cost)).transpose()?;
    let mut values = SmallVec::new();
    for field in VALUES..fields.names.len() {
        values.push(Bytes::copy_from_slice(&text_of(field)?));
    }
    Ok(Record { line, at, values, cost })
}

fn whole_number(text: &[u8]) -> Result<u64, String> {
    let plain = || str::from_utf8(text).ok()?.parse().ok();
    let as_a_spreadsheet_writes = || {
        // `1.000` and `1,000` may each be one or a thousand.
        let is_ambiguous = text.ends_with(b".000") || text.ends_with(b",000");
        let digits = str::from_utf8(text).ok()?.replace(char::is_whitespace, "").replace(',', ".");
        digits.parse::<f64>().ok().filter(|_| !is_ambiguous)?.to_string().parse().ok()
    };
    plain()
        .or_else(as_a_spreadsheet_writes)
        .ok_or_else(|| format!("the cost {} is not a whole number without separators", quoted(text)))
}
