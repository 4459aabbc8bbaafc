//! Something that is wanted of each line: the names that it goes by, and how a proxy would have sent it.

use std::borrow::Cow;

use super::row::plain;
use crate::model::text::quoted;
use crate::policy::sources::KeySource;
use crate::policy::{address, spelling};

/// Each list is in order of preference. `request` is a request's first line.
const ADDRESS: &str = "remote_address downstream_remote_address downstream_remote_address_without_port \
    remote_addr client_and_port request.client_ip request.remote_ip request.remote_addr ClientHost client_ip remote_ip x_forwarded_for";
const TARGET: &str =
    "path x-envoy-origin-path x-envoy-original-path request_uri RequestPath request uri url";
const METHOD: &str = "method request_method request";
const HOST: &str = "host authority http_host request_host request";
const STATUS: &str = "status response_code DownstreamStatus status_code";
/// As Envoy's own extensions, NGINX, Caddy and Traefik name a request's headers.
const HEADER_PREFIXES: [&str; 6] = [
    "",
    "x-",
    "x-envoy-",
    "http_",
    "request.headers.",
    "request_",
];

pub(super) struct Field {
    /// The first is the one that was asked for.
    pub names: Vec<String>,
    reading: Reading,
}

enum Reading {
    Text,
    Address,
    Path,
    Method,
    Host,
    /// A host as it was sent, with its port.
    Authority,
    Query(String),
    Cookie(String),
    /// A number, or for a failure 1 or 0. Each is kept in eight bytes.
    Cost,
    Failure,
}

/// What a field of this name holds, if that is part of every request.
pub(crate) fn usual_source(name: &str) -> Option<KeySource> {
    let name = plain(name);
    let is_an_address = ADDRESS.split(' ').any(|known| plain(known) == name);
    match &*name {
        "path" => Some(KeySource::Path),
        "method" => Some(KeySource::Method),
        "host" => Some(KeySource::Host),
        "clientaddr" | "httpxforwardedfor" => Some(KeySource::Address),
        _ => is_an_address.then_some(KeySource::Address),
    }
}

fn as_a_header(name: &str) -> Vec<String> {
    HEADER_PREFIXES
        .map(|prefix| format!("{prefix}{name}"))
        .into()
}

fn words(list: &str) -> Vec<String> {
    list.split(' ').map(str::to_owned).collect()
}

impl Field {
    pub(super) fn named(name: &str) -> Self {
        match usual_source(name) {
            // Only the general name stands for the others, since one that was chosen must be used.
            Some(KeySource::Address) if plain(name) != "remoteaddress" => Self {
                names: as_a_header(name),
                reading: Reading::Address,
            },
            Some(KeySource::Host) => Self::new(name, words(HOST), Reading::Authority),
            Some(source) => Self::of_key(name, &source),
            None if plain(name) == "status" => Self::new(name, words(STATUS), Reading::Text),
            None => Self::new(name, as_a_header(name), Reading::Text),
        }
    }

    /// A column with the key's own name comes first, and holds the value itself.
    pub(super) fn of_key(key: &str, source: &KeySource) -> Self {
        let (others, reading) = match source {
            KeySource::Address => (words(ADDRESS), Reading::Address),
            KeySource::Path => (words(TARGET), Reading::Path),
            KeySource::Method => (words(METHOD), Reading::Method),
            KeySource::Host => (words(HOST), Reading::Host),
            KeySource::Header(name) => (as_a_header(name.as_str()), Reading::Text),
            KeySource::Query(name) => (words(TARGET), Reading::Query(name.clone())),
            KeySource::Cookie(name) => (as_a_header("cookie"), Reading::Cookie(name.clone())),
            KeySource::Value(_) => (Vec::new(), Reading::Text),
        };
        Self::new(key, others, reading)
    }

    pub(super) fn cost(name: &str) -> Self {
        let of_a_response = [
            "upstream_http_",
            "sent_http_",
            "resp_headers.",
            "downstream_",
        ];
        let others = of_a_response.map(|prefix| format!("{prefix}{name}"));
        Self::new(
            name,
            [as_a_header(name), others.into()].concat(),
            Reading::Cost,
        )
    }

    pub(super) fn failure() -> Self {
        Self::new("status", words(STATUS), Reading::Failure)
    }

    fn new(name: &str, others: Vec<String>, reading: Reading) -> Self {
        Self {
            names: [vec![name.to_owned()], others].concat(),
            reading,
        }
    }

