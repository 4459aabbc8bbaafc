//! Penstock beside Limitador.

use crate::policies::{ROOMY, tight, with_user_limit};
use crate::stage::{Stage, Store};
use crate::{Matrix, SPEED_COLUMNS, descriptors, row, table};

const SERVICES: [(&str, Store, Option<&str>); 5] = [
    ("Penstock, Redis", Store::Redis, None),
    ("Limitador, `redis`", Store::Redis, Some("redis")),
    (
        "Limitador, `redis_cached`",
        Store::Redis,
        Some("redis_cached"),
    ),
    ("Penstock, memory", Store::Memory, None),
    ("Limitador, `memory`", Store::Memory, Some("memory")),
];

pub fn compare(matrix: &Matrix) {
    let stage = |store, mode: Option<&str>, replicas, limit: Option<u64>, descriptors| match mode {
        None => Some(Stage::replicas(
            replicas,
            store,
            &limit.map_or(with_user_limit(ROOMY), tight),
            &[],
        )),
        Some(mode) => Some(Stage::limitador(
            matrix.limitador.as_ref()?,
            replicas,
            mode,
            limit.unwrap_or(1_000_000_000),
            descriptors,
        )),
    };
    table(
        "Beside Limitador",
        "Each service starts empty.",
        &[&["Workload", "Service"], &SPEED_COLUMNS],
    );
    let workloads = [
        ("100,000 callers", 1, ""),
        ("Three descriptors", 3, ""),
        ("One caller", 1, "--callers 1"),
        ("10,000 a second", 1, "--rate 10000"),
    ];
    for (workload, count, arguments) in workloads {
        for (service, store, mode) in SERVICES {
            if let Some(stage) = stage(store, mode, 1, None, count) {
                row(
                    &[workload, service],
                    &matrix.speed(&stage, &(descriptors(count) + arguments)),
                );
            }
        }
    }

    table(
        "Exactness",
        "Three replicas on one Redis get 5,000 calls for a limit of 100.",
        &[&["Service", "Admitted in each run"]],
    );
    for (service, store, mode) in &SERVICES[..3] {
        let Some(stage) = stage(*store, *mode, 3, Some(100), 1) else {
            continue;
        };
        let admitted = |run| {
            stage
                .load(&format!(
                    "--descriptor user=run-{run} --calls 5000 --connections 6"
                ))
                .get("allowed")
                .to_string()
        };
        row(
            &[service],
            &[(0..matrix.runs)
                .map(admitted)
                .collect::<Vec<_>>()
                .join(", ")],
        );
    }
}
