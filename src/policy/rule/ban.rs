//! Checks a limit's `ban`.

use crate::algorithm::{BanTimes, Limit, Unit};
use crate::policy::Diagnostics;
use crate::policy::spec::BanSpec;

const MOST_LENGTHS: usize = 16;

/// The ban for refusals by `guarded`. `None` after an error.
pub(super) fn ban(
    spec: &BanSpec,
    guarded: Option<&Limit>,
    diagnostics: &mut Diagnostics,
) -> Option<Limit> {
    let places = &spec.places;
    let Some(guarded) = guarded else {
        let message = "an unlimited rule refuses nobody, so it cannot ban";
        diagnostics.error(places.start, message, "remove `ban`");
        return None;
    };
    for (key, example) in [("after", "after: 3"), ("for", "for: 15m")] {
        if !places.has(key) {
            diagnostics.error(
                places.start,
                format!("this ban has no `{key}`"),
                format!("add `{example}`"),
            );
        }
    }
    let after = spec.after?;
    if !(1..=BanSpec::MOST_STRIKES).contains(&after) {
        let message = format!("a ban comes after 1 to {} refusals", BanSpec::MOST_STRIKES);
        diagnostics.error(places.of("after"), message, "change `after`");
    }
    let lengths = spec.lengths.clone()?;
    if !(1..=MOST_LENGTHS).contains(&lengths.len()) {
        let message = format!("`for` lists 1 to {MOST_LENGTHS} lengths");
        diagnostics.error(
            places.of("for"),
            message,
            "write it like `for: [1m, 15m, 24h]`",
        );
    }
    let times = BanTimes {
        lengths,
        forget_after: spec.forget_after.unwrap_or(Unit::Day.into()),
    };
    Some(Limit::ban(after, guarded.period, times))
}
