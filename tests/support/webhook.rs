use std::sync::{Arc, Mutex};

use axum::Json;
use axum::http::StatusCode;
use serde_json::Value;

/// Keeps the events that are posted to it.
pub struct Webhook {
    pub url: String,
    events: Arc<Mutex<Vec<Value>>>,
}

impl Webhook {
    /// It answers the first so many with 503, and keeps those too.
    pub async fn failing(failures: usize) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let webhook = Self {
            url: format!("http://{}/hook", listener.local_addr().unwrap()),
            events: Arc::default(),
        };
        let events = webhook.events.clone();
        let take = async move |Json(event): Json<Value>| {
            let mut events = events.lock().unwrap();
            events.push(event);
            if events.len() > failures {
                StatusCode::OK
            } else {
                StatusCode::SERVICE_UNAVAILABLE
            }
        };
        let routes = axum::Router::new().route("/hook", axum::routing::post(take));
        tokio::spawn(axum::serve(listener, routes).into_future());
        webhook
    }

    pub fn events(&self) -> Vec<Value> {
        self.events.lock().unwrap().clone()
    }

    pub fn of_kind(&self, kind: &str) -> Vec<Value> {
        self.events()
            .into_iter()
            .filter(|event| event["kind"] == kind)
            .collect()
    }
}
