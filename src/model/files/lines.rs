//! Numbered lines of bounded length, with any line ending.

use std::io::{BufRead, BufReader, Read, Result};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

pub(crate) const LONGEST_LINE: usize = 1 << 20;

pub(crate) struct Lines<R> {
    input: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    /// Cut off once it is too long. The rest of it is skipped only when the next is wanted.
    line: Vec<u8>,
    pub number: u64,
    is_cut_off: bool,
    after_return: bool,
    repeat: bool,
}

impl<R: Read> Lines<R> {
    pub(crate) fn new(input: R) -> Self {
        let decoded = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(input);
        let input = BufReader::with_capacity(1 << 16, decoded);
        Self {
            input,
            line: Vec::new(),
            number: 0,
            is_cut_off: false,
            after_return: false,
            repeat: false,
        }
    }

    pub(crate) fn text(&self) -> &[u8] {
        &self.line
    }

    /// Makes the next [`Self::advance`] stay on this line.
    pub(crate) fn put_back(&mut self) {
        self.repeat = true;
    }

    /// Moves to the next line that is not blank. False at the end.
    pub(crate) fn advance(&mut self) -> Result<bool> {
        if std::mem::take(&mut self.repeat) {
            return Ok(true);
        }
        while self.is_cut_off && self.read_line()? {}
        while self.read_line()? {
            self.number += 1;
            if self.is_cut_off || !self.line.trim_ascii().is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn read_line(&mut self) -> Result<bool> {
        self.line.clear();
        self.is_cut_off = false;
        loop {
            let buffer = self.input.fill_buf()?;
            let Some(first) = buffer.first() else {
                return Ok(!self.line.is_empty());
            };
            let start = usize::from(self.after_return && *first == b'\n');
            let end = memchr::memchr2(b'\n', b'\r', &buffer[start..]).map(|length| start + length);
            self.line
                .extend_from_slice(&buffer[start..end.unwrap_or(buffer.len())]);
            self.after_return = end.is_some_and(|end| buffer[end] == b'\r');
            let used = end.map_or(buffer.len(), |end| end + 1);
            self.input.consume(used);
            self.is_cut_off = end.is_none() && self.line.len() > LONGEST_LINE;
            if end.is_some() || self.is_cut_off {
                return Ok(true);
            }
        }
    }
}
