//! redis-cell's `CL.THROTTLE`, with the reply to a first call.

use anyhow::{Result, ensure};

use super::rate::in_whole;
use crate::algorithm::{Algorithm, Limit};
use crate::connect::{Configuration, File};
use crate::model::clock::SECOND;
use crate::simulator::Reply;
use crate::simulator::gate::Gate;

pub(super) fn throttle(limit: &Limit) -> Result<Configuration> {
    ensure!(
        limit.count <= limit.period.micros(),
        "redis-cell cannot count more than a million requests a second"
    );
    let ((count, seconds), max_burst) = (in_whole(SECOND, limit), limit.capacity - 1);
    let bucket = Limit {
        algorithm: Algorithm::Gcra,
        ..limit.clone()
    };
    let Reply {
        limit: capacity,
        remaining,
        reset,
        ..
    } = Gate::new(bucket).ask(0);
    let reply = [
        ("0".to_owned(), "allowed; 1 is refused"),
        (
            capacity.to_string(),
            "the capacity, max_burst + 1 (RateLimit-Limit)",
        ),
        (remaining.to_string(), "what remains (RateLimit-Remaining)"),
        (
            "-1".to_owned(),
            "seconds until a retry passes, or -1 if allowed (Retry-After)",
        ),
        (
            reset.to_string(),
            "seconds until the bucket is full again (RateLimit-Reset)",
        ),
    ];
    let line = |(index, (value, meaning)): (usize, &(String, &str))| {
        format!("# {}) {value:<6} {meaning}\n", index + 1)
    };
    let text = format!(
        "# The arguments are key, max_burst, count, period in seconds, and cost. Use one key for each caller.
CL.THROTTLE caller {max_burst} {count} {seconds} 1

# The first call answers:
{}",
        reply.iter().enumerate().map(line).collect::<String>()
    );
    let interval_nanos = u128::from(limit.period.micros()) * 1_000;
    let note = (!interval_nanos.is_multiple_of(limit.count.into())).then(|| {
        "Not exact: redis-cell rounds the time between requests down to whole nanoseconds."
            .to_owned()
    });
    Ok(Configuration {
        files: vec![File {
            name: "throttle.redis",
            text,
        }],
        notes: note.into_iter().collect(),
    })
}