    /// Makes the value of a cell that is not empty. The result is empty if the cell holds none.
    pub(super) fn read<'c>(
        &self,
        cell: &'c [u8],
        shape: Shape,
        trusted_hops: usize,
    ) -> Result<Cow<'c, [u8]>, String> {
        let mut request_line = cell.split(|byte| *byte == b' ');
        let (method, target) = match shape {
            Shape::RequestLine => (request_line.next(), request_line.next()),
            Shape::OwnName | Shape::WithPort | Shape::Other => (Some(cell), Some(cell)),
        };
        let (authority, target) = split_url(target.unwrap_or_default());
        let owned = |value: Option<bytes::Bytes>| Cow::Owned(value.unwrap_or_default().into());
        Ok(match &self.reading {
            Reading::Query(_) | Reading::Cookie(_) if shape == Shape::OwnName => cell.into(),
            Reading::Host | Reading::Authority if shape == Shape::RequestLine => {
                spelling::host(authority)
            }
            Reading::Text | Reading::Authority => cell.into(),
            Reading::Address if shape == Shape::WithPort => client_address(
                &cell[..memchr::memrchr(b':', cell).unwrap_or(cell.len())],
                0,
            ),
            Reading::Address => client_address(cell, trusted_hops),
            Reading::Path => spelling::path(target).unwrap_or(target.into()),
            Reading::Method => method
                .filter(|_| !target.is_empty())
                .unwrap_or_default()
                .into(),

            Reading::Host => spelling::host(cell),
            Reading::Query(name) => owned(KeySource::in_query(target, name)),
            Reading::Cookie(name) => owned(KeySource::in_cookies([cell].into_iter(), name)),
            Reading::Cost => whole_number(cell)?.to_le_bytes().to_vec().into(),
            // Envoy logs 0 for a caller who hung up.
            Reading::Failure => u64::from(matches!(cell, [b'4' | b'0', ..]))
                .to_le_bytes()
                .to_vec()
                .into(),
        })
    }

    pub(super) fn is_an_address(&self) -> bool {
        matches!(self.reading, Reading::Address)
    }

    pub(super) fn is_part_of_every_request(&self) -> bool {
        matches!(
            self.reading,
            Reading::Address | Reading::Path | Reading::Method
        )
    }

    pub(super) fn shape_of(&self, column_name: &str) -> Shape {
        match plain(column_name) {
            name if name == plain(&self.names[0]) => Shape::OwnName,
            name if name == "request" => Shape::RequestLine,
            name if name == "clientandport" => Shape::WithPort,
            _ => Shape::Other,
        }
    }
}

/// What a column's name says of its cells.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    OwnName,
    RequestLine,
    /// An address that always has a port, which could otherwise pass for the end of an IPv6 address.
    WithPort,
    Other,
}

/// A load balancer logs a whole URL. Returns its authority, and the rest.
fn split_url(target: &[u8]) -> (&[u8], &[u8]) {
    let Some(rest) = target
        .strip_prefix(b"http://")
        .or(target.strip_prefix(b"https://"))
    else {
        return (b"", target);
    };
    memchr::memchr(b'/', rest).map_or((rest, b"/"), |slash| rest.split_at(slash))
}

/// Without its port, and of a list the last before the trusted ones. What is no address stays as it is.
fn client_address(cell: &[u8], trusted_hops: usize) -> Cow<'_, [u8]> {
    // Nearly all are IPv4 alone or with a port, and parsing those would take a fifth of a line's time.
    let is_ipv4 = cell.iter().all(|byte| matches!(byte, b'0'..=b':' | b'.'))
        && cell.get(..4).is_some_and(|start| start.contains(&b'.'));
    if is_ipv4 {
        return cell
            .split(|byte| *byte == b':')
            .next()
            .unwrap_or(cell)
            .into();
    }
    let from_the_end = |hops| cell.rsplit(|byte| *byte == b',').nth(hops);
    let client = from_the_end(trusted_hops)
        .or(from_the_end(0))
        .unwrap_or(cell);
    address::parse(client).map_or(client.trim_ascii().into(), |address| {
        address.to_string().into_bytes().into()
    })
}

fn whole_number(text: &[u8]) -> Result<u64, String> {
    let plain = || str::from_utf8(text).ok()?.parse().ok();
    let as_a_spreadsheet_writes = || {
        // `1.000` and `1,000` may each be one or a thousand.
        let is_ambiguous = text.ends_with(b".000") || text.ends_with(b",000");
        let digits = str::from_utf8(text)
            .ok()?
            .replace(char::is_whitespace, "")
            .replace(',', ".");
        digits
            .parse::<f64>()
            .ok()
            .filter(|_| !is_ambiguous)?
            .to_string()
            .parse()
            .ok()
    };
    plain().or_else(as_a_spreadsheet_writes).ok_or_else(|| {
        format!(
            "the cost {} is not a whole number without separators",
            quoted(text)
        )
    })
}
