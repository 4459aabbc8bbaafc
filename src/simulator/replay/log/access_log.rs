//! Envoy's default access log. It does not escape quotes, so the end of a line is read backwards.

use memchr::memmem;

pub(super) const FIELDS: [&str; 16] = [
    "start_time",
    "method",
    "path",
    "protocol",
    "response_code",
    "response_flags",
    "bytes_received",
    "bytes_sent",
    "duration",
    "upstream_service_time",
    "x_forwarded_for",
    "user_agent",
    "request_id",
    "authority",
    "upstream_host",
    "remote_address",
];

const BETWEEN_QUOTED: &[u8] = b"\" \"";

/// Whether the line begins as one of Envoy's does, whatever follows.
pub(super) fn begins(line: &[u8]) -> bool {
    line.starts_with(b"[") && memmem::find(line, b"] \"").is_some()
}

/// The values of [`FIELDS`].
pub(super) fn split(line: &[u8]) -> Option<[&[u8]; FIELDS.len()]> {
    let mut rest = line.strip_prefix(b"[")?.strip_suffix(b"\"")?;
    let mut fields = [&[][..]; FIELDS.len()];
    let ends: [&[u8]; 11] = [
        b"] \"",
        b" ",
        b" ",
        b"\" ",
        b" ",
        b" ",
        b" ",
        b" ",
        b" ",
        b" \"",
        BETWEEN_QUOTED,
    ];
    for (field, end) in fields.iter_mut().zip(ends) {
        let length = memmem::find(rest, end)?;
        (*field, rest) = (&rest[..length], &rest[length + end.len()..]);
    }
    let [
        ..,
        service_time,
        forwarded_for,
        user_agent,
        request_id,
        authority,
        host,
        remote_address,
    ] = &mut fields;
    for field in [host, authority, request_id] {
        let start = memmem::rfind(rest, BETWEEN_QUOTED)?;
        (rest, *field) = (&rest[..start], &rest[start + BETWEEN_QUOTED.len()..]);
    }
    *user_agent = rest;
    // Envoy adds the address that it saw to whatever the client wrote.
    *remote_address = forwarded_for
        .rsplit(|byte| *byte == b',')
        .next()?
        .trim_ascii();
    // Another format, with more fields, would be read into the wrong places.
    let is_default_format = *service_time == b"-" || service_time.iter().all(u8::is_ascii_digit);
    is_default_format.then_some(fields)
}
