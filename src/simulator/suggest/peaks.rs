//! The most that each caller has used within a second, a minute and so on.

use indexmap::IndexMap;

use super::trace::{Step, Trace};
use crate::algorithm::{Period, Terms};
use crate::limiter::Request;
use crate::model::clock::Micros;
use crate::policy::Policy;
use crate::simulator::log::{Consumer, Mapping, Record};
use crate::store::DescriptorId;

/// The last is the period of the limits.
pub(super) const SPANS: usize = 5;
const USUAL_SPANS: [&str; SPANS - 1] = ["1s", "10s", "1m", "1h"];

pub(super) struct Peaks<'a> {
    /// It tells callers apart as the suggested policy will.
    policy: &'a Policy,
    mapping: &'a Mapping,
    request: Request,
    pub spans: [Period; SPANS],
    callers: IndexMap<DescriptorId, [Window; SPANS], foldhash::fast::RandomState>,
    pub trace: Trace,
    /// The requests that name no caller.
    pub unmatched: u64,
}

/// One caller's latest window of one span, by the clock.
#[derive(Clone, Copy, Default)]
struct Window {
    ends: Micros,
    used: u64,
    most_used: u64,
}

impl<'a> Peaks<'a> {
    pub(super) fn new(policy: &'a Policy, mapping: &'a Mapping, period: Period) -> Self {
        Self {
            policy,
            mapping,
            request: mapping.blank_request(),
            spans: std::array::from_fn(|index| {
                USUAL_SPANS
                    .get(index)
                    .and_then(|span| span.parse().ok())
                    .unwrap_or(period)
            }),
            callers: IndexMap::default(),
            trace: Trace::new(),
            unmatched: 0,
        }
    }

    pub(super) fn callers(&self) -> usize {
        self.callers.len()
    }

    /// Each caller's peak in one of the spans.
    pub(super) fn within(&self, span: usize) -> Distribution {
        self.callers
            .values()
            .map(|windows| windows[span].most_used)
            .collect()
    }
}

impl Consumer for Peaks<'_> {
    fn take(&mut self, record: Record) {
        self.mapping.fill(&mut self.request, &record);
        let descriptor = &self.request.descriptors[0];
        let path = self
            .policy
            .walk(&self.policy.domains()[0], &descriptor.entries);
        if path.end().is_none() {
            self.unmatched += 1;
            return;
        }
        let cost = descriptor.cost.unwrap_or(1).min(Terms::MAX_COST);
        let entry = self.callers.entry(path.identity());
        self.trace.push(Step {
            at: record.at,
            caller: entry.index(),
            cost,
        });
        for (window, span) in entry
            .or_default()
            .iter_mut()
            .zip(self.spans.map(Period::micros))
        {
            if record.at >= window.ends {
                window.ends = record.at - record.at % span + span;
                window.used = 0;
            }
            window.used = window.used.saturating_add(cost);
            window.most_used = window.most_used.max(window.used);
        }
    }
}

/// One number for each caller, in order. There is at least one.
pub(super) struct Distribution(Vec<u64>);

impl FromIterator<u64> for Distribution {
    fn from_iter<I: IntoIterator<Item = u64>>(numbers: I) -> Self {
        let mut numbers = Vec::from_iter(numbers);
        numbers.sort_unstable();
        Self(numbers)
    }
}

impl Distribution {
    /// The least number that so many thousandths of the callers do not exceed.
    pub(super) fn at(&self, thousandths: usize) -> u64 {
        self.0[(self.0.len() * thousandths).div_ceil(1_000) - 1]
    }

    /// How many callers have at least this number.
    pub(super) fn reaching(&self, number: u64) -> usize {
        self.0.len() - self.0.partition_point(|known| *known < number)
    }
}
