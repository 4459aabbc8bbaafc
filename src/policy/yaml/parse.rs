//! Builds one value from the parser's events, within bounds on its depth and its size.

use std::collections::HashMap;

use bytes::Bytes;
use granit_parser::{Event, Marker, Parser, ScalarStyle, ScanError, Span};

use super::mapping::{self, Keys};
use super::no_break_spaces;
use super::value::{Kind, Mark, Tape, Yaml};
use crate::policy::{Diagnostics, Position};

const MAX_DEPTH: usize = 100;
/// Aliases count in full each time they are used, so that a small file cannot stand for a vast one.
const MAX_EXPANDED_BYTES: usize = 256 << 20;
const BYTES_PER_VALUE: usize = 16;

#[derive(Default)]
pub(crate) struct Document {
    pub root: Yaml,
    /// How many it has, with its aliases written out.
    pub mappings: usize,
}

/// Of a value with its aliases written out.
#[derive(Clone, Copy, Default)]
struct Size {
    depth: usize,
    bytes: usize,
    mappings: usize,
}

/// Reads the first document. `None` after an error.
pub(crate) fn parse(text: &str, diagnostics: &mut Diagnostics) -> Option<Document> {
    no_break_spaces::check(text, diagnostics).then_some(())?;
    let mut events = Parser::new_from_str(text);
    // Room that is not used costs nothing, while a tape that grows leaves its old copy behind.
    let tape = Tape::with_capacity(4 * text.len());
    let document = next_document(&mut events, tape, diagnostics).ok()?;
    let later = events.find_map(|event| match event {
        Ok((event, span)) => (event.is_node() && !is_null(&event)).then_some(span.start),
        Err(error) => Some(*error.marker()),
    });
    if let Some(start) = later {
        let message = "only the first YAML document is read, and it ends before here";
        let fix =
            "check its indentation; another domain needs a file of its own, in the same folder";
        diagnostics.warn(position(&start), message, fix);
    }
    Some(document.unwrap_or_default())
}

/// Reads every document. `None` after an error.
pub(crate) fn parse_all(text: &str, diagnostics: &mut Diagnostics) -> Option<Vec<Yaml>> {
    no_break_spaces::check(text, diagnostics).then_some(())?;
    let mut events = Parser::new_from_str(text);
    let mut roots = Vec::new();
    while let Some(document) = next_document(&mut events, Tape::default(), diagnostics).ok()? {
        roots.push(document.root);
    }
    Some(roots)
}

/// `None` at the end of the text.
fn next_document<'t>(
    events: impl Iterator<Item = Result<(Event<'t>, Span), ScanError>>,
    tape: Tape,
    diagnostics: &mut Diagnostics,
) -> Result<Option<Document>, Refused> {
    let mut builder = Builder {
        diagnostics,
        tape,
        open: Vec::new(),
        anchors: HashMap::new(),
        expanded_bytes: 0,
    };
    for event in events {
        let (event, span) = match event {
            Ok(event) => event,
            Err(error) => {
                let message = format!("not valid YAML: {}", error.info());
                let fix = "check the indentation here and just above, and quote text that starts with * or holds `: `";
                return builder.refuse(position(error.marker()), &message, fix);
            }
        };
        if let Some(size) = builder.accept(&event, position(&span.start))? {
            return Ok(Some(Document {
                root: builder.tape.into_first(),
                mappings: size.mappings,
            }));
        }
    }
    Ok(None)
}

fn position(marker: &Marker) -> Position {
    let narrow = |number| u32::try_from(number).unwrap_or(u32::MAX);
    Position {
        line: narrow(marker.line()),
        column: narrow(marker.col() + 1),
    }
}

fn is_null(event: &Event) -> bool {
    let null = |(text, style): (&str, ScalarStyle)| {
        style.is_plain() && matches!(text, "" | "~" | "null" | "Null" | "NULL")
    };
    event.scalar().is_some_and(null) && !is_tagged_text(event)
}

fn is_tagged_text(event: &Event) -> bool {
    event
        .tag()
        .is_some_and(|tag| tag.is_yaml_core_schema_tag("str"))
}

/// A list or a mapping that has not ended yet.
struct Collection {
    mark: Mark,
    anchor: Option<usize>,
    size: Size,
    items: usize,
    /// A list has none.
    keys: Option<Keys>,
}

