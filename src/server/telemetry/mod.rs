//! What the process tells of itself: logs, metrics and traces.

mod logs;
mod metrics;
mod process;
mod renaming;
mod statsd;
mod traces;

pub use logs::{LogFormat, LogSettings};
pub(super) use traces::Span;
pub use traces::{OtlpProtocol, TraceSettings, Traces};

pub use self::metrics::{Metrics, MetricsSettings};
pub use statsd::{StatsdProtocol, StatsdSettings};
