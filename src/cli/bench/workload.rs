//! Which caller each call comes from, and what it sends. The same seed gives the same calls.

use std::net::Ipv4Addr;

use bytes::Bytes;
use fastrand::Rng;

use crate::limiter::{Descriptor, Request};
use crate::model::Entry;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Distribution {
    /// Every caller alike
    Uniform,
    /// The k-th caller 1/k as often as the first
    Zipf,
    /// One caller only
    Single,
    /// Each caller in turn
    Sequential,
}

#[derive(clap::Args)]
pub(super) struct Workload {
    #[arg(long, default_value = "bench", value_parser = |text: &str| Ok::<_, String>(Bytes::from(text.to_owned())))]
    domain: Bytes,
    /// A descriptor of every call; may be repeated. In a value, {} is the caller's number and {ip}
    /// an address for it
    #[arg(long, value_name = "KEY=VALUE,...", default_value = "user=caller-{}", value_parser = crate::cli::descriptor::descriptor)]
    descriptor: Vec<Descriptor>,
    /// How many distinct callers there are
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1..))]
    callers: u32,
    #[arg(long, default_value = "uniform")]
    distribution: Distribution,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

impl Workload {
    pub(super) fn request(&self, number: u64) -> Request {
        let caller = self.caller(number);
        let fill = |Entry { key, value }: &Entry| {
            let template = String::from_utf8_lossy(value);
            let value = if template.contains("{ip}") {
                // Spread over the address space, and still one address for each caller.
                template.replace(
                    "{ip}",
                    &Ipv4Addr::from_bits(caller.wrapping_mul(2_654_435_761)).to_string(),
                )
            } else {
                template.replace("{}", &caller.to_string())
            };
            Entry {
                key: key.clone(),
                value: value.into(),
            }
        };
        let descriptor = |template: &Descriptor| Descriptor {
            entries: template.entries.iter().map(fill).collect(),
            ..Descriptor::default()
        };
        Request {
            domain: self.domain.clone(),
            descriptors: self.descriptor.iter().map(descriptor).collect(),
            cost: 0,
        }
    }

    fn caller(&self, number: u64) -> u32 {
        let mut rng =
            Rng::with_seed(Rng::with_seed(self.seed).u64(..) ^ Rng::with_seed(number).u64(..));
        match self.distribution {
            Distribution::Uniform => rng.u32(..self.callers),
            Distribution::Zipf => zipf(&mut rng, self.callers),
            Distribution::Single => 0,
            Distribution::Sequential => {
                u32::try_from(number % u64::from(self.callers)).unwrap_or_default()
            }
        }
    }
}

/// Draws rank k with weight ln(1 + 1/k), and rejects just enough of the draws to make that 1/k.
#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "a rank is a whole number up to `callers`"
)]
fn zipf(rng: &mut Rng, callers: u32) -> u32 {
    loop {
        let rank = (f64::from(callers) + 1.0)
            .powf(rng.f64())
            .floor()
            .min(callers.into());
        if rng.f64() * rank * rank.recip().ln_1p() < std::f64::consts::LN_2 {
            return rank as u32 - 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zipf_weights_are_one_over_the_rank() {
        let (mut rng, mut counts) = (Rng::with_seed(1), [0u32; 4]);
        (0..250_000).for_each(|_| counts[zipf(&mut rng, 4) as usize] += 1);
        let close = counts
            .iter()
            .zip([120_000, 60_000, 40_000, 30_000])
            .all(|(count, expected)| count.abs_diff(expected) < 800);
        assert!(close, "{counts:?}");
    }
}
