//! What a limit gets where the policy is silent.

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::spec::ChargeMode;
use crate::algorithm::{Algorithm, Calendar, Limit, MAX_LOG_COUNT, Period, Unit};
use crate::model::FailureMode;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Defaults {
    /// `None` chooses by the period.
    pub algorithm: Option<Algorithm>,
    pub charge: ChargeMode,
    pub calendar: bool,
    /// Months follow the calendar even where other periods do not.
    pub calendar_months: bool,
    pub on_store_failure: FailureMode,
}

impl Default for Defaults {
    fn default() -> Self {
        Self {
            algorithm: None,
            charge: ChargeMode::Allowed,
            calendar: true,
            calendar_months: false,
            on_store_failure: FailureMode::Local,
        }
    }
}

impl Defaults {
    /// A day or more without a burst is a quota, which people expect to start afresh at a known
    /// time.
    pub(super) fn algorithm_for(&self, period: Period, has_burst: bool) -> Algorithm {
        let quota = period.micros() >= Unit::Day.micros() && !has_burst;
        self.algorithm.unwrap_or(if quota {
            Algorithm::FixedWindow
        } else {
            Algorithm::Gcra
        })
    }

    pub(super) fn wants_calendar(&self, period: Period) -> bool {
        self.calendar || (self.calendar_months && period.in_units() == Some((1, Unit::Month)))
    }

    /// The limit that a request brings with it, given the algorithm of the rule that it overrides.
    pub(crate) fn override_limit(
        &self,
        count: u64,
        period: Period,
        inherited: Option<Algorithm>,
    ) -> Limit {
        let algorithm = match inherited.unwrap_or_else(|| self.algorithm_for(period, false)) {
            Algorithm::SlidingWindowLog if count > MAX_LOG_COUNT => Algorithm::SlidingWindowCounter,
            algorithm => algorithm,
        };
        let follows_calendar = algorithm == Algorithm::FixedWindow && self.wants_calendar(period);
        let calendar = Calendar::new(period, TimeZone::UTC).filter(|_| follows_calendar);
        Limit {
            calendar,
            ..Limit::new(algorithm, count, period)
        }
    }
}
