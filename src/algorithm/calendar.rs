//! Windows that follow the calendar.

use std::cell::RefCell;
use std::hash::{Hash, Hasher};

use foldhash::HashMap;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

use super::period::{Period, Unit};
use crate::model::clock::Micros;

/// Days, weeks from Monday, months or years in a time zone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Calendar {
    unit: Unit,
    zone: TimeZone,
    /// The day on which a month starts. A month that is too short starts on its last.
    first_day: u8,
}

/// A time zone cannot be hashed, and calendars in use together seldom differ only in that.
impl Hash for Calendar {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.unit.micros(), self.first_day).hash(hasher);
    }
}

impl Calendar {
    /// `None` unless the period is exactly one day, week, month or year.
    pub fn new(period: Period, zone: TimeZone) -> Option<Self> {
        let (multiplier, unit) = period.in_units()?;
        (multiplier == 1 && unit.micros() >= Unit::Day.micros()).then_some(Self {
            unit,
            zone,
            first_day: 1,
        })
    }

    /// Makes months start on this day, from 1 to 31. Any other unit stays as it is.
    pub fn with_first_day(self, day: u8) -> Self {
        let first_day = if self.unit == Unit::Month {
            day.clamp(1, 31)
        } else {
            1
        };
        Self { first_day, ..self }
    }

    pub(crate) fn first_day(&self) -> u8 {
        self.first_day
    }

    pub(crate) fn is_monthly(&self) -> bool {
        self.unit == Unit::Month
    }

    pub(crate) fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    /// The start of the window that holds `now`, its end, and the next one's end.
    ///
    /// Working them out costs a tenth of a decision, so each thread remembers the latest of each calendar.
    pub(crate) fn boundaries(&self, now: Micros) -> [Micros; 3] {
        thread_local! {
            static KNOWN: RefCell<HashMap<Calendar, [Micros; 3]>> = RefCell::default();
        }
        KNOWN.with_borrow_mut(|known| match known.get(self) {
            Some(boundaries @ [start, end, _]) if (*start..*end).contains(&now) => *boundaries,
            _ => {
                let boundaries = [0, 1, 2].map(|ahead| self.boundary(now, ahead));
                known.insert(self.clone(), boundaries);
                boundaries
            }
        })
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
        let after = |date: Date, step: Span| date.checked_add(step).ok();
        let start = match self.unit {
            Unit::Year => after(today.first_of_year(), Span::new().years(ahead))?,
            Unit::Month => {
                let began_last_month = today < self.start_in_month_of(today)?;
                let months = Span::new().months(ahead - i64::from(began_last_month));
                self.start_in_month_of(after(today.first_of_month(), months)?)?
            }
            Unit::Week => {
                let since_monday = i64::from(today.weekday().to_monday_zero_offset());
                after(today, Span::new().days(7 * ahead - since_monday))?
            }
            _ => after(today, Span::new().days(ahead))?,
        };
        let midnight = self.zone.to_timestamp(start.into()).ok()?;
        midnight.as_microsecond().try_into().ok()
    }

    fn start_in_month_of(&self, date: Date) -> Option<Date> {
        let day = self.first_day.cast_signed().min(date.days_in_month());
        Date::new(date.year(), date.month(), day).ok()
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
    fn a_billing_day_past_a_months_end_is_its_last() {
        let zone = TimeZone::get("America/New_York").unwrap();
        let calendar = Calendar::new(Unit::Month.into(), zone)
            .unwrap()
            .with_first_day(31);
        let starts = [
            "2027-12-31T05:00Z",
            "2028-01-31T05:00Z",
            "2028-02-29T05:00Z",
            "2028-03-31T04:00Z",
            "2028-04-30T04:00Z",
        ]
        .map(at);
        for window in starts.windows(3) {
            for now in [window[0], window[1] - 1] {
                assert_eq!([0, 1, 2].map(|ahead| calendar.boundary(now, ahead)), window);
            }
        }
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
