//! From the lines of one file to records.

use std::fs::File;
use std::hash::BuildHasher;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, bail, ensure};
use flate2::bufread::MultiGzDecoder;
use foldhash::quality::FixedState;

use super::format::{Format, Split};
use super::layout::Layout;
use super::mapping::Mapping;
use super::message::holds_only_messages;
use super::options::LogOptions;
use super::record::{Packer, Place, Record};
use super::row::Row;
use super::time_field::{Chooser, TimeField};
use crate::model::files::lines::{LONGEST_LINE, Lines};
use crate::model::text::quoted;
use crate::policy::address;

/// The format is told from so much of a file's start, and the time from so many requests.
const SAMPLE_BYTES: u64 = 2 * LONGEST_LINE as u64;
const SAMPLE_REQUESTS: usize = 20;
/// So many addresses tell whether they are all private.
const SAMPLE_ADDRESSES: u64 = 1_000;

pub(super) enum Line {
    Request(Record),
    /// A request that `--where` leaves out.
    LeftOut,
    NoRequest,
    Unreadable(String),
}

pub(super) struct LogFile<'a> {
    index: usize,
    /// Files that start with the same lines have the same one.
    pub hash_of_start: u64,
    lines: Lines<Box<dyn Read>>,
    pub format: Format,
    row: Row,
    layout: Layout<'a>,
    time: TimeField,
    mapping: &'a Mapping,
    options: &'a LogOptions,
    packer: Packer,
    /// For each field, how many requests had a value.
    pub found: Vec<u64>,
    /// For each field, whether one of its first values was a public address.
    was_public: Vec<bool>,
}

impl<'a> LogFile<'a> {
    /// `bytes_read` counts the file's own bytes, which may be compressed. `None` for a file without
    /// requests among several, as rotating logs leaves.
    pub(super) fn open(
        index: usize,
        mapping: &'a Mapping,
        options: &'a LogOptions,
        bytes_read: Arc<AtomicU64>,
    ) -> Result<Option<Self>> {
        let mut input = open(&options.paths[index], bytes_read)?;
        let mut sample = Vec::new();
        input.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
        let is_whole = (sample.len() as u64) < SAMPLE_BYTES;
        let mut format = match Format::of(&sample, &mapping.fields, options) {
            Err(_) if options.paths.len() > 1 && is_whole && holds_only_messages(&sample) => {
                return Ok(None);
            }
            format => format?,
        };
        let mut row = format.empty_row();
        let time = choose_the_time(&sample, &mut format, &mut row, mapping, options)?;
        format.rewind();

        let mut file = Self {
            index,
            hash_of_start: FixedState::default().hash_one(&sample),
            lines: Lines::new(Box::new(Cursor::new(sample).chain(input))),
            layout: Layout::new(&mapping.fields, &row, &format),
            format,
            row,
            time,
            mapping,
            options,
            packer: Packer::new(),
            found: vec![0; mapping.fields.len()],
            was_public: vec![false; mapping.fields.len()],
        };
        file.want_the_columns();
        file.check_the_columns()?;
        Ok(Some(file))
    }

    fn want_the_columns(&mut self) {
        self.row
            .want_only(self.layout.columns().chain(self.time.columns()).collect());
    }

    /// In JSON, a later line may still bring a column.
    fn check_the_columns(&self) -> Result<()> {
        if matches!(self.format, Format::Json(..)) {
            return Ok(());
        }
        if let Some(field) =
            (0..self.found.len()).find(|field| self.layout.column(*field).is_none())
        {
            bail!(self.lack_of(field));
        }
        for column in self
            .row
            .wanted()
            .iter()
            .filter(|_| !self.format.is_of_a_proxy())
        {
            let name = self.row.name(*column);
            let namesakes = self.row.namesakes(name).len();
            ensure!(
                namesakes == 1,
                "{namesakes} of its columns are named {}; rename all but one",
                quoted(name)
            );
        }
        Ok(())
    }

    /// Says that no request had a value for this field.
    pub(super) fn lack_of(&self, field: usize) -> String {
        let lack = match self.layout.column(field) {
            Some(column) => format!(
                "no request has a value for {} in {}",
                quoted(&self.mapping.fields[field].names[0]),
                quoted(self.row.name(column))
            ),
            None => format!(
                "it has no field {}",
                quoted(&self.mapping.fields[field].names[0])
            ),
        };
        format!(
            "{lack}; its fields are {}{}",
            self.row.listed(),
            self.mapping.advice()
        )
    }

