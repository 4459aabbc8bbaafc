//! Metrics as upstream's users expect them: under its names, and over StatsD.

mod aliases;
mod export;
mod renaming;
mod rules;
mod statsd;

pub(crate) use export::add_metrics;
