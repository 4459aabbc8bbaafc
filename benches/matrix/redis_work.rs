//! What a decision costs Redis, on one node and on a cluster.

use std::process::Command;

use crate::frames::Shape;
use crate::policies::KEYS;
use crate::scaling::roomy;
use crate::sprint::Sprint;
use crate::stage::{Store, cpu_micros};
use crate::support::Redis;
use crate::{Matrix, SPEED_COLUMNS, median, row, table};

const SETS: u32 = 1_000_000;

pub fn stores(matrix: &Matrix) {
    table(
        "Redis deployments",
        "The load is the cheap one, and the stores take turns. A cluster's CPU is that of its three nodes together.",
        &[&["Limits of a call", "Store"], &SPEED_COLUMNS],
    );
    let stores = [
        ("One node", Store::Redis, ""),
        ("One node, 1 ms away", Store::DistantRedis(1), ""),
        ("Cluster", Store::Cluster, ""),
        ("Cluster, 256 hash tags", Store::Cluster, "256"),
    ];
    let calls = [
        ("The caller's", &KEYS[..1], None),
        ("That and a global one", &KEYS[..1], Some(KEYS[1])),
        ("Three descriptors", &KEYS[..3], None),
    ];
    for (limits, keys, global_key) in calls {
        let sprint = Sprint::of(Shape {
            keys,
            global_key,
            ..Shape::default()
        });
        let stages = stores.map(|(_, store, tags)| roomy(store, &[("REDIS_HASH_TAGS", tags)]));
        let speeds = matrix.speeds_in_turn(&stages, |index| {
            stages[index].sprint(sprint, matrix.seconds)
        });
        for ((name, ..), cells) in stores.into_iter().zip(speeds) {
            row(&[limits, name], &cells);
        }
    }
}

pub fn beside_a_set(matrix: &Matrix) {
    table(
        "Redis's work",
        "A `SET` is one of `redis-benchmark -c 2 -P 128`, with an expiry, on 170,000 keys. The time in the script is from \
         `INFO commandstats`, at 2,000 calls a second.",
        &[&["Measure", "Figure"]],
    );
    let stage = roomy(Store::Redis, &[]);
    let decision_and_set = |_| {
        let sample = stage.sprint(Sprint::of(Shape::default()), matrix.seconds);
        (sample.redis_cpu, cpu_of_a_set())
    };
    let runs: Vec<_> = (0..matrix.runs).map(decision_and_set).collect();
    let decision = median(runs.iter().map(|(decision, _)| *decision));
    let set = median(runs.iter().map(|(_, set)| *set));
    let lone_call = |_| {
        stage.redis[0].run("CONFIG RESETSTAT");
        stage.load(&format!("--rate 2000 --duration {}s", matrix.seconds));
        time_in_script(&stage.redis[0])
    };
    let figures = [
        ("CPU for a `SET` (µs)", set),
        ("A decision at full speed, in `SET`s", decision / set),
        (
            "Time in the script for a lone decision (µs)",
            median((0..matrix.runs).map(lone_call)),
        ),
    ];
    for (measure, figure) in figures {
        row(&[measure], &[format!("{figure:.1}")]);
    }
}

fn cpu_of_a_set() -> f64 {
    let redis = Redis::start();
    // The key and the value are as long as a counter's.
    let arguments = format!(
        "-p {} -n {SETS} -c 2 -P 128 -r 170000 set penstock:1{{ab}}key-__rand_int__ {} px 600000",
        redis.port,
        "v".repeat(24)
    );
    let before = cpu_micros(&redis.process);
    let benchmark = Command::new("redis-benchmark")
        .args(arguments.split(' '))
        .output();
    assert!(benchmark.unwrap().status.success());
    (cpu_micros(&redis.process) - before) / f64::from(SETS)
}

fn time_in_script(redis: &Redis) -> f64 {
    let stats: String = redis.query("INFO commandstats");
    let (_, of_script) = stats.split_once("cmdstat_evalsha:").unwrap();
    let mut fields = of_script.split(',');
    let time = fields.find_map(|field| field.strip_prefix("usec_per_call="));
    time.unwrap().parse().unwrap()
}
