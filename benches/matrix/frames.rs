//! Just enough HTTP/2 to send calls as Envoy does, for a small part of what they cost the service.

use std::ops::Range;
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use penstock::api::grpc::proto::RateLimitRequest;
use penstock::api::grpc::{SHOULD_RATE_LIMIT_PATH, frame};
use penstock::limiter::{Descriptor, Request};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

const FRAME_HEAD_BYTES: usize = 9;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const ACKNOWLEDGED: u8 = 1;
const END_HEADERS: u8 = 4;

/// Where this stands in a value, each call has its caller's number.
const NUMBER: &str = "0000000";

/// What the calls of a load look like.
#[derive(Clone, Copy)]
pub struct Shape<'a> {
    pub authority: &'a str,
    /// Each is a descriptor of its own, whose value names the caller.
    pub keys: &'a [&'a str],
    /// One more descriptor with this key has the same value in all calls.
    pub global_key: Option<&'a str>,
    pub timeout: Duration,
}

impl Default for Shape<'_> {
    fn default() -> Self {
        Self {
            authority: "penstock",
            keys: &["user"],
            global_key: None,
            timeout: Duration::from_secs(2),
        }
    }
}

/// Writes the calls of one connection.
pub struct CallWriter {
    /// The first block puts the headers in HPACK's table, and later ones name them by their indices.
    first_headers: Option<Vec<u8>>,
    later_headers: Vec<u8>,
    message: Vec<u8>,
    numbers: Vec<Range<usize>>,
}

impl CallWriter {
    pub fn new(shape: Shape) -> Self {
        let of_caller = |key: &&str| Descriptor::new([(key, format!("caller-{NUMBER}"))]);
        let global = shape.global_key.map(|key| Descriptor::new([(key, "all")]));
        let request = Request::new("bench", shape.keys.iter().map(of_caller).chain(global));
        let message = frame(&RateLimitRequest::from(request)).to_vec();
        let starts = memchr::memmem::find_iter(&message, NUMBER);
        let (first_headers, later_headers) = header_blocks(shape);
        Self {
            first_headers: Some(first_headers),
            later_headers,
            numbers: starts.map(|start| start..start + NUMBER.len()).collect(),
            message,
        }
    }

    /// `index` counts the calls of the connection from 0. It must rise, but may skip some.
    pub fn put(&mut self, out: &mut Vec<u8>, index: usize, caller: usize) {
        for number in &self.numbers {
            let mut rest = caller;
            for digit in self.message[number.clone()].iter_mut().rev() {
                *digit = b"0123456789"[rest % 10];
                rest /= 10;
            }
        }
        let stream = u32::try_from(2 * index + 1).unwrap();
        let first_headers = self.first_headers.take();
        let headers = first_headers.as_ref().unwrap_or(&self.later_headers);
        put_frame(out, [HEADERS, END_HEADERS], stream, headers);
        put_frame(out, [DATA, END_STREAM], stream, &self.message);
    }
}

/// What a frame says of the call with this index.
pub enum News {
    /// A call that fails has none.
    Message(usize),
    End(usize),
}

/// Takes frames until one has news of a call. `None` if no such frame has arrived whole.
pub fn take_news(input: &mut BytesMut) -> Option<News> {
    loop {
        let ([kind, flags], stream) = take_frame(input)?;
        let index = stream as usize / 2;
        if kind == DATA {
            return Some(News::Message(index));
        } else if kind == RESET || (kind == HEADERS && flags & END_STREAM != 0) {
            return Some(News::End(index));
        }
    }
}

pub async fn connect(address: &str) -> (OwnedReadHalf, OwnedWriteHalf) {
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.set_nodelay(true).unwrap();
    let mut greeting = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
    put_frame(&mut greeting, [SETTINGS, 0], 0, &[]);
    // This is room for all the answers of any run.
    let window = 2_000_000_000_u32.to_be_bytes();
    put_frame(&mut greeting, [WINDOW_UPDATE, 0], 0, &window);
    socket.write_all(&greeting).await.unwrap();

    // The server's first frame is its settings.
    socket.readable().await.unwrap();
    let mut reply = Vec::new();
    put_frame(&mut reply, [SETTINGS, ACKNOWLEDGED], 0, &[]);
    socket.write_all(&reply).await.unwrap();
    socket.into_split()
}

fn header_blocks(shape: Shape) -> (Vec<u8>, Vec<u8>) {
    const REMEMBER: u8 = 0x40;
    const NEWEST_ENTRY: u8 = 0x80 + 62;
    let milliseconds = shape.timeout.as_millis().to_string();
    let timeout = format!("{milliseconds}m");
    let headers = [
        (":method", "POST"),
        (":scheme", "http"),
        (":path", SHOULD_RATE_LIMIT_PATH),
        (":authority", shape.authority),
        ("te", "trailers"),
        ("content-type", "application/grpc"),
        ("grpc-timeout", &timeout),
        ("x-envoy-internal", "true"),
        ("x-forwarded-for", "127.0.0.1"),
        ("x-envoy-expected-rq-timeout-ms", &milliseconds),
    ];
    let mut first = Vec::new();
    for (name, value) in headers {
        first.put_u8(REMEMBER);
        for text in [name, value] {
            first.put_u8(text.len().try_into().unwrap());
            first.put_slice(text.as_bytes());
        }
    }
    let mut later: Vec<_> = (NEWEST_ENTRY..).take(headers.len()).collect();
    later.reverse();
    (first, later)
}

fn put_frame(out: &mut Vec<u8>, kind_and_flags: [u8; 2], stream: u32, payload: &[u8]) {
    out.put_uint(payload.len() as u64, 3);
    out.put_slice(&kind_and_flags);
    out.put_u32(stream);
    out.put_slice(payload);
}

/// Returns the kind, the flags and the stream of the next frame, if all of it has arrived.
fn take_frame(input: &mut BytesMut) -> Option<([u8; 2], u32)> {
    let mut head = input.get(..FRAME_HEAD_BYTES)?;
    let length = FRAME_HEAD_BYTES + usize::try_from(head.get_uint(3)).unwrap();
    let frame = ([head.get_u8(), head.get_u8()], head.get_u32());
    if input.len() < length {
        return None;
    }
    input.advance(length);
    Some(frame)
}
