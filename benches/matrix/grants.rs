//! What a million grants cost.

use std::fmt::Write;
use std::time::{Duration, Instant};

use crate::stage::{Stage, Store};
use crate::support::{Penstock, Redis, run};
use crate::{Matrix, SPEED_COLUMNS, row, table};

const GRANTS: u32 = 1_000_000;

pub fn grants(matrix: &Matrix) {
    let limit = "{name: monthly, unit: month, requests_per_unit: 1000000000}";
    let policy = format!(
        "domain: bench\nplans: {{free: [{limit}], pro: [{limit}]}}\ndescriptors: [{{key: user, plan: free}}]"
    );
    let [without, with] = [(); 2].map(|()| Stage::penstock(Store::Redis, &policy, &[]));
    let import_time = import(&with.replicas[0]);
    let redis_bytes = with.redis_bytes() - without.redis_bytes();

    let began = Instant::now();
    let second = Penstock::serve(&policy, &[("REDIS", &with.redis[0].url())]);
    let start_time = began.elapsed();
    let bytes = second.process.resident_bytes() - without.resident_bytes();
    let idle_bytes = bytes_sent_in_a_second(&with.redis[0]) / 2.0;
    let slowest = (0..20)
        .map(|caller| time_until_in_force(&with.replicas[0], &second, caller))
        .max();
    drop(second);

    table(
        "A million grants",
        "Each has a plan, a billing day and a label of 15 characters. Memory is that of a replica that has loaded them.",
        &[&["Measure", "Figure"]],
    );
    let for_each = |bytes: f64| format!("{:.0}", bytes / f64::from(GRANTS));
    row(
        &["Import from CSV (s)"],
        &[format!("{:.1}", import_time.as_secs_f64())],
    );
    row(
        &["A new replica is ready after (s)"],
        &[format!("{:.1}", start_time.as_secs_f64())],
    );
    row(&["Bytes for each, in a replica"], &[for_each(bytes)]);
    row(&["Bytes for each, in Redis"], &[for_each(redis_bytes)]);
    row(
        &["Bytes a second from Redis to an idle replica"],
        &[format!("{idle_bytes:.0}")],
    );
    row(
        &["From `penstock grant` to a refusal by another replica, slowest of 20 (ms)"],
        &[slowest.unwrap().as_millis().to_string()],
    );

    table(
        "Deciding with grants",
        "With grants, every caller has one.",
        &[&["Grants"], &SPEED_COLUMNS],
    );
    for (name, stage) in [("None", &without), ("A million", &with)] {
        row(&[name], &matrix.speed(stage, "--descriptor user=caller-{}"));
    }
}

fn import(replica: &Penstock) -> Duration {
    let mut rows = "user,plan,resets_on,label\n".to_owned();
    for caller in 0..GRANTS {
        writeln!(
            rows,
            "caller-{caller},pro,{},Customer {caller:06}",
            1 + caller % 28
        )
        .unwrap();
    }
    let file = replica.folder.path().join("grants.csv");
    std::fs::write(&file, rows).unwrap();
    let began = Instant::now();
    replica.obey(&format!("grants import {}", file.display()));
    began.elapsed()
}

fn bytes_sent_in_a_second(redis: &Redis) -> f64 {
    const SECONDS: u32 = 5;
    redis.run("CONFIG RESETSTAT");
    std::thread::sleep(Duration::from_secs(SECONDS.into()));
    let stats: String = redis.query("INFO stats");
    let sent = stats
        .lines()
        .find_map(|line| line.strip_prefix("total_net_output_bytes:"));
    sent.unwrap().parse::<f64>().unwrap() / f64::from(SECONDS)
}

fn time_until_in_force(taker: &Penstock, other: &Penstock, caller: u32) -> Duration {
    let entry = format!("session={caller}");
    let began = Instant::now();
    taker.obey(&format!("grant bench {entry} --block"));
    while run(&["ask", "bench", &entry, "--grpc", &other.grpc]).code == 0 {}
    let elapsed = began.elapsed();
    taker.obey(&format!("revoke bench {entry}"));
    elapsed
}
