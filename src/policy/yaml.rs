//! YAML text to a tree that keeps positions and leaves scalars as written.
//!
//! Where YAML readers differ, this does what envoyproxy/ratelimit's does: only the first document
//! is read, and of repeated or merged keys the last wins, except that two `rate_limit`s are
//! combined field by field.

use std::borrow::Cow;
use std::collections::HashMap;
use std::rc::Rc;

use granit_parser::{Event, Marker, Parser, ScalarStyle};
use indexmap::IndexMap;

use super::{Diagnostics, Position};
use crate::model::text::quoted;

const MAX_DEPTH: usize = 100;
/// Aliases count in full each time they are used, so that a small file cannot stand for a vast one.
const MAX_EXPANDED_BYTES: usize = 256 << 20;
const BYTES_PER_VALUE: usize = 16;

pub(super) struct Yaml<'a> {
    pub at: Position,
    pub value: Value<'a>,
    depth: usize,
    expanded_bytes: usize,
}

pub(super) type Pair<'a> = (Rc<Yaml<'a>>, Rc<Yaml<'a>>);

pub(super) enum Value<'a> {
    Null,
    /// Only a plain scalar may be read as a number or a boolean where the schema leaves that open.
    Scalar {
        text: Cow<'a, str>,
        plain: bool,
    },
    List(Vec<Rc<Yaml<'a>>>),
    Map(Vec<Pair<'a>>),
}

impl Yaml<'_> {
    pub(super) fn text(&self) -> Option<&str> {
        if let Value::Scalar { text, .. } = &self.value {
            Some(text)
        } else {
            None
        }
    }
}

/// `None` after an error.
pub(super) fn parse<'a>(text: &'a str, diagnostics: &mut Diagnostics) -> Option<Rc<Yaml<'a>>> {
    let mut builder = Builder {
        diagnostics,
        open: Vec::new(),
        anchors: HashMap::new(),
        expanded_bytes: 0,
    };
    let mut events = Parser::new_from_str(text);
    while let Some(event) = events.next() {
        let (event, span) = event
            .map_err(|error| {
                let fix = "check the indentation here and just above, and quote text that starts with * or holds `: `";
                builder.diagnostics.error(position(error.marker()), format!("not valid YAML: {}", error.info()), fix);
            })
            .ok()?;
        let finished = builder.accept(event, position(&span.start)).ok()?;
        if finished.is_some() {
            let later = events.find_map(|event| match event {
                Ok((event, span)) => (event.is_node() && !is_null(&event)).then_some(span.start),
                Err(error) => Some(*error.marker()),
            });
            if let Some(start) = later {
                let fix = "check its indentation; another domain needs a file of its own, in the same folder";
                diagnostics.warn(
                    position(&start),
                    "only the first YAML document is read, and it ends before here",
                    fix,
                );
            }
            return finished;
        }
    }
    Some(Rc::new(Yaml {
        at: Position::default(),
        value: Value::Null,
        depth: 0,
        expanded_bytes: 0,
    }))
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

struct Collection<'a> {
    at: Position,
    anchor: Option<usize>,
    items: Vec<Rc<Yaml<'a>>>,
}

struct Builder<'a, 'd> {
    diagnostics: &'d mut Diagnostics,
    open: Vec<Collection<'a>>,
    anchors: HashMap<usize, Rc<Yaml<'a>>>,
    expanded_bytes: usize,
}

/// The reason is among the diagnostics.
struct Refused;

