//! Says why so many requests of a run passed.

use super::words::{decimal, duration};
use super::{Reply, Run};
use crate::algorithm::Algorithm;
use crate::model::text::count;

pub(super) fn explain(run: &Run) -> String {
    let (accepted, sent) = (run.accepted().count() as u64, run.replies.len() as u64);
    let reason = match run.limit.algorithm {
        _ if accepted == sent => {
            let least = run
                .replies
                .iter()
                .map(|reply| reply.remaining)
                .min()
                .unwrap_or_default();
            format!(
                "at the busiest moment, {least} of the capacity of {} remained",
                run.limit.capacity
            )
        }
        Algorithm::FixedWindow => fixed_window(run),
        Algorithm::SlidingWindowLog | Algorithm::Concurrent | Algorithm::Ban => {
            sliding_log(run, accepted)
        }
        Algorithm::SlidingWindowCounter => sliding_counter(run, sent - accepted),
        Algorithm::Gcra | Algorithm::TokenBucket | Algorithm::LeakyBucket => bucket(run, accepted),
    };
    let held = match run.replies.iter().map(|reply| reply.delay).max() {
        Some(longest @ 1..) => format!(
            " Each waited for its turn, the longest for {}.",
            duration(longest)
        ),
        _ => String::new(),
    };
    format!(
        "{accepted} of {} passed: {reason}.{held}",
        count(sent, "request")
    )
}

fn bucket(run: &Run, accepted: u64) -> String {
    let ((first, last), limit) = (run.span(), &run.limit);
    let regained = accepted as f64 + run.final_level - limit.capacity as f64;
    let spilled =
        (last - first) as f64 * limit.count as f64 / limit.period.micros() as f64 - regained;
    let spilled = if spilled < 0.01 {
        String::new()
    } else {
        format!(
            "; another {} came while it was full, and were lost",
            decimal(spilled, 2)
        )
    };
    format!(
        "the bucket began with {}, regained {} in {} at one every {}, and ended with {}{spilled}",
        count(limit.capacity, "token"),
        decimal(regained, 2),
        duration(last - first),
        duration(limit.period.micros().div_ceil(limit.count)),
        decimal(run.final_level, 2),
    )
}

fn windows(run: &Run) -> impl Iterator<Item = &[Reply]> {
    let period = run.limit.period.micros();
    run.replies
        .chunk_by(move |left, right| left.at / period == right.at / period)
}

fn fixed_window(run: &Run) -> String {
    let (limit, period) = (run.limit.count, run.limit.period);
    let filled = windows(run)
        .filter(|window| window.len() as u64 >= limit)
        .count();
    match windows(run).count() {
        1 => format!(
            "all fell in one window of {period}, which admits {limit} and then nothing until it ends"
        ),
        all => {
            format!(
                "they fell in {all} windows of {period}, each of which admits {limit} afresh, and filled {filled}"
            )
        }
    }
}

fn sliding_log(run: &Run, accepted: u64) -> String {
    let ((first, last), limit) = (run.span(), &run.limit);
    let freed = accepted as f64 + run.final_level - limit.count as f64;
    let (places, time) = (count(limit.count, "place"), duration(last - first));
    format!(
        "each takes one of {places} for exactly {}, and in {time}, {freed} came free again",
        limit.period
    )
}

fn sliding_counter(run: &Run, refused: u64) -> String {
    let limit = run.limit.count;
    let refused_when_full = |window: &[Reply]| {
        let admitted_before = window.iter().scan(0, |admitted, reply| {
            *admitted += u64::from(reply.allowed);
            Some(*admitted - u64::from(reply.allowed))
        });
        admitted_before
            .filter(|admitted| *admitted == limit)
            .count() as u64
    };
    let own: u64 = windows(run).map(refused_when_full).sum();
    let by_own = format!("{own} were refused by a window that had already admitted its {limit}");
    let by_last = format!(
        "{} were refused while the last window's fading count filled the rest",
        refused - own
    );
    match own {
        0 => by_last,
        _ if own == refused => by_own,
        _ => format!("{by_own}, and {by_last}"),
    }
}
