//! A limit as protobuf, for what must be understood without the policy that it came from.

use jiff::tz::TimeZone;

use super::calendar::Calendar;
use super::limit::{Algorithm, Limit};
use super::period::{Period, Unit};

/// Replicas of different versions read this, so a tag never changes its meaning.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct PackedLimit {
    #[prost(uint32, tag = 1)]
    algorithm: u32,
    #[prost(uint64, tag = 2)]
    count: u64,
    #[prost(uint64, tag = 3)]
    capacity: u64,
    #[prost(uint64, tag = 4)]
    period: u64,
    /// It is empty unless the limit follows a calendar.
    #[prost(string, tag = 5)]
    time_zone: String,
    #[prost(uint32, tag = 6)]
    first_day: u32,
}

impl From<&Limit> for PackedLimit {
    fn from(limit: &Limit) -> Self {
        let calendar = limit.calendar.as_ref();
        Self {
            algorithm: limit.algorithm as u32,
            count: limit.count,
            capacity: limit.capacity,
            period: limit.period.micros(),
            time_zone: calendar.map_or("", Calendar::zone_name).to_owned(),
            first_day: calendar.map_or(0, Calendar::first_day).into(),
        }
    }
}

impl PackedLimit {
    pub(crate) fn is_fixed_window(&self) -> bool {
        self.algorithm == Algorithm::FixedWindow as u32
    }

    /// `None` unless a policy could have had this limit.
    pub(crate) fn unpack(&self) -> Option<Limit> {
        let mut algorithms = Algorithm::ALL.into_iter().chain([Algorithm::Concurrent]);
        let algorithm = algorithms.find(|algorithm| *algorithm as u32 == self.algorithm)?;
        let period = Period::from_micros(self.period).ok()?;
        let mut limit = Limit::new(algorithm, self.count, period).with_burst(self.capacity);
        if !self.time_zone.is_empty() {
            limit.period = Unit::ALL
                .into_iter()
                .find(|unit| unit.micros() == self.period)?
                .into();
            let calendar = Calendar::new(limit.period, TimeZone::get(&self.time_zone).ok()?)?;
            limit.calendar = Some(calendar.with_first_day(self.first_day.try_into().ok()?));
        }
        (self.count.max(self.capacity) <= limit.most()).then_some(limit)
    }
}
