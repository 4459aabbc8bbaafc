//! Lengths of time that limits are counted over, and the calendar that long fixed windows follow.

use std::fmt;
use std::str::FromStr;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::clock::{Micros, SECOND};

const DAY: Micros = 86_400 * SECOND;
const SHORTEST: Micros = 1_000;
const LONGEST: Micros = 3_650 * DAY;

/// A unit of time. Away from the calendar, a month is 30 days and a year 365.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Year,
}

impl Unit {
    pub const ALL: [Self; 7] = [
        Self::Second,
        Self::Minute,
        Self::Hour,
        Self::Day,
        Self::Week,
        Self::Month,
        Self::Year,
    ];

    pub const fn micros(self) -> Micros {
        match self {
            Self::Second => SECOND,
            Self::Minute => 60 * SECOND,
            Self::Hour => 3_600 * SECOND,
            Self::Day => DAY,
            Self::Week => 7 * DAY,
            Self::Month => 30 * DAY,
            Self::Year => 365 * DAY,
        }
    }

    pub fn name(self) -> &'static str {
        ["second", "minute", "hour", "day", "week", "month", "year"][self as usize]
    }

    fn symbol(self) -> &'static str {
        ["s", "m", "h", "d", "w", "mo", "y"][self as usize]
    }
}

/// A length of time from a millisecond to ten years.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    micros: Micros,
    /// The largest unit that it is a whole number of. Thirty days are a month only if they were
    /// written as one.
    unit: Option<Unit>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PeriodError {
    #[error("write a number and a unit, such as 500ms, 10s, 15m, 1h30m, 1d, 1w, 1mo or 1y")]
    Unreadable,
    #[error("M could be either; write m for minutes or mo for months")]
    Ambiguous,
    #[error("a period must be between 1ms and 10y")]
    OutOfRange,
}

impl Period {
    pub fn from_micros(micros: Micros) -> Result<Self, PeriodError> {
        let unit = Unit::ALL[..=Unit::Week as usize]
            .iter()
            .rfind(|unit| micros.is_multiple_of(unit.micros()))
            .copied();
        (SHORTEST..=LONGEST)
            .contains(&micros)
            .then_some(Self { micros, unit })
            .ok_or(PeriodError::OutOfRange)
    }

    pub fn of(multiplier: u64, unit: Unit) -> Result<Self, PeriodError> {
        let period = Self::from_micros(unit.micros().saturating_mul(multiplier))?;
        Ok(if matches!(unit, Unit::Month | Unit::Year) {
            Self {
                unit: Some(unit),
                ..period
            }
        } else {
            period
        })
    }

    pub fn micros(self) -> Micros {
        self.micros
    }

    /// As a multiplier and a unit, unless it has a fraction of a second.
    pub(crate) fn in_units(self) -> Option<(u64, Unit)> {
        self.unit.map(|unit| (self.micros / unit.micros(), unit))
    }
}

impl From<Unit> for Period {
    fn from(unit: Unit) -> Self {
        Self {
            micros: unit.micros(),
            unit: Some(unit),
        }
    }
}

impl FromStr for Period {
    type Err = PeriodError;

    fn from_str(text: &str) -> Result<Self, PeriodError> {
        if text
            .split(|character: char| !character.is_alphabetic())
            .any(|unit| unit == "M")
        {
            return Err(PeriodError::Ambiguous);
        }
        let span: Span = text
            .trim()
            .to_ascii_lowercase()
            .parse()
            .map_err(|_| PeriodError::Unreadable)?;
        if span.is_negative() {
            return Err(PeriodError::OutOfRange);
        }
        let (years, months) = (
            span.get_years().unsigned_abs().into(),
            span.get_months().unsigned_abs().into(),
        );
        let rest = span
            .years(0)
            .months(0)
            .to_duration(jiff::SpanRelativeTo::days_are_24_hours());
        let rest =
            crate::model::clock::micros(rest.map_err(|_| PeriodError::OutOfRange)?.unsigned_abs());
        match (years, months, rest) {
            (1.., 0, 0) => Self::of(years, Unit::Year),
            (0, 1.., 0) => Self::of(months, Unit::Month),
            _ => Self::from_micros(
                rest.saturating_add(years * Unit::Year.micros() + months * Unit::Month.micros()),
            ),
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.in_units() {
            Some((multiplier, unit)) => write!(formatter, "{multiplier}{}", unit.symbol()),
            None if self.micros.is_multiple_of(1_000) => {
                write!(formatter, "{}ms", self.micros / 1_000)
            }
            None => write!(formatter, "{}us", self.micros),
        }
    }
}

/// Days, weeks from Monday, months or years in a time zone.
#[derive(Clone, Debug, PartialEq)]
pub struct Calendar {
    unit: Unit,
    zone: TimeZone,
}

impl Calendar {
    /// `None` unless the period is exactly one day, week, month or year.
    pub fn new(period: Period, zone: TimeZone) -> Option<Self> {
        let (multiplier, unit) = period.in_units()?;
        (multiplier == 1 && unit.micros() >= DAY).then_some(Self { unit, zone })
    }

