//! Calls on a fixed schedule, written straight to the socket as HTTP/2 frames.
//!
//! `penstock bench` costs as much for a call as the service does, so it cannot overload a service
//! that shares its cores. This costs a small part of that, and never waits for an answer.

use std::cell::Cell;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::future::join_all;
use penstock::api::grpc::proto::RateLimitRequest;
use penstock::api::grpc::{SHOULD_RATE_LIMIT_PATH, frame};
use penstock::limiter::{Descriptor, Request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::time::{Instant, sleep_until};

/// Envoy's default.
pub const TIMEOUT: Duration = Duration::from_millis(20);

/// The service allows so many calls at once on a connection. Further ones are never sent.
const MOST_STREAMS: usize = 10_000;
const FRAME_HEAD_BYTES: usize = 9;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const ACKNOWLEDGED: u8 = 1;
const END_HEADERS: u8 = 4;

#[derive(Clone, Copy)]
pub struct Flood {
    pub rate: f64,
    pub seconds: f64,
    pub connections: usize,
    /// The calls come from each of them in turn.
    pub callers: usize,
    pub timeout: Duration,
}

/// What became of one call. Its times count from the start.
#[derive(Clone, Copy, Default)]
pub struct Call {
    pub due: Duration,
    pub answered: Duration,
    pub is_decided: bool,
}

impl Call {
    pub fn latency(&self) -> Duration {
        self.answered.saturating_sub(self.due)
    }

    pub fn is_in_time(&self) -> bool {
        self.is_decided && self.latency() <= TIMEOUT
    }
}

/// How many calls of one connection have no answer yet, and how many were left out.
#[derive(Default)]
struct Open {
    streams: Cell<usize>,
    unsent: Cell<usize>,
}

impl Flood {
    pub fn new(rate: f64, seconds: f64) -> Self {
        Self {
            rate,
            seconds,
            connections: 4,
            callers: 100_000,
            timeout: TIMEOUT,
        }
    }

    /// Returns when every call that was sent has its answer.
    pub fn run(self, address: &str) -> Vec<Call> {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().build().unwrap().block_on(async {
            let connections = join_all((0..self.connections).map(|_| connect(address))).await;
            let start = Instant::now();
            let on_one = async |(index, (reader, writer))| {
                let numbers: Vec<_> = (index..)
                    .step_by(self.connections)
                    .take_while(|number| self.due(*number).as_secs_f64() < self.seconds)
                    .collect();
                let open = Open::default();
                let sending = self.send(writer, &numbers, start, &open);
                let receiving = self.receive(reader, &numbers, start, &open);
                tokio::join!(sending, receiving).1
            };
            let calls = join_all(connections.into_iter().enumerate().map(on_one)).await;
            calls.concat()
        })
    }

    fn due(&self, number: usize) -> Duration {
        Duration::from_secs_f64(number as f64 / self.rate)
    }

    /// Returns the writer, since dropping it would end the connection.
    async fn send(
        &self,
        mut writer: OwnedWriteHalf,
        numbers: &[usize],
        start: Instant,
        open: &Open,
    ) -> OwnedWriteHalf {
        let (first_headers, later_headers) = header_blocks(self.timeout);
        let (mut message, digits) = message();
        let mut out = Vec::new();
        let mut now = start;
        for (index, number) in numbers.iter().enumerate() {
            let due = start + self.due(*number);
            if due > now || out.len() > 1 << 16 {
                writer.write_all(&out).await.unwrap();
                out.clear();
                sleep_until(due).await;
                now = Instant::now();
            }
            // The last call always goes, so that an answer ends the receiving.
            if open.streams.get() >= MOST_STREAMS - 1 && index + 1 < numbers.len() {
                open.unsent.update(|unsent| unsent + 1);
                continue;
            }
            open.streams.update(|streams| streams + 1);
            let mut caller = number % self.callers;
            for digit in message[digits.clone()].iter_mut().rev() {
                *digit = b"0123456789"[caller % 10];
                caller /= 10;
            }
            let stream = u32::try_from(2 * index + 1).unwrap();
            let headers = if index == 0 {
                &first_headers
            } else {
                &later_headers
            };
            put_frame(&mut out, [HEADERS, END_HEADERS], stream, headers);
            put_frame(&mut out, [DATA, END_STREAM], stream, &message);
        }
        writer.write_all(&out).await.unwrap();
        writer
    }

    async fn receive(
        &self,
        mut reader: OwnedReadHalf,
        numbers: &[usize],
        start: Instant,
        open: &Open,
    ) -> Vec<Call> {
        let call = |number: &usize| Call {
            due: self.due(*number),
            ..Call::default()
        };
        let mut calls: Vec<_> = numbers.iter().map(call).collect();
        let mut unanswered = calls.len();
        let mut input = BytesMut::new();
        while unanswered > open.unsent.get() {
            input.reserve(1 << 16);
            assert!(reader.read_buf(&mut input).await.unwrap() > 0, "closed");
            let now = start.elapsed();
            while let Some(([kind, flags], stream)) = take_frame(&mut input) {
                let call = &mut calls[stream as usize / 2];
                // A call that fails has no message.
                call.is_decided |= kind == DATA;
                if kind == RESET || (kind == HEADERS && flags & END_STREAM != 0) {
                    call.answered = now;
                    unanswered -= 1;
                    open.streams.update(|streams| streams - 1);
                }
            }
        }
        calls
    }
}

async fn connect(address: &str) -> (OwnedReadHalf, OwnedWriteHalf) {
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

/// The first block puts the headers in HPACK's table, and later ones name them by their indices.
fn header_blocks(timeout: Duration) -> (Vec<u8>, Vec<u8>) {
    const REMEMBER: u8 = 0x40;
    const NEWEST_ENTRY: u8 = 0x80 + 62;
    let timeout = format!("{}m", timeout.as_millis());
    let headers = [
        (":method", "POST"),
        (":scheme", "http"),
        (":path", SHOULD_RATE_LIMIT_PATH),
        (":authority", "penstock"),
        ("te", "trailers"),
        ("content-type", "application/grpc"),
        ("grpc-timeout", &timeout),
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

/// A call, and where its caller's number stands in it.
fn message() -> (Vec<u8>, std::ops::Range<usize>) {
    let request = Request::new("bench", [Descriptor::new([("user", "caller-0000000")])]);
    let message: Bytes = frame(&RateLimitRequest::from(request));
    let digits = message.len() - 7..message.len();
    assert_eq!(&message[digits.clone()], b"0000000");
    (message.to_vec(), digits)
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