    /// Those are likely the addresses of load balancers, and not of callers.
    pub(super) fn has_only_private_addresses(&self) -> bool {
        let of_descriptors = self.options.conditions.len()..self.found.len();
        of_descriptors.into_iter().any(|field| {
            self.mapping.fields[field].is_an_address()
                && self.found[field] > 0
                && !self.was_public[field]
        })
    }

    /// How it was read, in a sentence.
    pub(super) fn describe(&self) -> String {
        let column = |field| {
            self.layout
                .column(field)
                .map_or("", |column| self.row.name(column))
        };
        let (title, time) = (self.format.title(), self.time.describe(&self.row));
        format!(
            "Read as {title}, with the time from {time}, and {}.",
            self.mapping.describe(column)
        )
    }

    /// `None` at the end.
    pub(super) fn next(&mut self) -> Result<Option<(Place, Line)>> {
        while self.lines.advance()? {
            let place = Place::new(self.index, self.lines.number);
            let line = match self.format.split(&mut self.lines, &mut self.row)? {
                Split::Done => self.read_row(place).unwrap_or_else(Line::Unreadable),
                Split::Message => Line::NoRequest,
                Split::Nothing => continue,
                Split::Unreadable(cause) => Line::Unreadable(cause),
            };
            return Ok(Some((place, line)));
        }
        Ok(None)
    }

    fn read_row(&mut self, place: Place) -> Result<Line, String> {
        if self.row.width() > self.layout.width {
            self.layout = Layout::new(&self.mapping.fields, &self.row, &self.format);
            self.want_the_columns();
        }
        if !self.layout.is_a_request(&self.row) {
            return Ok(Line::NoRequest);
        }

        // The fields of the conditions come first.
        let conditions = &self.options.conditions;
        let mut is_wanted = true;
        for (field, condition) in conditions.iter().enumerate() {
            let value = self
                .layout
                .value(field, &self.row, self.options.trusted_hops)?;
            self.found[field] += u64::from(!value.is_empty());
            is_wanted &= condition.holds_for(&value);
        }
        if !is_wanted {
            return Ok(Line::LeftOut);
        }

        let at = self.time.read(&self.row)?;
        self.packer.begin();
        for field in conditions.len()..self.found.len() {
            let value = self
                .layout
                .value(field, &self.row, self.options.trusted_hops)?;
            if *value == *b"REDACTED" {
                // All callers would be taken for one.
                return Err(format!(
                    "the proxy has redacted {}",
                    quoted(&self.mapping.fields[field].names[0])
                ));
            }
            self.found[field] += u64::from(!value.is_empty());
            if self.found[field] <= SAMPLE_ADDRESSES && self.mapping.fields[field].is_an_address() {
                self.was_public[field] |= address::parse(&value).is_some_and(is_public);
            }
            self.packer.push(&value);
        }
        Ok(Line::Request(self.packer.finish(at, place)))
    }
}

fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => !address.is_private() && !address.is_loopback(),
        IpAddr::V6(address) => !address.is_unique_local() && !address.is_loopback(),
    }
}

/// Leaves the row with the columns of the first requests.
fn choose_the_time(
    sample: &[u8],
    format: &mut Format,
    row: &mut Row,
    mapping: &Mapping,
    options: &LogOptions,
) -> Result<TimeField> {
    let (mut lines, mut chooser) = (Lines::new(sample), Chooser::default());
    let mut layout = Layout::new(&mapping.fields, row, format);
    let mut requests = 0;
    while requests < SAMPLE_REQUESTS && lines.advance()? {
        if !matches!(format.split(&mut lines, row)?, Split::Done) {
            continue;
        }
        if row.width() > layout.width {
            layout = Layout::new(&mapping.fields, row, format);
        }
        if layout.is_a_request(row) {
            chooser.look_at(row, options)?;
            requests += 1;
        }
    }
    chooser.choose(row, options)
}

fn open(path: &Path, bytes_read: Arc<AtomicU64>) -> Result<Box<dyn Read>> {
    let input: Box<dyn Read> = if path == Path::new("-") {
        Box::new(std::io::stdin().lock())
    } else {
        Box::new(File::open(path)?)
    };
    let mut input = BufReader::with_capacity(1 << 16, Counted { input, bytes_read });
    let is_gzipped = input.fill_buf()?.starts_with(b"\x1f\x8b");
    Ok(if is_gzipped {
        Box::new(MultiGzDecoder::new(input))
    } else {
        Box::new(input)
    })
}

struct Counted {
    input: Box<dyn Read>,
    bytes_read: Arc<AtomicU64>,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let length = self.input.read(buffer)?;
        self.bytes_read.fetch_add(length as u64, Ordering::Relaxed);
        Ok(length)
    }
}
