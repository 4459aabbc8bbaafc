//! Floods, background work, outages and overload.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::policies::{ROOMY, RuleKind, tight, with_user_limit};
use crate::stage::{Stage, Store};
use crate::support::wait_until;
use crate::{Matrix, SPEED_COLUMNS, descriptors, median, rounded, row, table};

/// Does `chore` once in each `interval` while `work` runs.
fn alongside<T>(interval: Duration, mut chore: impl FnMut() + Send, work: impl FnOnce() -> T) -> T {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                std::thread::sleep(interval);
                chore();
            }
        });
        let result = work();
        done.store(true, Ordering::Relaxed);
        result
    })
}

fn signaller(process: &crate::support::Process) -> impl Fn(Signal) + Send + use<> {
    let id = Pid::from_raw(process.id().try_into().unwrap()).unwrap();
    move |signal| kill_process(id, signal).unwrap()
}

pub fn background_work(matrix: &Matrix) {
    table(
        "A flood, scrapes and reloads",
        "On Redis. The last three rows have 1,000 rules, at 50,000 calls a second.",
        &[&["Load"], &SPEED_COLUMNS],
    );
    row(
        &["One caller, admitted"],
        &matrix.speed(
            &Stage::penstock(Store::Redis, &with_user_limit(ROOMY), &[]),
            "--callers 1",
        ),
    );
    let refusing = Stage::penstock(Store::Redis, &tight(100), &[]);
    let mut cells = matrix.speed(&refusing, "--callers 1");
    // Too little for the system's CPU clock to show in one short run.
    cells[3] = format!(
        "{:.3}",
        refusing.load("--callers 1 --duration 10s").redis_cpu
    );
    row(&["One caller, refused"], &cells);

    let stage = Stage::penstock(Store::Redis, &RuleKind::Exact.policy(1_000), &[]);
    let (measure, second) = (
        || matrix.speed(&stage, "--rate 50000"),
        Duration::from_secs(1),
    );
    let (url, signal) = (
        format!("http://{}/metrics", stage.replicas[0].http),
        signaller(&stage.replicas[0].process),
    );
    row(&["Undisturbed"], &measure());
    let client = reqwest::blocking::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()
        .unwrap();
    row(
        &["A scrape each second"],
        &alongside(
            second,
            || drop(client.get(&url).send().unwrap().bytes()),
            measure,
        ),
    );
    row(
        &["A reload each second"],
        &alongside(second, move || signal(Signal::HUP), measure),
    );
}

pub fn outage(matrix: &Matrix) {
    let note = "10,000 calls a second with a 20 ms deadline, for 4 s. Redis fails after the first second, and returns after the run.";
    table(
        "Redis outages",
        note,
        &[&[
            "Redis is",
            "Answered in time",
            "p99 (ms)",
            "Deciding again after (s)",
        ]],
    );
    for (name, signal) in [
        ("Frozen", Signal::STOP),
        ("Killed, and restarted empty", Signal::KILL),
    ] {
        let run = |_| {
            let mut stage = Stage::penstock(Store::Redis, &with_user_limit(ROOMY), &[]);
            let send = signaller(&stage.redis[0].process);
            let sample = alongside(
                Duration::from_secs(1),
                move || send(signal),
                || stage.load("--rate 10000 --timeout 20ms --duration 4s --depth 256"),
            );
            if signal == Signal::STOP {
                stage.redis[0].process.signal(Signal::CONT)
            } else {
                stage.redis[0].restart()
            }
            let back = Instant::now();
            wait_until("Redis decides again", || {
                stage.metric("penstock_redis_open_breakers") == 0.0
            });
            [
                100.0 * (1.0 - (sample.get("late") + sample.get("unsent")) / 40_000.0),
                sample.get("p99_us") / 1e3,
                back.elapsed().as_secs_f64(),
            ]
        };
        let runs: Vec<_> = (0..matrix.runs).map(run).collect();
        let [in_time, p99, recovery] =
            [0, 1, 2].map(|index| median(runs.iter().map(|run| run[index])));
        row(
            &[name],
            &[
                format!("{in_time:.2}%"),
                format!("{p99:.2}"),
                format!("{recovery:.2}"),
            ],
        );
    }
}

pub fn overload(matrix: &Matrix) {
    let note = "Calls of 10 descriptors at twice the rate that can be decided, for 5 s, with a 20 ms deadline. Each caller \
        sends 20 calls against a limit of 10. In the second row the load itself falls behind too, and that counts as late.";
    table(
        "Overload",
        note,
        &[&[
            "Bottleneck",
            "Offered/s",
            "Decided by Redis",
            "Late",
            "Excess admissions",
            "Resident memory (MB)",
        ]],
    );
    for (bottleneck, store) in [
        ("Redis, 4 ms away", Store::DistantRedis(4)),
        ("The machine's cores", Store::Redis),
    ] {
        let capacity = matrix.samples(
            &Stage::penstock(store, &with_user_limit(ROOMY), &[]),
            &descriptors(10),
        );
        let rate = 2.0 * median(capacity.iter().map(|sample| sample.get("per_second")));
        let (calls, callers) = (5.0 * rate, (rate / 4.0).floor());
        let load = format!(
            "{} --rate {rate} --duration 5s --timeout 20ms --depth 1000",
            descriptors(10)
        );
        let run = |_| {
            let stage = Stage::penstock(store, &tight(10), &[]);
            let sample = stage.load(&format!(
                "{load} --callers {callers} --distribution sequential"
            ));
            let [late, unsent, allowed] =
                ["late", "unsent", "allowed"].map(|field| sample.get(field));
            let shares = [
                (calls - unsent - sample.degraded) / calls,
                (late + unsent) / calls,
                allowed / (10.0 * callers) - 1.0,
            ];
            (shares, stage.resident_bytes())
        };
        let runs: Vec<_> = (0..matrix.runs).map(run).collect();
        let shares = [0, 1, 2].map(|index| {
            format!(
                "{:.1}%",
                100.0 * median(runs.iter().map(|run| run.0[index]))
            )
        });
        let memory = format!("{:.0}", median(runs.iter().map(|run| run.1)) / 1e6);
        row(
            &[bottleneck, &rounded(rate)],
            &[&shares[..], &[memory]].concat(),
        );
    }

    let note = "One run on the memory store, at its default bound of 2 million counters. 1,000 callers are refused before the flood.";
    table(
        "Ten million new callers",
        note,
        &[&[
            "New callers",
            "Resident memory (MB)",
            "Of the 1,000, still refused",
        ]],
    );
    let (stage, early) = (
        Stage::penstock(Store::Memory, &tight(10), &[]),
        "--descriptor user=early-{} --callers 1000",
    );
    stage.fill(11_000, early);
    for (wave, total) in ["2.5 million", "5 million", "7.5 million", "10 million"]
        .into_iter()
        .enumerate()
    {
        stage.fill(
            2_500_000,
            &format!("--descriptor user=wave-{wave}-{{}} --callers 2500000"),
        );
        let refused = stage
            .load(&format!("{early} --distribution sequential --calls 1000"))
            .get("denied");
        row(
            &[total],
            &[
                format!("{:.0}", stage.resident_bytes() / 1e6),
                refused.to_string(),
            ],
        );
    }
}
