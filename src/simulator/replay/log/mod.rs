//! From the lines of a log to records.

mod access_log;

mod fields;
mod format;
mod json_lines;

mod record;

use std::io::Read;

use anyhow::Result;

use self::fields::Fields;
use self::format::{Format, recognise};
pub(super) use self::record::Record;
use self::record::Records;
use super::mapping::Mapping;
use super::{Options, Problem};
use crate::model::files::lines::{LONGEST_LINE, Lines};

pub(super) struct Log<R> {
    lines: Lines<R>,
    format: Format,
    fields: Fields,
    records: Records,
}

impl<R: Read> Log<R> {
    pub(super) fn open(
        input: R,
        mapping: &Mapping,
        options: &Options,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let (mut lines, fields) = (Lines::new(input), Fields::new(mapping, options));
        let format = recognise(&mut lines, &fields, notes)?;
        let records = Records::new(&fields, options);
        Ok(Self {
            lines,
            format,
            fields,
            records,
        })
    }

    pub(crate) fn bytes_read(&self) -> u64 {
        self.lines.bytes_read
    }

    pub(super) fn next(&mut self) -> std::io::Result<Option<Result<Record, Problem>>> {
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
        let Self {
            lines,
            format,
            fields,
            records,
        } = self;
        if lines.text().len() > LONGEST_LINE {
            return Ok(Err(format!("it is longer than {} MiB", LONGEST_LINE >> 20)));
        }
        Ok(match format {
            Format::Csv(csv, places) => {
                let is_request = csv.read(
                    lines,
                    places.iter().flatten().copied().max().unwrap_or_default(),
                )?;
                let cell = |field: usize| {
                    Ok(places[field]
                        .map_or(&[][..], |place| csv.cell(place))
                        .into())
                };
                is_request
                    .and_then(|is_request| is_request.then(|| records.make(line, cell)).transpose())
            }
            Format::AccessLog(places) => match access_log::split(lines.text().trim_ascii()) {
                Some(values) => {
                    let value = |field: usize| {
                        Ok(places[field].map_or(&[][..], |place| values[place]).into())
                    };
                    records.make(line, value).map(Some)
                }
                None => Err("it is not in the default format of Envoy's access log".to_owned()),
            },
            Format::JsonLines => json_lines::Object::parse(lines.text()).and_then(|object| {
                records
                    .make(line, |field| object.field(&fields.names[field]))
                    .map(Some)
            }),
        })
    }
}
