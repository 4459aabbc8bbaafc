//! Takes off what a container's runtime and its tools put round a line.

use std::borrow::Cow;

use memchr::memchr;
use serde::Deserialize;

use crate::model::files::lines::LONGEST_LINE;

#[derive(Default)]
pub(super) struct Unwrapper {
    /// Each line starts with a time, as under `kubectl logs --timestamps`. A format may start with one
    /// of its own, so this cannot be told from one line.
    has_timestamps: bool,
    /// A runtime cuts a long line into pieces.
    pieces: Vec<u8>,
    pieces_are_whole: bool,
}

#[derive(Deserialize)]
struct DockerLine<'a> {
    #[serde(borrow)]
    log: Cow<'a, str>,
}

impl Unwrapper {
    pub(super) fn new(has_timestamps: bool) -> Self {
        Self {
            has_timestamps,
            ..Self::default()
        }
    }

    pub(super) fn forget(&mut self) {
        self.pieces.clear();
    }

    /// `None` while more pieces of the line are to come.
    pub(super) fn unwrap<'a>(&'a mut self, line: &'a [u8]) -> Option<&'a [u8]> {
        if std::mem::take(&mut self.pieces_are_whole) {
            self.pieces.clear();
        }
        let line = without_its_source(line.trim_ascii_start());
        if line.starts_with(br#"{"log":"#)
            && let Ok(DockerLine { log }) = serde_json::from_slice(line)
        {
            return self.add_piece(log.as_bytes(), log.ends_with('\n'));
        }
        let Some(rest) = after_a_time(line) else {
            return Some(line.trim_ascii());
        };
        match rest
            .strip_prefix(b"stdout ")
            .or(rest.strip_prefix(b"stderr "))
        {
            Some([b'F', whole @ ..]) if self.pieces.is_empty() => Some(whole.trim_ascii()),
            Some([tag @ (b'F' | b'P'), piece @ ..]) => {
                self.add_piece(piece.get(1..).unwrap_or_default(), *tag == b'F')
            }
            _ if self.has_timestamps => Some(rest.trim_ascii()),
            _ => Some(line.trim_ascii()),
        }
    }

    fn add_piece(&mut self, piece: &[u8], is_the_last: bool) -> Option<&[u8]> {
        self.pieces.extend(piece);
        self.pieces_are_whole = is_the_last || self.pieces.len() > LONGEST_LINE;
        self.pieces_are_whole.then(|| self.pieces.trim_ascii())
    }
}

/// `kubectl logs --prefix` starts a line with `[pod/NAME/CONTAINER] `, and Compose with `NAME  | `.
fn without_its_source(line: &[u8]) -> &[u8] {
    if !line.first().is_some_and(u8::is_ascii_alphabetic) && !line.starts_with(b"[pod/") {
        return line;
    }
    let rest = line[memchr(b' ', line).unwrap_or(0)..].trim_ascii_start();
    if line.starts_with(b"[") {
        rest
    } else {
        rest.strip_prefix(b"| ").unwrap_or(line)
    }
}

fn after_a_time(line: &[u8]) -> Option<&[u8]> {
    let starts_with_a_time = matches!(line, [b'2', _, _, _, b'-', _, _, b'-', _, _, b'T', ..]);
    let space = starts_with_a_time.then(|| memchr(b' ', line))??;
    Some(&line[space + 1..])
}
