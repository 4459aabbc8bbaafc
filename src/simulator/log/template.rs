//! Splits lines by a format string of Envoy or NGINX.

use std::sync::LazyLock;

use memchr::{memchr, memchr_iter, memrchr_iter};
use regex_automata::meta::Regex;

use super::row::{Row, plain};

/// Envoy's `%NAME(ARGUMENT):LENGTH%`, and NGINX's `$name` or `${name}`.
const ENVOY_FIELD: &str = r"%([A-Z][A-Z0-9_]*)(?:\((.*?)\))?(?::[0-9]+)?%";
const NGINX_FIELD: &str = r"\$\{([a-zA-Z0-9_]+)\}|\$([a-zA-Z0-9_]+)";

#[derive(Clone, Debug)]
pub(super) struct Template {
    /// What the report calls it.
    pub title: &'static str,
    start: Vec<u8>,
    slots: Vec<Slot>,
    /// NGINX escapes quotes in a value, and so its lines may have further fields at their end.
    is_of_nginx: bool,
    /// Envoy does not escape them, and a user agent may well have quotes. The slots after it are read backwards.
    loose_slot: usize,
}

/// A field, and the text that follows it.
#[derive(Clone, Debug)]
struct Slot {
    name: String,
    kind: Kind,
    end: Vec<u8>,
}

/// These keep a line of another format from being read into the wrong places.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Number,
    Address,
    Time,
    /// Small letters and digits.
    Word,
    /// The last field, where only the end of the line ends it. This byte would start a further field.
    Without(u8),
    Text,
}

/// The line is not in this format.
pub(super) struct Mismatch {
    /// It began as one does, up to and with its time.
    pub has_begun: bool,
}

impl Template {
    pub(super) fn new(title: &'static str, format: &str) -> Result<Self, &'static str> {
        static FIELDS: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new_many(&[ENVOY_FIELD, NGINX_FIELD]).ok());
        let format = format.trim().trim_end_matches("\\n").replace("\\t", "\t");
        let mut template = Self {
            title,
            start: Vec::new(),
            slots: Vec::new(),
            is_of_nginx: false,
            loose_slot: 0,
        };
        let mut position = 0;
        for found in FIELDS
            .iter()
            .flat_map(|fields| fields.captures_iter(&format))
        {
            let group = |index| found.get_group(index).map(|span| &format[span.range()]);
            let whole = found.get_group(0).map_or(0..0, |span| span.range());
            template.is_of_nginx = format[whole.clone()].starts_with('$');
            let name = match (group(1), group(2)) {
                (Some(command), argument) if !template.is_of_nginx => {
                    envoys_name(command, argument)
                }
                (braced, bare) => braced.or(bare).unwrap_or_default().to_owned(),
            };
            template.add(&format[position..whole.start], name);
            position = whole.end;
        }
        let last = template
            .slots
            .last_mut()
            .ok_or("it has no field such as Envoy's %START_TIME% or NGINX's $time_local")?;
        last.end = format[position..].into();
        template.guard_the_last_field();
        let user_agent = template
            .slots
            .iter()
            .position(|slot| plain(&slot.name) == "useragent");
        template.loose_slot = user_agent
            .filter(|_| !template.is_of_nginx)
            .unwrap_or(template.slots.len() - 1);
        Ok(template)
    }

    /// Further fields would become part of its value, and make each line a caller of its own.
    fn guard_the_last_field(&mut self) {
        const MAY_HAVE_SPACES: [&str; 5] = [
            "agent",
            "request",
            "authorization",
            "cookie",
            "forwardedfor",
        ];
        let [.., before, last] = &mut self.slots[..] else {
            return;
        };
        let name = plain(&last.name);
        let may_have_spaces = MAY_HAVE_SPACES.iter().any(|end| name.ends_with(end));
        if let ([separator], [], Kind::Text) = (&before.end[..], &last.end[..], last.kind)
            && !(*separator == b' ' && may_have_spaces)
        {
            last.kind = Kind::Without(*separator);
        }
    }

    fn add(&mut self, text_before: &str, name: String) {
        match self.slots.last_mut() {
            // Nothing tells where the one ends, so the two are one field.
            Some(last) if text_before.is_empty() => {
                last.name = format!("{}+{name}", last.name);
                last.kind = Kind::Text;
                return;
            }
            Some(last) => last.end = text_before.into(),
            None => self.start = text_before.into(),
        }
        let kind = match &*plain(&name) {
            "status" | "responsecode" | "bytesreceived" | "bytessent" | "bodybytessent"
            | "duration" => Kind::Number,
            "remoteaddr" | "clientandport" => Kind::Address,
            "requesttype" => Kind::Word,
            "starttime" | "timelocal" | "timeiso8601" | "time" | "msec" => Kind::Time,
            _ => Kind::Text,
        };
        self.slots.push(Slot {
            name,
            kind,
            end: Vec::new(),
        });
    }

