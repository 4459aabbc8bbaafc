//! Events: what an operator's other systems may want to act on. Each is a line in the log, and a
//! call of the webhook if there is one.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;

use crate::model::Secret;
use crate::model::clock::{Clock, as_text};
use crate::model::throttle::warn_throttled;

const MOST_WAITING: usize = 10_000;
const POSTS_AT_ONCE: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(5);
/// The seconds to wait before each try.
const WAITS: [u64; 6] = [0, 1, 2, 4, 15, 60];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EventSettings {
    pub url: Option<Secret>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum EventKind {
    Threshold,
    Ban,
    Grant,
    Revoke,
    Import,
    Reset,
}

/// Nothing in it may be a secret value.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Event {
    pub kind: EventKind,
    /// One sentence, which is what a chat's webhook shows.
    pub text: String,
    #[serde(flatten)]
    pub details: serde_json::Value,
}

pub(crate) struct Events {
    queue: mpsc::Sender<Event>,
    waiting: Mutex<Option<mpsc::Receiver<Event>>>,
    unfinished: watch::Sender<usize>,
}

struct Webhook {
    client: reqwest::Client,
    url: reqwest::Url,
}

impl Events {
    pub(crate) fn new() -> Self {
        let (queue, waiting) = mpsc::channel(MOST_WAITING);
        count("lost", 0);
        Self {
            queue,
            waiting: Mutex::new(Some(waiting)),
            unfinished: watch::Sender::new(0),
        }
    }

    /// It never waits for the webhook.
    pub(crate) fn emit(&self, event: Event) {
        let Event {
            kind,
            text,
            details,
        } = &event;
        let name = serde_json::json!(kind);
        let name = name.as_str();
        // What an operator does must be in the log at any usual level.
        match kind {
            EventKind::Threshold | EventKind::Ban => {
                tracing::info!(event = name, %details, "{text}")
            }
            _ => tracing::warn!(event = name, %details, "{text}"),
        }
        if self.queue.is_closed() {
            return;
        }
        self.unfinished.send_modify(|unfinished| *unfinished += 1);
        if self.queue.try_send(event).is_err() {
            self.finish(Err("too many are waiting".to_owned()));
        }
    }

    fn finish(&self, outcome: Result<(), String>) {
        self.unfinished.send_modify(|unfinished| *unfinished -= 1);
        match outcome {
            Ok(()) => count("delivered", 1),
            Err(reason) => note_lost(&reason),
        }
    }

    /// Checks the settings, and returns the work of posting events for as long as the service runs.
    pub(crate) fn deliver(
        self: &Arc<Self>,
        settings: &EventSettings,
        clock: Clock,
    ) -> Result<impl Future<Output = ()> + use<>> {
        let webhook = settings
            .url
            .as_ref()
            .map(Webhook::new)
            .transpose()
            .context("events.url")?;
        let waiting = self.waiting.lock().take();
        let work = webhook.zip(waiting);
        let events = self.clone();
        Ok(async move {
            let Some((webhook, waiting)) = work else {
                return;
            };
            let post = async |event: Event| {
                let mut body = serde_json::json!(event);
                body["id"] = format!("{:032x}", fastrand::u128(..)).into();
                body["time"] = as_text(clock.now()).into();
                events.finish(webhook.post(&body).await);
            };
            ReceiverStream::new(waiting)
                .for_each_concurrent(POSTS_AT_ONCE, post)
                .await;
        })
    }

    /// Returns once every event has been delivered or given up.
    pub(crate) async fn flush(&self) {
        let _ = self
            .unfinished
            .subscribe()
            .wait_for(|unfinished| *unfinished == 0)
            .await;
    }
}

impl Webhook {
    fn new(Secret(url): &Secret) -> Result<Self> {
        let url = reqwest::Url::parse(url).context("it is not a URL")?;
        ensure!(
            ["http", "https"].contains(&url.scheme()),
            "it must start with http:// or https://"
        );
        // A redirect would turn the POST into a GET, and lose the event in silence.
        let mut client = reqwest::Client::builder()
            .timeout(TIMEOUT)
            .redirect(reqwest::redirect::Policy::none());
        if url.scheme() == "http" {
            // This needs no authorities, which the system may not have.
            client = client.tls_certs_only([]);
        }
        Ok(Self {
            client: client.build()?,
            url,
        })
    }

    /// The error is why the last try failed.
    async fn post(&self, body: &serde_json::Value) -> Result<(), String> {
        let mut failure = String::new();
        for wait in WAITS {
            tokio::time::sleep(Duration::from_secs(wait)).await;
            failure = match self.client.post(self.url.clone()).json(body).send().await {
                Ok(response) if response.status().is_success() => return Ok(()),
                Ok(response) => format!("it answered {}", response.status()),
                // The URL may hold a credential.
                Err(error) => format!("{:#}", anyhow::Error::from(error.without_url())),
            };
            warn_throttled!(failure, "the webhook did not take an event");
        }
        Err(failure)
    }
}

pub(crate) fn note_lost(reason: &str) {
    count("lost", 1);
    warn_throttled!(reason, "an event was given up");
}

fn count(result: &'static str, events: u64) {
    metrics::counter!("penstock_events_total", "result" => result).increment(events);
}
