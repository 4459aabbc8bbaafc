//! The HTTP port of one thread: `/json`, `/check` and `/auth`, and other routes behind them.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use futures_util::future::BoxFuture;
use http::StatusCode;
use hyper::body::Incoming;
use tower::ServiceExt;

use super::decider::Decider;
use super::plain_http::HttpResponse;
use super::{check, json};
use crate::net::{self, Connections, Handler, Stream};

pub(crate) struct HttpApi {
    pub decider: Arc<Decider>,
    /// How many proxies stand before the one that asks.
    pub trusted_hops: usize,
    pub other_routes: Router,
}

impl Handler for HttpApi {
    fn serve<'a>(
        &'a self,
        stream: Stream,
        connections: &'a Connections,
    ) -> BoxFuture<'a, Result<()>> {
        let route = move |request| self.route(request, connections);
        Box::pin(net::http::serve(stream, connections, route))
    }
}

impl HttpApi {
    /// The ways to ask stand ahead of the router, which would take a good part of a call's time.
    async fn route(
        &self,
        call: http::Request<Incoming>,
        connections: &Connections,
    ) -> Result<HttpResponse, Infallible> {
        let path = call.uri().path();
        if path == "/json" {
            let read_timeout = connections.settings.read_timeout;
            return Ok(json::answer(&self.decider, call, read_timeout).await);
        }
        let (endpoint, domain) = path
            .trim_start_matches('/')
            .split_once('/')
            .unwrap_or((path.trim_start_matches('/'), ""));
        let refusal = match endpoint {
            "check" => StatusCode::TOO_MANY_REQUESTS,
            // NGINX's `auth_request` takes any other refusal for a failure.
            "auth" => StatusCode::FORBIDDEN,
            _ => return Box::pin(self.other_routes.clone().oneshot(call)).await,
        };
        let described = check::Described {
            headers: call.headers(),
            trusted_hops: self.trusted_hops,
        };
        Ok(check::answer(&self.decider, domain, described, refusal).await)
    }
}