impl Collection {
    /// `item` is `None` for a collection, which is only on the tape.
    fn count(&mut self, item: Option<&Yaml>, size: Size) {
        self.size.depth = self.size.depth.max(1 + size.depth);
        self.size.bytes += size.bytes;
        self.size.mappings += size.mappings;
        if let Some(keys) = &mut self.keys
            && self.items.is_multiple_of(2)
        {
            keys.note(item);
        }
        self.items += 1;
    }
}

struct Builder<'d> {
    diagnostics: &'d mut Diagnostics,
    tape: Tape,
    open: Vec<Collection>,
    anchors: HashMap<usize, (Yaml, Size)>,
    expanded_bytes: usize,
}

/// The reason is among the diagnostics.
struct Refused;

/// `Some` once the document is complete.
type Accepted = Result<Option<Size>, Refused>;

impl Builder<'_> {
    fn accept(&mut self, event: &Event, at: Position) -> Accepted {
        let anchor = event.anchor_id();
        match event {
            Event::Scalar { value, style, .. } => {
                let size = Size {
                    bytes: BYTES_PER_VALUE + value.len(),
                    ..Size::default()
                };
                let scalar = scalar(event, value, *style, at);
                self.anchors
                    .extend(anchor.map(|anchor| (anchor, (scalar.clone(), size))));
                self.add(&scalar, size, at)
            }
            Event::Alias { anchor_id, .. } => match self.anchors.get(anchor_id).cloned() {
                Some((value, size)) => self.add(&value, size, at),
                None => self.refuse(
                    at,
                    "this alias is inside its own anchor",
                    "write the value out",
                ),
            },
            Event::SequenceStart { .. } => self.begin(Kind::List, at, anchor),
            Event::MappingStart { .. } => self.begin(Kind::Map, at, anchor),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => Ok(self.end()),
            _ => Ok(None),
        }
    }

    fn add(&mut self, value: &Yaml, size: Size, at: Position) -> Accepted {
        self.check_bounds(size, at)?;
        self.tape.push(value);
        Ok(self.count_in_parent(Some(value), size))
    }

    fn begin(&mut self, kind: Kind, at: Position, anchor: Option<usize>) -> Accepted {
        let is_mapping = kind == Kind::Map;
        let size = Size {
            depth: 1,
            bytes: BYTES_PER_VALUE,
            mappings: is_mapping.into(),
        };
        self.check_bounds(size, at)?;
        self.open.push(Collection {
            mark: self.tape.begin(kind, at),
            anchor,
            size,
            items: 0,
            keys: is_mapping.then(Keys::default),
        });
        Ok(None)
    }

    fn end(&mut self) -> Option<Size> {
        let Collection {
            mark,
            anchor,
            size,
            keys,
            ..
        } = self.open.pop()?;
        self.tape.end(mark);
        if keys.is_some_and(|keys| keys.need_resolving) {
            let resolved = mapping::resolve(&self.tape.read(mark), self.diagnostics);
            self.tape.replace(mark, &resolved);
        }
        if let Some(anchor) = anchor {
            self.anchors.insert(anchor, (self.tape.read(mark), size));
        }
        self.count_in_parent(None, size)
    }

    fn count_in_parent(&mut self, value: Option<&Yaml>, size: Size) -> Option<Size> {
        let Some(parent) = self.open.last_mut() else {
            return Some(size);
        };
        parent.count(value, size);
        None
    }

    /// Checks that the document has room for one more value.
    fn check_bounds(&mut self, size: Size, at: Position) -> Result<(), Refused> {
        if size.depth + self.open.len() > MAX_DEPTH {
            let message = format!("the YAML is nested more than {MAX_DEPTH} deep");
            return self.refuse(at, &message, "flatten it");
        }
        self.expanded_bytes += size.bytes;
        if self.expanded_bytes > MAX_EXPANDED_BYTES {
            let message = format!(
                "with its aliases written out, the file is over {} MiB",
                MAX_EXPANDED_BYTES >> 20
            );
            return self.refuse(at, &message, "use fewer aliases inside other aliases");
        }
        Ok(())
    }

    fn refuse<T>(&mut self, at: Position, message: &str, fix: &str) -> Result<T, Refused> {
        self.diagnostics.error(at, message, fix);
        Err(Refused)
    }
}

fn scalar(event: &Event, text: &str, style: ScalarStyle, at: Position) -> Yaml {
    let kind = if is_null(event) {
        Kind::Null
    } else if style.is_plain() && !is_tagged_text(event) {
        Kind::Plain
    } else {
        Kind::Quoted
    };
    Yaml {
        at,
        kind,
        content: Bytes::copy_from_slice(text.as_bytes()),
    }
}
