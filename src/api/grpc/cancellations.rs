//! Frees the places of calls that their client cancels while the answer is on its way.
//!
//! The client drops such an answer, and so never brings its receipt back. h2 says nothing of it,
//! since to h2 the stream has ended. So `frames` tells this file of every reset that it sees.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::api::decider::Decider;
use crate::limiter::Receipt;

/// An answer and a reset that cross each other meet well within this.
const KEPT_FOR: Duration = Duration::from_secs(2);
const MOST_KEPT: usize = 1 << 16;

type Places = Vec<(String, Receipt)>;

/// What has happened first to a stream.
enum Event {
    Cancelled,
    Answered(Places),
}

/// Those of one connection.
pub(super) struct Cancellations {
    decider: Arc<Decider>,
    streams: Mutex<Streams>,
}

/// Streams are forgotten in bulk: from time to time the newer become the older.
struct Streams {
    newer: HashMap<u32, Event>,
    older: HashMap<u32, Event>,
    since: Instant,
}

impl Cancellations {
    pub(super) fn new(decider: Arc<Decider>) -> Arc<Self> {
        let streams = Streams {
            newer: HashMap::default(),
            older: HashMap::default(),
            since: Instant::now(),
        };
        Arc::new(Self {
            decider,
            streams: Mutex::new(streams),
        })
    }

    pub(super) fn note_reset(&self, stream: u32) {
        let earlier = self.streams.lock().swap(stream, Event::Cancelled);
        if let Some(Event::Answered(places)) = earlier {
            self.free(places);
        }
    }

    /// `client_left` says that the answer is already known not to arrive.
    pub(super) fn note_answer(&self, stream: u32, places: Places, client_left: bool) {
        if places.is_empty() {
            return;
        }
        let mut streams = self.streams.lock();
        if client_left || streams.take(stream).is_some() {
            self.free(places);
        } else {
            streams.swap(stream, Event::Answered(places));
        }
    }

    fn free(&self, places: Places) {
        let decider = self.decider.clone();
        tokio::spawn(async move { decider.limiter.free_places(places).await });
    }
}

impl Streams {
    fn take(&mut self, stream: u32) -> Option<Event> {
        self.newer
            .remove(&stream)
            .or_else(|| self.older.remove(&stream))
    }

    /// Returns the stream's earlier event.
    fn swap(&mut self, stream: u32, event: Event) -> Option<Event> {
        let earlier = self.take(stream);
        if self.newer.len() >= MOST_KEPT || self.since.elapsed() >= KEPT_FOR {
            self.older = std::mem::take(&mut self.newer);
            self.since = Instant::now();
        }
        self.newer.insert(stream, event);
        earlier
    }
}
