//! Lengths of time that limits are counted over, and the calendar that long fixed windows follow.

use std::fmt;
use std::str::FromStr;

use jiff::Span;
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

#[cfg(test)]
mod tests {
    use super::*;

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
}
