//! Calls on a fixed schedule, written straight to the socket as HTTP/2 frames.
//!
//! `penstock bench` costs as much for a call as the service does, so it cannot overload a service
//! that shares its cores. This costs a small part of that, and never waits for an answer.

use std::cell::Cell;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::time::{Instant, sleep_until};

use crate::frames::{CallWriter, News, Shape, connect, take_news};

/// Envoy's default.
pub const TIMEOUT: Duration = Duration::from_millis(20);

/// The service allows so many calls at once on a connection. Further ones are never sent.
const MOST_STREAMS: usize = 10_000;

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
        let mut calls = CallWriter::new(Shape {
            timeout: self.timeout,
            ..Shape::default()
        });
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
            calls.put(&mut out, index, number % self.callers);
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
            while let Some(news) = take_news(&mut input) {
                match news {
                    News::Message(index) => calls[index].is_decided = true,
                    News::End(index) => {
                        calls[index].answered = now;
                        unanswered -= 1;
                        open.streams.update(|streams| streams - 1);
                    }
                }
            }
        }
        calls
    }
}
