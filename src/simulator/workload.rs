//! Made-up traffic from one caller. Time 0 is the start of a window.

use std::fmt;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::Allowance;
use super::words::{duration, rate};
use crate::algorithm::Unit;
use crate::model::clock::{Micros, SECOND};
use crate::model::text::count;

const MOST_RETRIES: u8 = 10;
const LONGEST: Micros = 100 * Unit::Year.micros();

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Preset {
    /// 80 requests, one each 0.2 s
    #[default]
    FlashBurst,
    /// Evenly spaced at 80% of the limit, for five periods
    Steady,
    /// Three times the limit in a tenth of a period, across the end of a window
    Boundary,
    /// Evenly spaced at three times the limit, for five periods
    Overload,
    /// Random arrivals that average the limit, for ten periods
    Poisson,
    /// Random arrivals at twice the limit for three periods, from clients that obey Retry-After
    Retry,
}

/// A preset, and whatever is changed about it.
#[derive(Clone, Copy, Debug, Default, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Traffic {
    /// The shape of the traffic
    #[arg(long, default_value = "flash_burst")]
    pub preset: Preset,
    /// How many requests, not counting retries [default: by the preset]
    #[arg(long, value_name = "COUNT")]
    pub requests: Option<u64>,
    /// Requests in each second [default: by the preset]
    #[arg(long, value_name = "PER_SECOND")]
    pub rate: Option<f64>,
    /// How often a refused client tries again [default: 3 for `retry`, else 0]
    #[arg(long, value_name = "COUNT")]
    pub retries: Option<u8>,
    /// The same seed gives the same random arrivals and retries
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Workload {
    pub preset: Preset,
    pub requests: u64,
    pub rate: f64,
    pub retries: u8,
    pub seed: u64,
    /// Of each client's first try. In order, and never empty.
    #[serde(skip)]
    pub(super) arrivals: Vec<Micros>,
}

impl Traffic {
    /// The requests, the rate and the retries, of which the preset gives those that are not set.
    fn filled_in(&self, allowance: &Allowance) -> (u64, f64, u8) {
        let (limit, refill) = (allowance.limit, allowance.per_second());
        let (requests, rate, retries) = match self.preset {
            Preset::FlashBurst => (80, 5.0, 0),
            Preset::Steady => (4 * limit, 0.8 * refill, 0),
            Preset::Boundary => (3 * limit, 30.0 * refill, 0),
            Preset::Overload => (15 * limit, 3.0 * refill, 0),
            Preset::Poisson => (10 * limit, refill, 0),
            Preset::Retry => (6 * limit, 2.0 * refill, 3),
        };
        (
            self.requests.unwrap_or(requests),
            self.rate.unwrap_or(rate),
            self.retries.unwrap_or(retries),
        )
    }

    /// The least power of ten by which to divide the limit and the traffic, so that the preset sends
    /// at most so many requests. A number of requests that was chosen is never changed.
    pub(super) fn scale(&self, allowance: &Allowance, most: u64) -> u64 {
        let fits = |scale: &u64| {
            let (requests, _, retries) = self.filled_in(&allowance.divided_by(*scale));
            requests.saturating_mul(1 + u64::from(retries)) <= most
        };
        (0..16)
            .map(|power| 10_u64.pow(power))
            .find(fits)
            .unwrap_or(1)
    }
}

impl Workload {
    /// `most` bounds the requests together with every retry that they might make.
    pub(super) fn new(traffic: &Traffic, allowance: &Allowance, most: u64) -> Result<Self> {
        let Traffic { preset, seed, .. } = *traffic;
        let (requests, rate, retries) = traffic.filled_in(allowance);
        ensure!(requests > 0, "a workload needs at least 1 request");
        ensure!(
            rate > 0.0 && rate.is_finite(),
            "the rate must be a number above 0"
        );
        ensure!(
            retries <= MOST_RETRIES,
            "a client may retry at most {MOST_RETRIES} times"
        );
        let tries = requests.saturating_mul(1 + u64::from(retries));
        ensure!(
            tries <= most,
            "this workload may send {tries} requests, and at most {most} are simulated; lower the number of requests sent, or leave it to the preset"
        );
        let gap = SECOND as f64 / rate;
        ensure!(
            requests as f64 * gap <= LONGEST as f64,
            "this workload lasts over 100 years; set a higher rate"
        );

        let (half, period) = (
            whole(requests as f64 * gap / 2.0),
            allowance.period.micros(),
        );
        let start = if preset == Preset::Boundary {
            half.next_multiple_of(period) - half
        } else {
            0
        };
        let (mut random, mut gaps) = (fastrand::Rng::with_seed(seed), 0.0);
        let arrivals = (0..requests).map(|_| {
            let at = start + whole(gaps * gap);
            gaps += if preset.is_random() {
                -(1.0 - random.f64()).ln()
            } else {
                1.0
            };
            at
        });
        Ok(Self {
            preset,
            requests,
            rate,
            retries,
            seed,
            arrivals: arrivals.collect(),
        })
    }

    /// What a client adds to `Retry-After`, under every algorithm alike.
    pub(super) fn jitter(&self, client: usize, attempt: u8) -> Micros {
        fastrand::Rng::with_seed(self.seed ^ ((client as u64) << 8 | u64::from(attempt)))
            .u64(..SECOND)
    }
}

impl Preset {
    fn is_random(self) -> bool {
        matches!(self, Self::Poisson | Self::Retry)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let length = self.arrivals[self.arrivals.len() - 1] - self.arrivals[0];
        write!(
            formatter,
            "{} over {}, ",
            count(self.requests, "request"),
            duration(length)
        )?;
        if self.preset.is_random() {
            write!(
                formatter,
                "at random and {} on average (seed {})",
                rate(self.rate),
                self.seed
            )?;
        } else {
            write!(
                formatter,
                "one each {}",
                duration(whole(SECOND as f64 / self.rate))
            )?;
        }
        if self.preset == Preset::Boundary {
            write!(formatter, ", across the end of a window")?;
        }
        if self.retries > 0 {
            write!(
                formatter,
                "; a refused client tries again up to {}",
                count(self.retries, "time")
            )?;
        }
        Ok(())
    }
}

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "it is positive, and within `LONGEST`"
)]
fn whole(micros: f64) -> Micros {
    micros.round() as Micros
}
