//! CSV, split at whichever usual separator makes its header name the wanted fields.

use std::io::Read;

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use super::lines::{LONGEST_LINE, Lines};

pub(crate) const SEPARATORS: [u8; 4] = *b",;\t|";

pub(crate) struct Csv {
    reader: Box<Reader>,
    pub separator: u8,
    pub header: Vec<String>,
    header_line: Vec<u8>,
    /// The cells of the current row, end to end, and where each ends. Both have room to spare.
    text: Vec<u8>,
    ends: Vec<usize>,
    length: usize,
    cells: usize,
}

impl Csv {
    pub(crate) fn with_header(line: &[u8], separator: u8) -> Self {
        let reader = Box::new(ReaderBuilder::new().delimiter(separator).build());
        let (header, header_line, text, ends) = (Vec::new(), line.to_vec(), Vec::new(), Vec::new());
        let mut csv = Self {
            reader,
            separator,
            header,
            header_line,
            text,
            ends,
            length: 0,
            cells: 0,
        };
        csv.begin_row(line);
        csv.header = (0..csv.cells)
            .map(|cell| String::from_utf8_lossy(csv.cell(cell)).into_owned())
            .collect();
        csv
    }

    /// Empty past the end of the row.
    pub(crate) fn cell(&self, index: usize) -> &[u8] {
        let ends = &self.ends[..self.cells];
        let Some(end) = ends.get(index) else {
            return &[];
        };
        let cell =
            self.text[index.checked_sub(1).map_or(0, |before| ends[before])..*end].trim_ascii();
        // After a separator and a space, the reader takes quotes for text.
        cell.strip_prefix(b"\"")
            .and_then(|cell| cell.strip_suffix(b"\""))
            .unwrap_or(cell)
    }

    /// Reads the row that starts on the current line. False for one that is empty, or the header
    /// again.
    pub(crate) fn read(
        &mut self,
        lines: &mut Lines<impl Read>,
        last_wanted: usize,
    ) -> std::io::Result<Result<bool, String>> {
        let is_header = lines.text() == self.header_line;
        let mut complete = self.begin_row(lines.text());
        while !complete {
            let more = lines.advance()?;
            if !more || self.is_a_row_of_its_own(lines.text()) || self.length > LONGEST_LINE {
                more.then(|| lines.put_back());
                self.reader.reset();
                let until = if more {
                    format!("before line {}", lines.number)
                } else {
                    "before the end".to_owned()
                };
                return Ok(Err(format!("a quote is not closed {until}")));
            }
            complete = self.extend_row(lines.text());
        }
        let is_empty_from = |first| (first..self.cells).all(|cell| self.cell(cell).is_empty());
        Ok(if is_header || is_empty_from(0) {
            Ok(false)
        } else if self.cells <= last_wanted || !is_empty_from(self.header.len()) {
            Err(format!(
                "the header has {} columns, and this row {}",
                self.header.len(),
                self.cells
            ))
        } else {
            Ok(true)
        })
    }

    /// Keeps a stray quote from swallowing the rows after it.
    fn is_a_row_of_its_own(&self, line: &[u8]) -> bool {
        let count = |byte| memchr::memchr_iter(byte, line).count();
        count(b'"').is_multiple_of(2) && count(self.separator) + 1 >= self.header.len()
    }

    fn begin_row(&mut self, line: &[u8]) -> bool {
        (self.length, self.cells) = (0, 0);
        self.extend_row(line)
    }

    /// False if the line ends inside quotes.
    fn extend_row(&mut self, line: &[u8]) -> bool {
        let room = self.length + self.cells + line.len() + 2;
        if self.text.len() < room {
            self.text.resize(room, 0);
            self.ends.resize(room, 0);
        }
        [line, b"\n"].into_iter().any(|input| {
            let (text, ends) = (&mut self.text[self.length..], &mut self.ends[self.cells..]);
            let (result, _, written, ended) = self.reader.read_record(input, text, ends);
            (self.length, self.cells) = (self.length + written, self.cells + ended);
            result == ReadRecordResult::Record
        })
    }
}