impl<'a> Builder<'a, '_> {
    /// Returns the document once it is complete.
    fn accept(&mut self, event: Event<'a>, at: Position) -> Result<Option<Rc<Yaml<'a>>>, Refused> {
        let (anchor, null, tagged_text) =
            (event.anchor_id(), is_null(&event), is_tagged_text(&event));
        let node = match event {
            Event::Scalar {
                value: text, style, ..
            } => {
                let expanded_bytes = BYTES_PER_VALUE + text.len();
                let plain = style.is_plain() && !tagged_text;
                self.expanded_bytes += expanded_bytes;
                let value = if null {
                    Value::Null
                } else {
                    Value::Scalar { text, plain }
                };
                self.keep(
                    anchor,
                    Yaml {
                        at,
                        value,
                        depth: 0,
                        expanded_bytes,
                    },
                )
            }
            Event::Alias { anchor_id, .. } => {
                let Some(node) = self.anchors.get(&anchor_id).cloned() else {
                    return self.refuse(
                        at,
                        "this alias is inside its own anchor",
                        "write the value out",
                    );
                };
                self.expanded_bytes += node.expanded_bytes;
                node
            }
            Event::SequenceStart { .. } | Event::MappingStart { .. }
                if self.open.len() < MAX_DEPTH =>
            {
                self.expanded_bytes += BYTES_PER_VALUE;
                self.open.push(Collection {
                    at,
                    anchor,
                    items: Vec::new(),
                });
                return Ok(None);
            }
            Event::SequenceStart { .. } | Event::MappingStart { .. } => return self.too_deep(at),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(Collection { at, anchor, items }) = self.open.pop() else {
                    return Ok(None);
                };
                let depth = 1 + items.iter().map(|item| item.depth).fold(0, usize::max);
                let expanded_bytes =
                    BYTES_PER_VALUE + items.iter().map(|item| item.expanded_bytes).sum::<usize>();
                let is_map = matches!(event, Event::MappingEnd { .. });
                let value = if is_map {
                    Value::Map(self.pairs(&items))
                } else {
                    Value::List(items)
                };
                self.keep(
                    anchor,
                    Yaml {
                        at,
                        value,
                        depth,
                        expanded_bytes,
                    },
                )
            }
            _ => return Ok(None),
        };
        if node.depth + self.open.len() > MAX_DEPTH {
            return self.too_deep(at);
        }
        if self.expanded_bytes > MAX_EXPANDED_BYTES {
            let message = format!(
                "with its aliases written out, the file is over {} MiB",
                MAX_EXPANDED_BYTES >> 20
            );
            return self.refuse(at, &message, "use fewer aliases inside other aliases");
        }
        match self.open.last_mut() {
            Some(parent) => parent.items.push(node),
            None => return Ok(Some(node)),
        }
        Ok(None)
    }

    fn keep(&mut self, anchor: Option<usize>, node: Yaml<'a>) -> Rc<Yaml<'a>> {
        let node = Rc::new(node);
        self.anchors
            .extend(anchor.map(|anchor| (anchor, node.clone())));
        node
    }

    fn pairs(&mut self, items: &[Rc<Yaml<'a>>]) -> Vec<Pair<'a>> {
        let (mut pairs, mut written) = (Pairs::default(), foldhash::HashMap::default());
        for [key, value] in items.as_chunks().0 {
            match &key.value {
                Value::Scalar { text, plain: true } if text == "<<" => {
                    let sources = if let Value::List(list) = &value.value {
                        list
                    } else {
                        std::slice::from_ref(value)
                    };
                    for source in sources.iter().rev() {
                        match &source.value {
                            Value::Map(merged) => merged
                                .iter()
                                .for_each(|(key, value)| set(&mut pairs, key, value)),
                            _ => self.diagnostics.error(
                                key.at,
                                "`<<` merges only mappings",
                                "give it an alias of a mapping",
                            ),
                        }
                    }
                }
                Value::Scalar { text, .. } => {
                    if let Some(line) = written.insert(text, key.at.line) {
                        let message = format!(
                            "{} is repeated, and overrides the one on line {line}",
                            quoted(&**text)
                        );
                        let fix = if text == "rate_limit" {
                            "list both under `rate_limits`"
                        } else {
                            "remove one"
                        };
                        self.diagnostics.warn(key.at, message, fix);
                    }
                    set(&mut pairs, key, value);
                }
                _ => self.diagnostics.error(
                    key.at,
                    "a key must be text",
                    "write it as `name: value`",
                ),
            }
        }
        pairs.into_values().collect()
    }

    fn too_deep<T>(&mut self, at: Position) -> Result<T, Refused> {
        self.refuse(
            at,
            &format!("the YAML is nested more than {MAX_DEPTH} deep"),
            "flatten it",
        )
    }

    fn refuse<T>(&mut self, at: Position, message: &str, fix: &str) -> Result<T, Refused> {
        self.diagnostics.error(at, message, fix);
        Err(Refused)
    }
}

type Pairs<'k, 'a> = IndexMap<&'k str, Pair<'a>, foldhash::fast::RandomState>;

fn set<'k, 'a>(pairs: &mut Pairs<'k, 'a>, key: &'k Rc<Yaml<'a>>, value: &Rc<Yaml<'a>>) {
    let name = key.text().unwrap_or_default();
    let value = match (
        pairs.get(name).map(|(_, earlier)| &earlier.value),
        &value.value,
    ) {
        (Some(Value::Map(earlier)), Value::Map(later)) if name == "rate_limit" => {
            let mut fields = Pairs::default();
            fields.extend(
                earlier
                    .iter()
                    .chain(later)
                    .map(|pair| (pair.0.text().unwrap_or_default(), pair.clone())),
            );
            Rc::new(Yaml {
                value: Value::Map(fields.into_values().collect()),
                ..**value
            })
        }
        _ => value.clone(),
    };
    pairs.insert(name, (key.clone(), value));
}
