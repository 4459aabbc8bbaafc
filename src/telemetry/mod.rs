//! What the process tells of itself: logs, metrics and traces.

mod logs;
mod metrics;
mod process;
mod settings;
mod traces;

pub(crate) use logs::{LogFormat, LogSettings};
pub(crate) use settings::{MetricsSettings, StatsdProtocol, StatsdSettings};
pub(crate) use traces::{OtlpProtocol, Span, TraceSettings, Traces};

pub(crate) use self::metrics::{Exporters, Metrics, SECONDS};
