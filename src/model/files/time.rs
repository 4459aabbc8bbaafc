//! The times in a file. A spelling that could mean two things is refused, with the option that
//! settles it.

use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::temporal::DateTimeParser;
use jiff::fmt::{rfc2822, strtime};
use jiff::tz::TimeZone;

use crate::model::clock::{Micros, SECOND};
use crate::model::text::quoted;

/// The year 2100, a little before the store's expiry times run out.
pub(crate) const LATEST: Micros = 4_102_444_800 * SECOND;
/// The year 2001. From then to [`LATEST`], the size of a Unix time tells its unit.
pub(crate) const EARLIEST_UNIX: Micros = 1_000_000_000 * SECOND;
/// A first time below this counts seconds from the start. A spreadsheet's day numbers are above it.
const LATEST_START: Micros = 20_000 * SECOND;
/// Seconds to nanoseconds, each in nanoseconds.
const UNITS: [u64; 4] = [1_000_000_000, 1_000_000, 1_000, 1];

const DATES: [&str; 10] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d/%b/%Y",
    "%d-%b-%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d, %Y",
    "%B %d, %Y",
];
const CLOCKS: [&str; 4] = ["%H:%M:%S%.f", "%I:%M:%S%.f %p", "%H:%M", "%I:%M %p"];
const ZONES: [&str; 5] = ["", " %z", " %:z", " UTC", " GMT"];

#[derive(Clone, Debug)]
pub(crate) enum TimeFormat {
    /// A count of this many nanoseconds.
    Number(u64),
    Rfc3339,
    /// ISO 8601 with no offset.
    Local,
    Rfc2822,
    Pattern(String),
}

impl FromStr for TimeFormat {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match ["seconds", "milliseconds", "microseconds", "nanoseconds"]
            .iter()
            .position(|unit| *unit == text)
        {
            Some(unit) => Ok(Self::Number(UNITS[unit])),
            None if text.contains('%') => Ok(Self::Pattern(text.to_owned())),
            None => Err(
                "write seconds, milliseconds, microseconds, nanoseconds, or a pattern such as '%d/%m/%Y %H:%M:%S'",
            ),
        }
    }
}

impl TimeFormat {
    fn read(&self, text: &[u8], zone: &TimeZone) -> Option<Micros> {
        static ISO: DateTimeParser = DateTimeParser::new();
        let local = |time: DateTime| zone.to_timestamp(time).ok();
        let time: Timestamp = match self {
            Self::Number(unit) => return number(text, *unit).filter(|at| *at < LATEST),
            Self::Rfc3339 => ISO.parse_timestamp(text).ok()?,
            Self::Local => {
                let pieces = ISO
                    .parse_pieces(text)
                    .ok()
                    .filter(|pieces| pieces.offset().is_none())?;
                local(pieces.date().to_datetime(pieces.time()?))?
            }
            Self::Rfc2822 => rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?,
            Self::Pattern(pattern) => {
                let time = strtime::parse(pattern, text).ok()?;
                let zone = if pattern.ends_with("UTC") || pattern.ends_with("GMT") {
                    &TimeZone::UTC
                } else {
                    zone
                };
                time.to_timestamp()
                    .ok()
                    .or_else(|| zone.to_timestamp(time.to_datetime().ok()?).ok())?
            }
        };
        time.as_microsecond()
            .try_into()
            .ok()
            .filter(|at| *at < LATEST)
    }
}

/// A length of time, as a number of seconds.
pub(crate) fn seconds(text: &[u8]) -> Option<Micros> {
    number(text, UNITS[0])
}

/// Digits, with a fraction after a point or a comma.
fn number(text: &[u8], unit_nanos: u64) -> Option<Micros> {
    let (whole, fraction) = match memchr::memchr2(b'.', b',', text) {
        Some(point) => (&text[..point], &text[point + 1..]),
        None => (text, &[][..]),
    };
    let digit = |byte: &u8| byte.is_ascii_digit().then(|| u64::from(byte - b'0'));
    let whole = whole.iter().try_fold(0_u64, |sum, byte| {
        sum.checked_mul(10)?.checked_add(digit(byte)?)
    })?;
    let fraction = fraction
        .iter()
        .rev()
        .try_fold(0, |sum, byte| Some((sum + digit(byte)? * unit_nanos) / 10))?;
    Some(whole.checked_mul(unit_nanos)?.checked_add(fraction)? / 1_000)
}