    pub(crate) fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    /// The start of the window that holds `now` for 0, its end for 1, the next one's end for 2.
    pub(crate) fn boundary(&self, now: Micros, windows_ahead: u8) -> Micros {
        // Only a clock near the year 9999 leaves the calendar.
        self.checked_boundary(now, windows_ahead.into())
            .unwrap_or(now + u64::from(windows_ahead) * self.unit.micros())
    }

    fn checked_boundary(&self, now: Micros, ahead: i64) -> Option<Micros> {
        let today: Date = self
            .zone
            .to_datetime(Timestamp::from_microsecond(now.try_into().ok()?).ok()?)
            .date();
        let (from, step) = match self.unit {
            Unit::Year => (today.first_of_year(), Span::new().years(ahead)),
            Unit::Month => (today.first_of_month(), Span::new().months(ahead)),
            Unit::Week => (
                today,
                Span::new().days(7 * ahead - i64::from(today.weekday().to_monday_zero_offset())),
            ),
            _ => (today, Span::new().days(ahead)),
        };
        let midnight = self
            .zone
            .to_timestamp(from.checked_add(step).ok()?.into())
            .ok()?;
        midnight.as_microsecond().try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Micros {
        text.parse::<Timestamp>()
            .unwrap()
            .as_microsecond()
            .try_into()
            .unwrap()
    }

    #[test]
    fn reads_and_writes_periods() {
        let spellings = [
            ("500ms", "500ms"),
            ("1.5s", "1500ms"),
            ("60S", "1m"),
            ("1h30m", "90m"),
            ("24 hours", "1d"),
            ("7d", "1w"),
        ];
        for (written, shown) in
            spellings
                .into_iter()
                .chain([("30d", "30d"), ("1mo", "1mo"), ("2 years", "2y")])
        {
            assert_eq!(written.parse::<Period>().unwrap().to_string(), shown);
        }
        for outside in ["0s", "999us", "11y", "-5s", "19000y"] {
            assert_eq!(
                outside.parse::<Period>(),
                Err(PeriodError::OutOfRange),
                "{outside}"
            );
        }
        assert_eq!("60".parse::<Period>(), Err(PeriodError::Unreadable));
        assert_eq!("1M".parse::<Period>(), Err(PeriodError::Ambiguous));
    }

    #[test]
    fn follows_the_local_calendar() {
        let cases = [
            // Clocks go forward that night, so the day has 23 hours.
            (
                Unit::Day,
                "Europe/Paris",
                "2027-03-28T12:00Z",
                "2027-03-27T23:00Z",
                "2027-03-28T22:00Z",
            ),
            // Clocks skip midnight, so the next day starts at 01:00.
            (
                Unit::Day,
                "America/Santiago",
                "2026-09-05T12:00Z",
                "2026-09-05T04:00Z",
                "2026-09-06T04:00Z",
            ),
            (
                Unit::Week,
                "UTC",
                "2027-01-03T23:59Z",
                "2026-12-28T00:00Z",
                "2027-01-04T00:00Z",
            ),
            (
                Unit::Month,
                "Asia/Tokyo",
                "2028-01-31T15:00Z",
                "2028-01-31T15:00Z",
                "2028-02-29T15:00Z",
            ),
            (
                Unit::Year,
                "America/New_York",
                "2027-01-01T04:00Z",
                "2026-01-01T05:00Z",
                "2027-01-01T05:00Z",
            ),
        ];
        for (unit, zone, now, start, end) in cases {
            let calendar = Calendar::new(unit.into(), TimeZone::get(zone).unwrap()).unwrap();
            assert_eq!(
                [0, 1].map(|ahead| calendar.boundary(at(now), ahead)),
                [at(start), at(end)],
                "{zone}"
            );
        }
        assert_eq!(Calendar::new("30d".parse().unwrap(), TimeZone::UTC), None);
    }
}
