//! A recorder that passes metrics on under other names.

use std::sync::Arc;

use metrics::{
    Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder, SharedString, Unit,
};

pub(super) type SharedRecorder = Arc<dyn Recorder + Send + Sync>;

/// Passes on the series that `rename` has a name for, with histogram samples multiplied by `scale`.
pub(super) struct Renaming<F> {
    pub inner: SharedRecorder,
    pub rename: F,
    pub scale: f64,
}

impl<F: Fn(&Key) -> Option<Key>> Recorder for Renaming<F> {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, metadata: &Metadata<'_>) -> Counter {
        (self.rename)(key).map_or_else(Counter::noop, |key| {
            self.inner.register_counter(&key, metadata)
        })
    }

    fn register_gauge(&self, key: &Key, metadata: &Metadata<'_>) -> Gauge {
        (self.rename)(key).map_or_else(Gauge::noop, |key| self.inner.register_gauge(&key, metadata))
    }

    fn register_histogram(&self, key: &Key, metadata: &Metadata<'_>) -> Histogram {
        let scaled = |key| {
            Histogram::from_arc(Arc::new(Scaled(
                self.inner.register_histogram(&key, metadata),
                self.scale,
            )))
        };
        (self.rename)(key).map_or_else(Histogram::noop, scaled)
    }
}

struct Scaled(Histogram, f64);

impl HistogramFn for Scaled {
    fn record(&self, value: f64) {
        self.0.record(value * self.1);
    }
}
