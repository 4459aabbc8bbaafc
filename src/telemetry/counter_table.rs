//! Counters whose labels come from the policy.
//!
//! The metrics recorder never drops a series, so each reload with new rules would add to it for
//! good. These are kept and written here instead.

use std::fmt::Write;
use std::sync::Arc;

use foldhash::HashMap;
use metrics::{Key, Label};
use metrics_exporter_prometheus::formatting::sanitize_label_value;
use parking_lot::Mutex;

/// Sends a counter's increase to StatsD.
pub(crate) type Push = Arc<dyn Fn(Key, u64) + Send + Sync>;

/// The values of a row's labels. A row may lack the last ones.
pub(crate) type Labels = Vec<String>;

/// One series of each row. Columns with the same metric stand together.
pub(crate) struct Column {
    pub metric: &'static str,
    pub help: &'static str,
    /// What tells it from the other columns of its metric.
    pub label: Option<(&'static str, &'static str)>,
    /// It is written even before it has counted, so that its first increase is seen.
    pub starts_at_zero: bool,
}

pub(crate) struct CounterTable<const N: usize> {
    label_names: &'static [&'static str],
    columns: [Column; N],
    push: Option<Push>,
    rows: Mutex<HashMap<Labels, [u64; N]>>,
}

impl<const N: usize> CounterTable<N> {
    pub(crate) fn new(
        label_names: &'static [&'static str],
        columns: [Column; N],
        push: Option<Push>,
    ) -> Self {
        Self {
            label_names,
            columns,
            push,
            rows: Mutex::default(),
        }
    }

    pub(crate) fn add(&self, labels: Labels, counts: [u64; N]) {
        if let Some(push) = &self.push {
            for (column, count) in self
                .columns
                .iter()
                .zip(counts)
                .filter(|(_, count)| *count > 0)
            {
                let label = |(name, value): (_, &str)| Label::new(name, value.to_owned());
                let labels: Vec<_> = self.labels_of(&labels, column).map(label).collect();
                push(Key::from_parts(column.metric, labels), count);
            }
        }
        let mut rows = self.rows.lock();
        let totals = rows.entry(labels).or_insert([0; N]);
        for (total, count) in totals.iter_mut().zip(counts) {
            *total = total.wrapping_add(count);
        }
    }

    /// Drops every other row.
    pub(crate) fn keep_only(&self, wanted: impl Iterator<Item = Labels>) {
        let mut rows = self.rows.lock();
        let mut all = std::mem::take(&mut *rows);
        rows.extend(wanted.filter_map(|labels| all.remove_entry(&labels)));
    }

    pub(crate) fn map_rows<T>(&self, read: impl Fn(&Labels, &[u64; N]) -> T) -> Vec<T> {
        let rows = self.rows.lock();
        rows.iter()
            .map(|(labels, totals)| read(labels, totals))
            .collect()
    }

    /// Writes all rows in Prometheus's format.
    pub(crate) fn render(&self, page: &mut String) {
        let rows = self.rows.lock();
        let mut described = "";
        for (index, column) in self.columns.iter().enumerate() {
            let Column { metric, help, .. } = *column;
            for (labels, totals) in rows.iter() {
                if totals[index] == 0 && !column.starts_at_zero {
                    continue;
                }
                if std::mem::replace(&mut described, metric) != metric {
                    let _ = writeln!(page, "# HELP {metric} {help}\n# TYPE {metric} counter");
                }
                page.push_str(metric);
                let mut separator = '{';
                for (name, value) in self.labels_of(labels, column) {
                    let _ = write!(
                        page,
                        "{separator}{name}=\"{}\"",
                        sanitize_label_value(value)
                    );
                    separator = ',';
                }
                let _ = writeln!(page, "}} {}", totals[index]);
            }
        }
    }

    fn labels_of<'a>(
        &self,
        values: &'a Labels,
        column: &Column,
    ) -> impl Iterator<Item = (&'static str, &'a str)> {
        let names = self.label_names.iter().copied();
        names
            .zip(values.iter().map(String::as_str))
            .chain(column.label)
    }
}
