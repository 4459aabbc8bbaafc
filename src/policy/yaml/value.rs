//! A YAML value that keeps its position, and leaves scalars as written.
//!
//! What a list or a mapping holds stays packed in bytes until it is read. A tree of values would
//! take ten times the memory of its file.

use bytes::{Buf, Bytes};
use prost::encoding::{decode_varint, encode_varint};

use crate::policy::Position;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Kind {
    #[default]
    Null,
    /// Only this scalar may be read as a number or a boolean where the schema leaves that open.
    Plain,
    Quoted,
    List,
    /// It holds its keys and values in turn.
    Map,
}

impl Kind {
    const ALL: [Self; 5] = [Self::Null, Self::Plain, Self::Quoted, Self::List, Self::Map];
}

#[derive(Clone, Default)]
pub(crate) struct Yaml {
    pub at: Position,
    pub kind: Kind,
    /// A scalar's text, or the packed values of a collection.
    pub(super) content: Bytes,
}

impl Yaml {
    pub(crate) fn text(&self) -> Option<&str> {
        match self.kind {
            Kind::Plain | Kind::Quoted => str::from_utf8(&self.content).ok(),
            Kind::Null | Kind::List | Kind::Map => None,
        }
    }

    /// There are none in a scalar.
    pub(crate) fn items(&self) -> impl Iterator<Item = Self> + use<> {
        let mut packed = match self.kind {
            Kind::List | Kind::Map => self.content.clone(),
            Kind::Null | Kind::Plain | Kind::Quoted => Bytes::new(),
        };
        std::iter::from_fn(move || Self::unpack(&mut packed))
    }

    /// The keys and values of a mapping.
    pub(crate) fn pairs(&self) -> impl Iterator<Item = (Self, Self)> + use<> {
        let mut items = self.items();
        std::iter::from_fn(move || Some((items.next()?, items.next()?)))
    }

    pub(super) fn mapping(at: Position, pairs: impl Iterator<Item = (Self, Self)>) -> Self {
        let mut tape = Tape::default();
        for (key, value) in pairs {
            tape.push(&key);
            tape.push(&value);
        }
        Self {
            at,
            kind: Kind::Map,
            content: tape.0.into(),
        }
    }

    fn unpack(packed: &mut Bytes) -> Option<Self> {
        let kind = Kind::ALL[usize::from(packed.try_get_u8().ok()?)];
        let mut number = || u32::try_from(decode_varint(packed).ok()?).ok();
        let at = Position {
            line: number()?,
            column: number()?,
        };
        let length = number()? as usize;
        Some(Self {
            at,
            kind,
            content: packed.split_to(length),
        })
    }
}

/// Values while they are being packed. Each is its kind, its position, its length and its content.
#[derive(Default)]
pub(super) struct Tape(Vec<u8>);

/// Where one value starts on a tape, and where its content does.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    start: usize,
    content: usize,
}

impl Tape {
    pub(super) fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    pub(super) fn push(&mut self, yaml: &Yaml) {
        self.push_head(yaml.kind, yaml.at);
        encode_varint(yaml.content.len() as u64, &mut self.0);
        self.0.extend_from_slice(&yaml.content);
    }

    fn push_head(&mut self, kind: Kind, at: Position) {
        self.0.push(kind as u8);
        encode_varint(at.line.into(), &mut self.0);
        encode_varint(at.column.into(), &mut self.0);
    }

    /// Whatever is pushed until [`Self::end`] is this value's content.
    pub(super) fn begin(&mut self, kind: Kind, at: Position) -> Mark {
        let start = self.0.len();
        self.push_head(kind, at);
        Mark {
            start,
            content: self.0.len(),
        }
    }

    /// The length is known only now, so the content moves up to make room for it.
    pub(super) fn end(&mut self, mark: Mark) {
        let mut length = Vec::new();
        encode_varint((self.0.len() - mark.content) as u64, &mut length);
        self.0.splice(mark.content..mark.content, length);
    }

    /// A copy of the last value.
    pub(super) fn read(&self, mark: Mark) -> Yaml {
        Yaml::unpack(&mut Bytes::copy_from_slice(&self.0[mark.start..])).unwrap_or_default()
    }

    /// Puts another value in place of the last.
    pub(super) fn replace(&mut self, mark: Mark, yaml: &Yaml) {
        self.0.truncate(mark.start);
        self.push(yaml);
    }

    pub(super) fn into_first(self) -> Yaml {
        Yaml::unpack(&mut self.0.into()).unwrap_or_default()
    }
}
