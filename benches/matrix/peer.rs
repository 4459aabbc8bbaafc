//! Penstock beside Limitador.

use crate::frames::Shape;
use crate::policies::{KEYS, ROOMY, tight, with_user_limit};
use crate::sprint::Sprint;
use crate::stage::{Stage, Store};
use crate::{Matrix, SPEED_COLUMNS, row, table};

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
        "Each service starts empty, and their runs take turns. At full speed the load is the cheap one.",
        &[&["Workload", "Service"], &SPEED_COLUMNS],
    );
    let three = Shape {
        keys: &KEYS[..3],
        ..Shape::default()
    };
    let spread = Sprint::of(Shape::default());
    let workloads = [
        ("100,000 callers", Some(spread)),
        ("Three descriptors", Some(Sprint::of(three))),
        (
            "One caller",
            Some(Sprint {
                callers: 1,
                ..spread
            }),
        ),
        ("10,000 a second", None),
    ];
    for (workload, sprint) in workloads {
        let descriptors = sprint.map_or(1, |sprint| sprint.shape.keys.len());
        let start =
            |(service, store, mode)| Some((service, stage(store, mode, 1, None, descriptors)?));
        let (services, stages): (Vec<_>, Vec<_>) = SERVICES.into_iter().filter_map(start).unzip();
        let speeds = matrix.speeds_in_turn(&stages, |index| match sprint {
            Some(sprint) => stages[index].sprint(sprint, matrix.seconds),
            None => stages[index].load(&format!("--rate 10000 --duration {}s", matrix.seconds)),
        });
        for (service, cells) in services.into_iter().zip(speeds) {
            row(&[workload, service], &cells);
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
