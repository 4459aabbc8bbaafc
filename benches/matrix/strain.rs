//! Floods of one caller and of new ones, and background work.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::policies::{ROOMY, RuleKind, tight, with_user_limit};
use crate::stage::{Stage, Store};

use crate::{Matrix, SPEED_COLUMNS, row, table};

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

pub fn new_callers(_: &Matrix) {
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
