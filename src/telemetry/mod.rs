//! What the process tells of itself: logs, metrics, traces and events.

mod counter_table;
mod events;
mod logs;
mod metrics;
mod otlp;
mod process;
mod settings;
mod traces;

pub(crate) use counter_table::{Column, CounterTable, Labels, Push};
pub(crate) use events::{Event, EventKind, EventSettings, Events, note_lost};
pub(crate) use logs::{LogFormat, LogSettings};
pub(crate) use otlp::OtlpProtocol;
pub(crate) use settings::{MetricsSettings, StatsdProtocol, StatsdSettings};
pub(crate) use traces::{Span, TraceSettings, Traces};

pub(crate) use self::metrics::{Exporters, Metrics, SECONDS};
