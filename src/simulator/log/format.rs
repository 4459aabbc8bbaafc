//! Tells the format of a log from its first lines, and splits its lines.

use std::io::Read;

use anyhow::{Result, bail};

use super::container::Unwrapper;
use super::csv_header::{self, Header};
use super::field::Field;
use super::json;
use super::message::is_a_message;
use super::options::LogOptions;
use super::presets;
use super::row::Row;
use super::template::Template;
use crate::model::files::lines::{LONGEST_LINE, Lines};

/// So many lines in one format settle it.
const ENOUGH_LINES: usize = 20;

pub(super) enum Format {
    Csv(Header),
    Text(Template, Unwrapper),
    Json(json::Object, Unwrapper),
}

pub(super) enum Split {
    /// The row has its cells.
    Done,
    /// It is the proxy's own message.
    Message,
    /// It is a header, an empty row, or a piece of a line.
    Nothing,
    Unreadable(String),
}

impl Format {
    pub(super) fn of(sample: &[u8], fields: &[Field], options: &LogOptions) -> Result<Self> {
        refuse_other_files(sample)?;
        let templates = options
            .log_format
            .clone()
            .map_or_else(presets::all, |own| vec![own]);
        let in_text = |template: &Template| {
            [false, true].map(|stamped| Self::Text(template.clone(), Unwrapper::new(stamped)))
        };
        if let Some(format) = best_of(templates.iter().flat_map(in_text), sample)? {
            return Ok(format);
        }
        if options.log_format.is_some() {
            bail!(
                "none of its first lines fits --log-format, which must have all the fields of a line and nothing else"
            );
        }
        if let Some(header) = csv_header::find(sample, fields, options)? {
            return Ok(Self::Csv(header));
        }
        let in_json = [false, true]
            .map(|stamped| Self::Json(json::Object::default(), Unwrapper::new(stamped)));
        match best_of(in_json.into_iter(), sample)? {
            Some(format) => Ok(format),
            None => bail!(
                "it is not JSON Lines, an access log in a usual format, or CSV under a header. Give a proxy's \
                 own format string with --log-format, or name the time column of a CSV with --time"
            ),
        }
    }

    pub(super) fn title(&self) -> &'static str {
        match self {
            Self::Csv(_) => "CSV",
            Self::Text(template, _) => template.title,
            Self::Json(..) => "JSON Lines",
        }
    }

    pub(super) fn is_of_a_proxy(&self) -> bool {
        !matches!(self, Self::Csv(_))
    }

    pub(super) fn empty_row(&self) -> Row {
        match self {
            Self::Csv(header) => Row::of(header.csv.header.iter().map(String::as_str)),
            Self::Text(template, _) => template.empty_row(),
            Self::Json(..) => Row::default(),
        }
    }

    /// Makes it ready for the first line again.
    pub(super) fn rewind(&mut self) {
        if let Self::Text(_, unwrapper) | Self::Json(_, unwrapper) = self {
            unwrapper.forget();
        }
    }

    /// Splits the current line. A row of CSV may go on over further ones.
    pub(super) fn split(
        &mut self,
        lines: &mut Lines<impl Read>,
        row: &mut Row,
    ) -> std::io::Result<Split> {
        if lines.text().len() > LONGEST_LINE {
            return Ok(Split::Unreadable(format!(
                "it is longer than {} MiB",
                LONGEST_LINE >> 20
            )));
        }
        row.clear();
        Ok(match self {
            Self::Csv(header) => split_csv(header, lines, row)?,
            Self::Text(template, unwrapper) => unwrapper
                .unwrap(lines.text())
                .map_or(Split::Nothing, |line| split_text(template, line, row)),
            Self::Json(object, unwrapper) => unwrapper
                .unwrap(lines.text())
                .map_or(Split::Nothing, |line| split_json(object, line, row)),
        })
    }

    /// Returns how many lines fit, and the number of the last one that was needed to tell.
    fn try_on(&mut self, sample: &[u8], last_line: u64) -> std::io::Result<(usize, u64)> {
        let (mut lines, mut row) = (Lines::new(sample), self.empty_row());
        let mut fitting = 0;
        while fitting < ENOUGH_LINES && lines.number < last_line && lines.advance()? {
            fitting += usize::from(matches!(self.split(&mut lines, &mut row)?, Split::Done));
        }
        self.rewind();
        if let Self::Json(object, _) = self {
            // Its columns were those of this row.
            *object = json::Object::default();
        }
        Ok((fitting, lines.number))
    }
}

/// The one that has enough lines soonest, or else that fits the most. Of equals, the first wins.
fn best_of(formats: impl Iterator<Item = Format>, sample: &[u8]) -> Result<Option<Format>> {
    let (mut best, mut most, mut settled_at) = (None, 0, u64::MAX);
    for mut format in formats {
        let (fitting, last_line) = format.try_on(sample, settled_at - 1)?;
        if fitting == ENOUGH_LINES {
            settled_at = last_line;
        }
        if fitting > most || fitting == ENOUGH_LINES {
            (best, most) = (Some(format), fitting);
        }
    }
    Ok(best)
}

fn refuse_other_files(sample: &[u8]) -> Result<()> {
    let mut lines = Lines::new(sample);
    if !lines.advance()? {
        bail!("it is empty");
    }
    let line = lines.text().trim_ascii();
    if [&b"PK\x03\x04"[..], b"BZh", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ"]
        .iter()
        .any(|magic| line.starts_with(magic))
    {
        bail!("it is compressed, and not by gzip; unpack it into `--log -`");
    } else if line == b"[" || line.starts_with(b"[{") {
        bail!("it is one JSON array; `jq -c '.[]'` turns that into JSON Lines");
    } else if line == b"{" {
        bail!("its JSON is spread over several lines; `jq -c .` turns that into JSON Lines");
    } else if lines.text().len() > LONGEST_LINE {
        bail!(
            "line {} is longer than {} MiB",
            lines.number,
            LONGEST_LINE >> 20
        );
    }
    Ok(())
}

fn split_csv(
    header: &mut Header,
    lines: &mut Lines<impl Read>,
    row: &mut Row,
) -> std::io::Result<Split> {
    if lines.number <= header.line {
        return Ok(Split::Nothing);
    }
    let last_wanted = row.wanted().iter().copied().max().unwrap_or_default();
    Ok(match header.csv.read(lines, last_wanted)? {
        Ok(true) => {
            for index in 0..row.wanted().len() {
                let column = row.wanted()[index];
                row.begin_cell(column).extend(header.csv.cell(column));
            }
            Split::Done
        }
        Ok(false) => Split::Nothing,
        Err(cause) => Split::Unreadable(cause),
    })
}

fn split_text(template: &Template, line: &[u8], row: &mut Row) -> Split {
    match template.split(line, row) {
        Ok(()) => Split::Done,
        Err(mismatch) if !mismatch.has_begun && is_a_message(line) => Split::Message,
        Err(_) => Split::Unreadable("it is not in the format of the other lines".to_owned()),
    }
}

fn split_json(object: &mut json::Object, line: &[u8], row: &mut Row) -> Split {
    if !line.starts_with(b"{") && is_a_message(line) {
        return Split::Message;
    }
    object
        .split(line, row)
        .map_or_else(Split::Unreadable, |()| Split::Done)
}
