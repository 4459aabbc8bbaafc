//! A few limits that fit most callers, and whom each would have refused.

use std::io::Result;

use serde::Serialize;

use super::draft::Draft;
use super::peaks::{Distribution, Peaks, SPANS};
use super::trace::Step;
use crate::algorithm::{Algorithm, Counter, MAX_COUNT, Terms};

/// Each candidate is made to fit so many thousandths of the callers.
const FITS: [usize; 4] = [900, 990, 999, 1_000];

#[derive(Debug, Serialize)]
pub(crate) struct Candidate {
    pub count: u64,
    pub burst: u64,
    pub refused_callers: u64,
    pub refused: u64,
    pub policy: String,
}

/// The tightest comes first.
pub(super) fn candidates(peaks: &mut Peaks, draft: &Draft) -> Result<Vec<Candidate>> {
    let in_a_period = peaks.within(SPANS - 1);
    let counts = FITS.map(|fit| round_up(in_a_period.at(fit)));
    let bursts = needed_bursts(
        peaks,
        counts.map(|count| Terms::spend(draft.limit(count, MAX_COUNT), 1)),
    )?;
    let limits: [_; FITS.len()] = std::array::from_fn(|index| {
        draft.limit(counts[index], round_up(bursts[index].at(FITS[index])))
    });
    let refusals = refusals(peaks, limits.clone().map(|limit| Terms::spend(limit, 1)))?;

    let mut candidates = Vec::new();
    for (limit, (refused_callers, refused)) in limits.iter().zip(refusals) {
        candidates.push(Candidate {
            count: limit.count,
            burst: limit.capacity,
            refused_callers,
            refused,
            policy: draft.text(limit.count, limit.capacity),
        });
    }
    candidates.dedup_by_key(|candidate| (candidate.count, candidate.burst));
    Ok(candidates)
}

/// For each rate, how full each caller gets a bucket that never refuses.
fn needed_bursts<const N: usize>(
    peaks: &mut Peaks,
    terms: [Terms; N],
) -> Result<[Distribution; N]> {
    let fullest = go_through(peaks, terms, |counter, terms, at, fullest| {
        counter.record(terms, true, at);
        *fullest = counter.held(&terms.limit, at).max(*fullest);
    })?;
    Ok(std::array::from_fn(|index| {
        fullest.iter().map(|caller| caller[index].1).collect()
    }))
}

/// For each limit, the callers and the requests that it refuses.
fn refusals<const N: usize>(peaks: &mut Peaks, terms: [Terms; N]) -> Result<[(u64, u64); N]> {
    let refused = go_through(peaks, terms, |counter, terms, at, refused| {
        let fits = terms.fit(counter.snapshot(terms, at), at);
        counter.record(terms, fits, at);
        *refused += u64::from(!fits);
    })?;
    Ok(std::array::from_fn(|index| {
        let of_callers = refused.iter().map(|caller| caller[index].1);
        (
            of_callers.clone().filter(|count| *count > 0).count() as u64,
            of_callers.sum(),
        )
    }))
}

/// Gives `charge` each request under each of the terms, with its caller's counter and a number to keep.
fn go_through<const N: usize>(
    peaks: &mut Peaks,
    mut all_terms: [Terms; N],
    charge: impl Fn(&mut Counter, &Terms, u64, &mut u64),
) -> Result<Vec<[(Counter, u64); N]>> {
    let fresh = || std::array::from_fn(|_| (Counter::new(Algorithm::Gcra), 0));
    let mut callers: Vec<[_; N]> = std::iter::repeat_with(fresh)
        .take(peaks.callers())
        .collect();
    peaks.trace.for_each(|Step { at, caller, cost }| {
        for ((counter, kept), terms) in callers[caller].iter_mut().zip(&mut all_terms) {
            terms.cost = cost;
            charge(counter, terms, at, kept);
        }
    })?;
    Ok(callers)
}

/// To a number that one would write into a policy, such as 25, 600 or 1,500.
fn round_up(number: u64) -> u64 {
    const TENTHS: [u64; 10] = [10, 12, 15, 20, 25, 30, 40, 50, 60, 80];
    let mut round_numbers =
        (0..15).flat_map(|power| TENTHS.map(|tenths| tenths * 10_u64.pow(power) / 10));
    round_numbers
        .find(|round| *round >= number)
        .unwrap_or(MAX_COUNT)
}
