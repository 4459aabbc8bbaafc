//! Where in an HTTP exchange a value or a cost is found.

use std::str::FromStr;

use bytes::Bytes;
use http::HeaderName;
use percent_encoding::percent_decode;

use crate::model::text::{is_made_of, nearest};

/// Where a key's value is in a request.
#[derive(Clone, Debug, PartialEq)]
pub enum KeySource {
    Address,
    Method,
    Host,
    Path,
    Header(HeaderName),
    Query(String),
    Cookie(String),
    /// It is the same for every request.
    Value(Bytes),
}

impl FromStr for KeySource {
    /// The error is the fix.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORMS: [&str; 8] = [
            "address",
            "method",
            "host",
            "path",
            "header:NAME",
            "query:NAME",
            "cookie:NAME",
            "value:TEXT",
        ];
        let (kind, name) = split(text);
        Ok(match (&*kind, name) {
            ("address", "") => Self::Address,
            ("method", "") => Self::Method,
            ("host", "") => Self::Host,
            ("path", "") => Self::Path,
            (_, "") => return Err(one_of(&kind, &FORMS)),
            ("header", name) => Self::Header(request_header(name)?),
            ("query", name) => Self::Query(name.to_owned()),
            ("cookie", name) if is_made_of(name, "!#$%&'*+-.^_`|~") => {
                Self::Cookie(name.to_owned())
            }
            ("value", text) => Self::Value(text.to_owned().into()),
            _ => return Err(one_of(&kind, &FORMS)),
        })
    }
}

impl KeySource {
    /// The first value of a parameter in a request's target, such as `/orders?page=2`.
    pub(crate) fn in_query(target: &[u8], name: &str) -> Option<Bytes> {
        let query = target.splitn(2, |byte| *byte == b'?').nth(1)?;
        let mut pairs = query.split(|byte| *byte == b'&').map(name_and_value);
        let (_, value) = pairs.find(|(written, _)| percent_decode(written).eq(name.bytes()))?;
        // Only some servers end the query at a `#`. So one ends a value here, and hides no later one.
        let value = value
            .unwrap_or_default()
            .split(|byte| *byte == b'#')
            .next()?;
        Some(percent_decode(value).collect())
    }

    /// The first value of a cookie in the lines of a `Cookie` header. An empty one is none.
    ///
    /// It is the twin of `connect/templates/envoy-cookies.lua`.
    pub(crate) fn in_cookies<'h>(
        lines: impl Iterator<Item = &'h [u8]>,
        name: &str,
    ) -> Option<Bytes> {
        let pairs = lines.flat_map(|line| line.split(|byte| *byte == b';'));
        let mut values = pairs.map(name_and_value).filter_map(|(written, value)| {
            value
                .filter(|_| written.trim_ascii() == name.as_bytes())
                .map(<[u8]>::trim_ascii)
        });
        let bare = match values.next()? {
            [b'"', inside @ .., b'"'] => inside,
            value => value,
        };
        (!bare.is_empty()).then(|| Bytes::copy_from_slice(bare))
    }
}

fn name_and_value(pair: &[u8]) -> (&[u8], Option<&[u8]>) {
    let mut halves = pair.splitn(2, |byte| *byte == b'=');
    (halves.next().unwrap_or_default(), halves.next())
}

/// What a descriptor costs before the work.
#[derive(Clone, Debug, PartialEq)]
pub enum Estimate {
    Fixed(u64),
    Header(HeaderName),
}

impl Estimate {
    /// Envoy leaves out a descriptor that costs more.
    pub(crate) const MOST: u64 = 1_000_000_000;

    /// The cost that a header gives. Leaving it out or garbling it must not make a request free.
    pub(crate) fn in_header(value: &[u8]) -> u64 {
        match value {
            [b'1'..=b'9', rest @ ..] if rest.iter().all(u8::is_ascii_digit) => {
                let number = str::from_utf8(value)
                    .ok()
                    .and_then(|text| text.parse().ok());
                number.unwrap_or(Self::MOST).min(Self::MOST)
            }
            _ => 1,
        }
    }
}

impl FromStr for Estimate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = split(text);
        if kind == "header" {
            return request_header(name).map(Self::Header);
        }
        let number = text.trim().parse().ok().filter(|cost| *cost <= Self::MOST);
        let fix = || "write a whole number up to 10^9, or `header:NAME`".to_owned();
        number.map(Self::Fixed).ok_or_else(fix)
    }
}

/// Where the cost is once the work is done.
#[derive(Clone, Debug, PartialEq)]
pub enum TrueCost {
    Header(HeaderName),
    Trailer(HeaderName),
    /// A namespace of Envoy's dynamic metadata and the keys within it, with colons between.
    Metadata(String),
    /// It is 1 if the status is 4xx or the caller hung up, and otherwise 0.
    Failure,
}

impl FromStr for TrueCost {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORMS: [&str; 4] = [
            "header:NAME",
            "trailer:NAME",
            "metadata:NAMESPACE:KEY",
            "failure",
        ];
        let is_a_path = |path: &str| {
            let is_a_step = |step: &str| is_made_of(step, "-_.");
            path.contains(':') && path.split(':').all(is_a_step)
        };
        let (kind, name) = split(text);
        Ok(match (&*kind, name) {
            ("header", name) => Self::Header(header(name)?),
            ("trailer", name) => Self::Trailer(header(name)?),
            ("metadata", path) if is_a_path(path) => Self::Metadata(path.to_owned()),
            ("failure", "") => Self::Failure,
            _ => return Err(one_of(&kind, &FORMS)),
        })
    }
}

/// Splits `kind:name`. Letter case and spaces round the kind make no difference.
fn split(text: &str) -> (String, &str) {
    let (kind, name) = text.split_once(':').unwrap_or((text, ""));
    (kind.trim().to_ascii_lowercase(), name.trim())
}

fn one_of(written: &str, forms: &[&'static str]) -> String {
    let kind_of = |form: &'static str| form.split(':').next().unwrap_or(form);
    let meant = nearest(written, forms.iter().copied().map(kind_of));
    match forms.iter().find(|form| Some(kind_of(form)) == meant) {
        Some(form) => format!("did you mean `{form}`?"),
        None => format!("write one of {}", forms.join(", ")),
    }
}

/// A name that every proxy's configuration can hold as it is.
pub(crate) fn header(name: &str) -> Result<HeaderName, String> {
    let valid = name.parse().ok().filter(|_| is_made_of(name, "-_"));
    valid.ok_or_else(|| {
        "write a header's name in letters, digits, dashes and underscores".to_owned()
    })
}

fn request_header(name: &str) -> Result<HeaderName, String> {
    let name = header(name)?;
    let fix = match name.as_str() {
        "host" | "x-forwarded-host" => "write `host`",
        "x-forwarded-uri" => "write `path`",
        "x-forwarded-method" => "write `method`",
        "x-forwarded-for" => "a caller can write that header; write `address`",
        "cookie" => "write `cookie:NAME`",
        "connection" | "content-length" | "transfer-encoding" | "upgrade" => {
            "a proxy leaves that header out when it asks; choose another"
        }
        _ => return Ok(name),
    };
    Err(fix.to_owned())
}
