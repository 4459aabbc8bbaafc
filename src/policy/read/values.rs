//! Scalars, in the spellings of YAML 1.1. Quotes and letter case make no difference.

use std::str::FromStr;

use serde_json::{Map, Value as Json};

use crate::algorithm::{MAX_COUNT, Period};
use crate::model::text::{nearest, quoted};
use crate::policy::diagnostic::Diagnostics;
use crate::policy::yaml::{Kind, Yaml};

/// The error is the fix.
pub(crate) type Read<T> = Result<T, String>;

pub(crate) fn describe(yaml: &Yaml) -> String {
    match yaml.kind {
        Kind::Null => "nothing".to_owned(),
        Kind::Plain | Kind::Quoted => quoted(yaml.text().unwrap_or_default()),
        Kind::List => "a list".to_owned(),
        Kind::Map => "a mapping".to_owned(),
    }
}

pub(crate) fn text(yaml: &Yaml) -> Read<String> {
    yaml.text()
        .map(str::to_owned)
        .ok_or_else(|| "write a piece of text, in quotes if it has brackets".to_owned())
}

pub(super) fn parsed<T: FromStr<Err = String>>(yaml: &Yaml) -> Read<T> {
    let fix = || "write it as one piece of text, such as \"header:x-api-key\"".to_owned();
    yaml.text().ok_or_else(fix)?.parse()
}

/// One or a list.
pub(crate) fn several<T>(yaml: &Yaml, read: impl Fn(&Yaml) -> Read<T>) -> Read<Vec<T>> {
    match yaml.kind {
        Kind::List => yaml.items().map(|item| read(&item)).collect(),
        _ => Ok(vec![read(yaml)?]),
    }
}

/// Reads the value of `key`. If that fails, the error has the value's place and the reader's fix.
pub(crate) fn read_or_report<T>(
    key: &str,
    yaml: &Yaml,
    read: impl Fn(&Yaml) -> Read<T>,
    diagnostics: &mut Diagnostics,
) -> Option<T> {
    let fix = match read(yaml) {
        Ok(value) => return Some(value),
        Err(fix) => fix,
    };
    // Where a list is allowed, the fault lies in one of its items.
    let bad_item = yaml
        .items()
        .find(|item| read(item).err().as_ref() == Some(&fix));
    let culprit = bad_item.as_ref().unwrap_or(yaml);
    let message = format!("`{key}` cannot be {}", describe(culprit));
    diagnostics.error(culprit.at, message, fix);
    None
}

pub(super) fn header_name(yaml: &Yaml) -> Read<String> {
    // A number in one of these would break the response, or contradict the rest of it.
    const TAKEN: [&str; 7] = [
        "connection",
        "content-encoding",
        "content-length",
        "content-type",
        "host",
        "retry-after",
        "transfer-encoding",
    ];
    let name = text(yaml)?;
    match http::HeaderName::try_from(&name) {
        Ok(valid) if TAKEN.contains(&valid.as_str()) => {
            Err("that header has a meaning of its own; choose another".to_owned())
        }
        Ok(_) => Ok(name),
        Err(_) => Err("write a header's name, in letters, digits and dashes".to_owned()),
    }
}

pub(super) fn flag(yaml: &Yaml) -> Read<bool> {
    yaml.text()
        .and_then(boolean)
        .ok_or_else(|| "write true or false".to_owned())
}

pub(crate) fn count(yaml: &Yaml) -> Read<u64> {
    let count = yaml
        .text()
        .and_then(integer)
        .and_then(|count| u64::try_from(count).ok());
    count
        .filter(|count| *count <= MAX_COUNT)
        .ok_or_else(|| "write a whole number from 0 to 10^15, in digits".to_owned())
}

pub(super) fn share(yaml: &Yaml) -> Read<f64> {
    let share = yaml.text().and_then(|text| text.trim().parse().ok());
    share
        .filter(|share| 0.0 < *share && *share <= 1.0)
        .ok_or_else(|| "write shares above 0 and up to 1, such as [0.8, 1]".to_owned())
}

pub(crate) fn period(yaml: &Yaml) -> Read<Period> {
    yaml.text()
        .unwrap_or_default()
        .parse::<Period>()
        .map_err(|error| error.to_string())
}

pub(crate) fn choice<T: Copy>(
    yaml: &Yaml,
    choices: &[T],
    name: impl Fn(T) -> &'static str,
) -> Read<T> {
    let written = yaml.text().unwrap_or_default().trim();
    choices
        .iter()
        .copied()
        .find(|choice| name(*choice).eq_ignore_ascii_case(written))
        .ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|choice| name(*choice)).collect();
            match nearest(written, names.iter().copied()) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => format!("write one of {}", names.join(", ")),
            }
        })
}

pub(super) fn metadata(yaml: &Yaml) -> Read<Map<String, Json>> {
    if let Json::Object(map) = json(yaml) {
        Ok(map)
    } else {
        Err("write a mapping, such as {tier: gold}".to_owned())
    }
}

fn json(yaml: &Yaml) -> Json {
    let text = yaml.text().unwrap_or_default();
    match yaml.kind {
        Kind::Null => Json::Null,
        Kind::Quoted => text.into(),
        Kind::Plain => {
            let number = || integer(text).map(Json::from).or_else(|| decimal(text));
            let typed = boolean(text).map(Json::Bool).or_else(number);
            typed.unwrap_or_else(|| text.into())
        }
        Kind::List => yaml.items().map(|item| json(&item)).collect(),
        Kind::Map => {
            let field = |(key, value): (Yaml, Yaml)| {
                (key.text().unwrap_or_default().to_owned(), json(&value))
            };
            yaml.pairs().map(field).collect()
        }
    }
}

/// Metadata travels as doubles, so 1.0 and 1e3 are whole numbers, and are written as such.
fn decimal(text: &str) -> Option<Json> {
    let number: serde_json::Number = text.parse().ok()?;
    number.as_f64()?.to_string().parse().ok().map(Json::Number)
}

fn boolean(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "y" => Some(true),
        "false" | "no" | "off" | "n" => Some(false),
        _ => None,
    }
}

pub(super) fn is_octal(text: &str) -> bool {
    matches!(
        text.trim().trim_start_matches('+').as_bytes(),
        [b'0', b'0'..=b'9', ..]
    )
}

fn integer(text: &str) -> Option<i64> {
    let digits = text
        .trim()
        .trim_start_matches('+')
        .replace('_', "")
        .to_ascii_lowercase();
    let (radix, digits) = match digits.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0o", digits)) => (8, digits),
        Some(("0b", digits)) => (2, digits),
        _ => (if is_octal(&digits) { 8 } else { 10 }, &*digits),
    };
    i64::from_str_radix(digits, radix).ok()
}