pub(crate) struct Times {
    /// The one that was asked for, or else every one that has only one meaning. The last to fit
    /// comes first.
    formats: Vec<TimeFormat>,
    is_given: bool,
    /// Whether plain numbers count from the start of the log. The first time decides.
    is_elapsed: Option<bool>,
    zone: TimeZone,
}

impl Times {
    pub(crate) fn new(format: Option<TimeFormat>, zone: TimeZone) -> Self {
        let is_given = format.is_some();
        Self {
            formats: format.map_or_else(unambiguous_formats, |format| vec![format]),
            is_given,
            is_elapsed: None,
            zone,
        }
    }

    /// Reads a moment in any spelling that has one meaning, where a date alone is its midnight.
    pub(crate) fn read_moment(&mut self, text: &str) -> Option<Micros> {
        self.is_elapsed = Some(false);
        let is_date = !text.contains(':') && number(text.as_bytes(), 1).is_none();
        let clock = if is_date { " 00:00" } else { "" };
        self.read(format!("{text}{clock}").as_bytes()).ok()
    }

    pub(crate) fn read(&mut self, text: &[u8]) -> Result<Micros, String> {
        if text.is_empty() {
            return Err("it has no time".to_owned());
        }
        let elapsed = || seconds(text);
        if !self.is_given
            && self
                .is_elapsed
                .unwrap_or_else(|| elapsed().is_some_and(|at| at < LATEST_START))
        {
            self.is_elapsed = Some(true);
            let at = elapsed().filter(|at| *at < EARLIEST_UNIX);
            return at.ok_or_else(|| {
                format!(
                    "the time {} is not seconds from the start, as the first was",
                    quoted(text)
                )
            });
        }
        let found = self.formats.iter().enumerate().find_map(|(index, format)| {
            let unit_is_clear = |at: &Micros| {
                self.is_given || !matches!(format, TimeFormat::Number(_)) || *at >= EARLIEST_UNIX
            };
            Some((index, format.read(text, &self.zone).filter(unit_is_clear)?))
        });
        let (index, at) =
            found.ok_or_else(|| format!("the time {} {}", quoted(text), self.advice(text)))?;
        self.formats[..=index].rotate_right(1);
        self.is_elapsed = Some(false);
        Ok(at)
    }

    fn advice(&self, text: &[u8]) -> &'static str {
        let starts_with_day = text
            .iter()
            .position(|byte| b"/-".contains(byte))
            .is_some_and(|length| length <= 2);
        if self.is_given {
            "does not fit --time-format, or is not between 1970 and 2100"
        } else if number(text, 1).is_some() {
            "is not a Unix time between 2001 and 2100; give its unit, as in --time-format milliseconds"
        } else if str::from_utf8(text)
            .is_ok_and(|text| text.contains(['e', 'E']) && text.parse::<f64>().is_ok())
        {
            "is in scientific notation, which drops digits; export it in plain digits"
        } else if starts_with_day {
            "may have the day or the month first; say which, as in --time-format '%d/%m/%Y %H:%M:%S'"
        } else {
            "is not a date and time between 1970 and 2100, such as 2027-01-31T12:00:00Z; --time-format takes other forms"
        }
    }
}

fn unambiguous_formats() -> Vec<TimeFormat> {
    let mut formats = vec![TimeFormat::Rfc3339, TimeFormat::Local, TimeFormat::Rfc2822];
    formats.extend(UNITS.map(TimeFormat::Number));
    let joined = DATES.iter().map(|date| format!("{date} "));
    // As NGINX and Apache write it, and as Kibana does.
    for date in joined.chain(["%d/%b/%Y:", "%b %d, %Y @ "].map(str::to_owned)) {
        for clock in CLOCKS {
            formats.extend(ZONES.map(|zone| TimeFormat::Pattern(format!("{date}{clock}{zone}"))));
        }
    }
    formats
}