    pub(super) fn empty_row(&self) -> Row {
        Row::of(self.slots.iter().map(|slot| &*slot.name))
    }

    pub(super) fn split(&self, line: &[u8], row: &mut Row) -> Result<(), Mismatch> {
        let mut has_begun = false;
        let mut keep = |index: usize, value: &[u8]| {
            let kind = self.slots[index].kind;
            kind.fits(value).then_some(())?;
            has_begun |= kind == Kind::Time;
            if row.wants(index) {
                self.copy(value, row.begin_cell(index));
            }
            Some(())
        };
        self.visit(line, &mut keep).ok_or(Mismatch { has_begun })
    }

    fn visit(&self, line: &[u8], keep: &mut impl FnMut(usize, &[u8]) -> Option<()>) -> Option<()> {
        let mut rest = line.strip_prefix(&self.start[..])?;
        for (index, slot) in self.slots[..self.loose_slot].iter().enumerate() {
            let length = self.find(rest, &slot.end)?;
            keep(index, &rest[..length])?;
            rest = &rest[length + slot.end.len()..];
        }

        let last_end = &self.slots.last()?.end;
        rest = match self.is_of_nginx && !last_end.is_empty() {
            true => &rest[..self.find(rest, last_end)?],
            false => rest.strip_suffix(&last_end[..])?,
        };
        for index in (self.loose_slot + 1..self.slots.len()).rev() {
            let before = &self.slots[index - 1].end;
            let start = memrchr_iter(before[0], rest).find(|at| rest[*at..].starts_with(before))?;
            keep(index, &rest[start + before.len()..])?;
            rest = &rest[..start];
        }
        keep(self.loose_slot, rest)
    }

    /// Where a value ends, given the text that follows it.
    fn find(&self, rest: &[u8], end: &[u8]) -> Option<usize> {
        let is_within_the_value = |at: usize| match rest[..at].last() {
            Some(b'\\') => {
                rest[..at]
                    .iter()
                    .rev()
                    .take_while(|byte| **byte == b'\\')
                    .count()
                    % 2
                    == 1
            }
            // NGINX lists the back ends that it tried with a comma and a space.
            Some(b',') => end == b" ",
            _ => false,
        };
        let ends_here = |at: &usize| {
            let matches = end.len() == 1 || rest[*at..].starts_with(end);
            matches && !(self.is_of_nginx && is_within_the_value(*at))
        };
        memchr_iter(end[0], rest).find(ends_here)
    }

    /// NGINX writes a quote as `\x22`, and Apache as `\"`.
    fn copy(&self, mut value: &[u8], cell: &mut Vec<u8>) {
        while let Some(backslash) = memchr(b'\\', value).filter(|_| self.is_of_nginx) {
            cell.extend(&value[..backslash]);
            let escape = &value[backslash + 1..];
            let digits = escape
                .strip_prefix(b"x")
                .and_then(|digits| str::from_utf8(digits.get(..2)?).ok());
            let (byte, length) = match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok())
            {
                Some(byte) => (byte, 3),
                None => escape.first().map_or((b'\\', 0), |byte| (*byte, 1)),
            };
            cell.push(byte);
            value = &escape[length..];
        }
        cell.extend(value);
    }
}

impl Kind {
    fn fits(self, value: &[u8]) -> bool {
        match self {
            Self::Number => value
                .iter()
                .all(|byte| byte.is_ascii_digit() || *byte == b'-'),
            // It may also be a host's name, or a list.
            Self::Address => value.iter().enumerate().all(|(index, byte)| match byte {
                b' ' => value[..index].ends_with(b","),
                _ => byte.is_ascii_alphanumeric() || b".:[],-".contains(byte),
            }),
            Self::Word => value
                .iter()
                .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9')),
            Self::Without(separator) => !value.contains(&separator),
            // A line of Envoy's own log starts with a time too, and goes on with `][`.
            Self::Time => {
                value.len() <= 40 && !value.contains(&b']') && value.iter().any(u8::is_ascii_digit)
            }
            Self::Text => true,
        }
    }
}

/// A header goes by its own name, and of `%REQ(A?B)%` by the second.
fn envoys_name(command: &str, argument: Option<&str>) -> String {
    let is_named_by_its_argument = ["REQ", "RESP", "TRAILER", "DYNAMIC_METADATA", "FILTER_STATE"]
        .iter()
        .any(|start| command.starts_with(start));
    let header = argument
        .filter(|_| is_named_by_its_argument)
        .and_then(|names| names.rsplit('?').next());
    header
        .unwrap_or(command)
        .trim_start_matches(':')
        .to_ascii_lowercase()
}
