//! The ways in which calls are lost before any verdict, or on its way back.
//!
//! Envoy lets such a call's request through, so each is counted, and logged now and then.

use std::fmt::Display;

use crate::model::text::printable;
use crate::model::throttle::Throttle;

#[derive(Clone, Copy)]
pub(crate) enum Loss {
    TooManyConnections,
    TlsHandshake,
    /// A connection ended because one side broke its protocol, or spoke another.
    Protocol,
    /// HTTP/2 reset one call.
    RefusedCall,
    UnknownMethod,
    /// The verdict was ready only after the client had stopped waiting.
    ClientLeft,
    Panic,
}

static WARNINGS: [Throttle; Loss::ALL.len()] = [const { Throttle::new() }; Loss::ALL.len()];

impl Loss {
    const ALL: [Self; 7] = [
        Self::TooManyConnections,
        Self::TlsHandshake,
        Self::Protocol,
        Self::RefusedCall,
        Self::UnknownMethod,
        Self::ClientLeft,
        Self::Panic,
    ];

    /// Its `cause` label, and its line in the log.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::TooManyConnections => (
                "too_many_connections",
                "refusing a connection, as too many are open",
            ),
            Self::TlsHandshake => ("tls", "a TLS handshake failed"),
            Self::Protocol => (
                "protocol",
                "a connection broke its protocol; the gRPC port needs HTTP/2, and TLS only if it is set up here",
            ),
            Self::RefusedCall => ("refused_call", "HTTP/2 refused a call"),
            Self::UnknownMethod => (
                "unknown_method",
                "a call named an unknown method; Envoy needs `transport_api_version: V3`",
            ),
            Self::ClientLeft => ("client_left", "a client left before its answer was ready"),
            Self::Panic => ("panic", "a fault in Penstock ended a task"),
        }
    }

    /// Alerts need each series to exist before its first increase.
    pub(crate) fn publish_zeros() {
        for (cause, _) in Self::ALL.map(Self::words) {
            count(cause, 0);
        }
    }

    pub(crate) fn note(self, detail: impl Display) {
        let (cause, message) = self.words();
        count(cause, 1);
        if let Some(times) = WARNINGS[self as usize].admit() {
            let detail = printable(detail.to_string(), 400);
            tracing::warn!(times, detail, "{message}");
        }
    }
}

fn count(cause: &'static str, amount: u64) {
    metrics::counter!("penstock_transport_failures_total", "cause" => cause).increment(amount);
}
