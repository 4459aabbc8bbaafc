//! A span for each decision, joined to the caller's trace and exported over OTLP. No descriptor
//! goes into one.

use std::sync::Arc;

use anyhow::{Result, ensure};
use opentelemetry::KeyValue;
use opentelemetry::propagation::{Extractor, TextMapCompositePropagator, TextMapPropagator};
use opentelemetry::trace::{Span as _, SpanKind, Status, Tracer, TracerProvider};

use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{Sampler, SdkTracer, SdkTracerProvider};
use serde::{Deserialize, Serialize};

use super::otlp::{Exporter, OtlpProtocol};
use crate::model::text::printable;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TraceSettings {
    pub enabled: bool,
    pub protocol: OtlpProtocol,
    /// Without one, the standard `OTEL_EXPORTER_OTLP_*` variables say where.
    pub endpoint: Option<String>,
    /// For calls that belong to no trace. The others are sampled if their caller's trace is.
    pub sample_ratio: f64,
    pub service_name: String,
    pub service_namespace: Option<String>,
    pub service_instance_id: Option<String>,
}

impl Default for TraceSettings {
    fn default() -> Self {
        Self {
            enabled: false,
            protocol: OtlpProtocol::Grpc,
            endpoint: None,
            sample_ratio: 0.0,
            service_name: "penstock".to_owned(),
            service_namespace: None,
            service_instance_id: None,
        }
    }
}

pub(crate) struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
    propagator: TextMapCompositePropagator,
}

impl Traces {
    /// `None` when tracing is off. The gRPC exporter runs on the current runtime.
    pub(crate) fn start_exporting(settings: &TraceSettings) -> Result<Option<Arc<Self>>> {
        if !settings.enabled {
            return Ok(None);
        }
        ensure!(
            (0.0..=1.0).contains(&settings.sample_ratio),
            "tracing.sample_ratio must be from 0 to 1"
        );
        let exporter = Exporter::new(settings.protocol, settings.endpoint.as_deref())?;
        let optional = [
            ("service.namespace", &settings.service_namespace),
            ("service.instance.id", &settings.service_instance_id),
        ];
        let resource = Resource::builder()
            .with_service_name(settings.service_name.clone())
            .with_attributes(
                optional
                    .into_iter()
                    .filter_map(|(key, value)| Some(KeyValue::new(key, value.clone()?))),
            );
        let provider = SdkTracerProvider::builder()
            .with_batch_exporter(exporter)
            .with_sampler(Sampler::ParentBased(Box::new(Sampler::TraceIdRatioBased(
                settings.sample_ratio,
            ))))
            .with_resource(resource.build())
            .build();
        // Of a caller that sends both B3 and W3C headers, the second wins.
        let propagator = TextMapCompositePropagator::new(vec![
            Box::new(opentelemetry_propagator_b3::Propagator::new()),
            Box::new(TraceContextPropagator::new()),
        ]);
        Ok(Some(Arc::new(Self {
            tracer: provider.tracer("penstock"),
            provider,
            propagator,
        })))
    }

    pub(crate) fn start(&self, headers: &http::HeaderMap) -> Box<Span> {
        let span = self
            .tracer
            .span_builder("envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit");
        let caller = self.propagator.extract(&Headers(headers));
        Box::new(Span(
            span.with_kind(SpanKind::Server)
                .start_with_context(&self.tracer, &caller),
        ))
    }

    /// Blocks while the last spans are sent.
    pub(crate) fn flush(&self) {
        if let Err(error) = self
            .provider
            .shutdown_with_timeout(std::time::Duration::from_secs(1))
        {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }
}

/// It ends when it is dropped.
pub(crate) struct Span(opentelemetry_sdk::trace::Span);

impl Span {
    /// A span that was not sampled ignores whatever it is told.
    pub(crate) fn is_sampled(&self) -> bool {
        self.0.is_recording()
    }

    pub(crate) fn set_request(&mut self, domain: &[u8], descriptors: usize) {
        let descriptors = i64::try_from(descriptors).unwrap_or_default();
        self.0.set_attributes([
            KeyValue::new("ratelimit.domain", printable(domain, 128)),
            KeyValue::new("ratelimit.descriptors", descriptors),
        ]);
    }

    pub(crate) fn set_verdict(&mut self, refused_by: Option<&str>) {
        self.0
            .set_attribute(KeyValue::new("ratelimit.allowed", refused_by.is_none()));
        if let Some(rule) = refused_by {
            self.0
                .set_attribute(KeyValue::new("ratelimit.refused_by", rule.to_owned()));
        }
    }

    pub(crate) fn set_error(&mut self, reason: String) {
        self.0.set_status(Status::error(reason));
    }
}

struct Headers<'a>(&'a http::HeaderMap);

impl Extractor for Headers<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(http::HeaderName::as_str).collect()
    }
}
