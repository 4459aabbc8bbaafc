//! Calls as fast as they are answered, from a client that leaves nearly all the CPU to the service.

use std::time::{Duration, Instant};

use bytes::BytesMut;
use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::frames::{CallWriter, News, Shape, connect, take_news};

const CONNECTIONS: usize = 4;
const IN_FLIGHT_ON_EACH: usize = 64;

#[derive(Clone, Copy)]
pub struct Sprint<'a> {
    pub shape: Shape<'a>,
    /// Each call comes from one of them at random.
    pub callers: usize,
}

impl<'a> Sprint<'a> {
    pub fn of(shape: Shape<'a>) -> Self {
        Self {
            shape,
            callers: 100_000,
        }
    }

    /// Returns the latency of each call, the shortest first. No call may fail.
    pub fn run(self, address: &str, length: Duration) -> Vec<Duration> {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build().unwrap();
        let ends = Instant::now() + length;
        let on_each = join_all((0..CONNECTIONS).map(|_| self.run_on_one(address, ends)));
        let mut latencies = runtime.block_on(on_each).concat();
        latencies.sort_unstable();
        latencies
    }

    async fn run_on_one(self, address: &str, ends: Instant) -> Vec<Duration> {
        let (mut reader, mut writer) = connect(address).await;
        let mut calls = CallWriter::new(self.shape);
        let mut out = Vec::new();
        let mut input = BytesMut::new();
        let mut sent_at = Vec::new();
        let mut latencies = Vec::new();
        let mut decided = 0;
        loop {
            let now = Instant::now();
            while let Some(news) = take_news(&mut input) {
                match news {
                    News::Message(_) => decided += 1,
                    News::End(index) => latencies.push(now - sent_at[index]),
                }
            }
            while now < ends && sent_at.len() - latencies.len() < IN_FLIGHT_ON_EACH {
                calls.put(&mut out, sent_at.len(), fastrand::usize(..self.callers));
                sent_at.push(now);
            }
            if sent_at.len() == latencies.len() {
                assert_eq!(decided, latencies.len(), "calls failed");
                return latencies;
            }
            writer.write_all(&out).await.unwrap();
            out.clear();
            input.reserve(1 << 16);
            assert!(reader.read_buf(&mut input).await.unwrap() > 0, "closed");
        }
    }
}
