//! One connection of the load. It uses h2 and hyper directly, to leave the machine's cores to the
//! service.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http::{HeaderValue, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use prost::Message;
use serde_json::json;
use tokio::sync::Mutex;

use crate::api::grpc::proto::RateLimitRequest;
use crate::api::grpc::proto::rate_limit_response::Code;
use crate::api::grpc::{SHOULD_RATE_LIMIT_PATH, frame};
use crate::limiter::{Descriptor, Request};
use crate::model::text::printable;
use crate::net::{self, Address, ClientTls};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Protocol {
    Grpc,
    Json,
}

pub(super) struct Replica {
    protocol: Protocol,
    address: Address,
    server: net::Target,
    uri: Uri,
    grpc_timeout: HeaderValue,
    /// Calls that matched no limit, and so measured no store.
    pub unmatched: AtomicU64,
}

enum Sender {
    Grpc(h2::client::SendRequest<Bytes>),
    Json(hyper::client::conn::http1::SendRequest<Full<Bytes>>),
}

impl Replica {
    pub(super) fn new(
        protocol: Protocol,
        address: &Address,
        tls: &ClientTls,
        timeout: Duration,
    ) -> Result<Self> {
        let alpn: &[u8] = if protocol == Protocol::Grpc {
            b"h2"
        } else {
            b"http/1.1"
        };
        let server = net::Target::new(address, tls, alpn)?;
        let uri = match protocol {
            Protocol::Grpc => format!("{}://ratelimit{SHOULD_RATE_LIMIT_PATH}", server.scheme()),
            Protocol::Json => "/json".to_owned(),
        };
        let grpc_timeout = format!("{}m", timeout.as_millis().min(99_999_999)).parse()?;
        Ok(Self {
            protocol,
            address: address.clone(),
            server,
            uri: uri.parse()?,
            grpc_timeout,
            unmatched: AtomicU64::new(0),
        })
    }

    async fn open(&self) -> Result<Sender> {
        let stream = self.server.connect().await?;
        if self.protocol == Protocol::Json {
            let (sender, connection) =
                hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            return Ok(Sender::Json(sender));
        }
        let (sender, connection) = h2::client::Builder::new()
            .initial_connection_window_size(16 << 20)
            .handshake(stream)
            .await?;
        tokio::spawn(connection);
        Ok(Sender::Grpc(sender))
    }
}

/// Of a response, only the verdict is decoded.
#[derive(Message)]
struct Overall {
    #[prost(int32, tag = "1")]
    code: i32,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    statuses: Vec<Bytes>,
}

impl Overall {
    /// A status with nothing but its code takes two bytes.
    fn matched_nothing(&self) -> bool {
        !self.statuses.is_empty() && self.statuses.iter().all(|status| status.len() <= 2)
    }
}

pub(super) struct Client {
    target: Arc<Replica>,
    sender: Mutex<Sender>,
}

impl Client {
    pub(super) async fn connect(target: Arc<Replica>) -> Result<Self> {
        let opened = tokio::time::timeout(Duration::from_secs(10), target.open()).await;
        let sender = opened
            .map_err(Into::into)
            .flatten()
            .with_context(|| format!("cannot reach {}", target.address))?;
        Ok(Self {
            target,
            sender: Mutex::new(sender),
        })
    }

    /// Whether the call passed. A connection that the service has retired is opened again.
    pub(super) async fn call(&self, request: Request) -> Result<bool> {
        let mut sender = self.sender.lock().await;
        loop {
            match &mut *sender {
                Sender::Grpc(grpc) => {
                    if let Ok(mut ready) = grpc.clone().ready().await {
                        drop(sender);
                        return self.call_grpc(&mut ready, request).await;
                    }
                }
                Sender::Json(http) => {
                    if http.ready().await.is_ok() {
                        return self.call_json(http, &request).await;
                    }
                }
            }
            *sender = Box::pin(self.target.open()).await?;
        }
    }

    async fn call_grpc(
        &self,
        sender: &mut h2::client::SendRequest<Bytes>,
        request: Request,
    ) -> Result<bool> {
        let head = http::Request::post(self.target.uri.clone())
            .header(
                http::header::CONTENT_TYPE,
                const { HeaderValue::from_static("application/grpc") },
            )
            .header(
                http::header::TE,
                const { HeaderValue::from_static("trailers") },
            )
            .header(
                const { http::HeaderName::from_static("grpc-timeout") },
                &self.target.grpc_timeout,
            );
        let (response, mut stream) = sender.send_request(head.body(())?, false)?;
        stream.send_data(frame(&RateLimitRequest::from(request)), true)?;
        let (head, mut body) = response.await?.into_parts();
        let mut message = Vec::new();
        while let Some(chunk) = body.data().await.transpose()? {
            body.flow_control().release_capacity(chunk.len())?;
            message.extend_from_slice(&chunk);
        }
        let overall = (message.len() >= 5)
            .then(|| Overall::decode(Bytes::from(message).slice(5..)))
            .transpose()?;
        if overall.as_ref().is_some_and(Overall::matched_nothing) {
            self.target.unmatched.fetch_add(1, Ordering::Relaxed);
        }
        match overall.map(|overall| Code::try_from(overall.code)) {
            Some(Ok(code @ (Code::Ok | Code::OverLimit))) => Ok(code == Code::Ok),
            _ => {
                let status =
                    tonic::Status::from_header_map(&body.trailers().await?.unwrap_or(head.headers));
                let status = status.context("the answer has no verdict")?;
                bail!("{:?}: {}", status.code(), printable(status.message(), 200))
            }
        }
    }

    async fn call_json(
        &self,
        sender: &mut hyper::client::conn::http1::SendRequest<Full<Bytes>>,
        request: &Request,
    ) -> Result<bool> {
        let text = String::from_utf8_lossy;
        let descriptor = |descriptor: &Descriptor| {
            let entries = descriptor
                .entries
                .iter()
                .map(|entry| json!({"key": text(&entry.key), "value": text(&entry.value)}));
            json!({"entries": entries.collect::<Vec<_>>()})
        };
        let body = json!({"domain": text(&request.domain), "descriptors": request.descriptors.iter().map(descriptor).collect::<Vec<_>>()});
        let head = http::Request::post(self.target.uri.clone())
            .header("host", "ratelimit")
            .header("content-type", "application/json");
        let response = sender
            .send_request(head.body(Full::from(serde_json::to_vec(&body)?))?)
            .await?;
        let status = response.status();
        response.collect().await?;
        ensure!(
            [StatusCode::OK, StatusCode::TOO_MANY_REQUESTS].contains(&status),
            "the service answered {status}"
        );
        Ok(status == StatusCode::OK)
    }
}
