//! Speed as one thing at a time is varied.

use std::time::Instant;

use penstock::algorithm::Algorithm;

use crate::frames::Shape;
use crate::policies::{ROOMY, RuleKind, of_algorithm, with_user_limit};
use crate::sprint::Sprint;
use crate::stage::{Stage, Store};
use crate::support::{Envoy, Pki, run};
use crate::{Matrix, SPEED_COLUMNS, descriptors, h2load, median, rounded, row, table};

pub const BOTH: [(&str, Store); 2] = [("Memory", Store::Memory), ("Redis", Store::Redis)];

pub fn roomy(store: Store, settings: &[(&str, &str)]) -> Stage {
    Stage::penstock(store, &with_user_limit(ROOMY), settings)
}

pub fn algorithms(matrix: &Matrix) {
    let note = "The log has 1,000 callers, each of whom holds 1,000 entries at the start. The leaky bucket is too fast to delay anyone.";
    table(
        "Algorithms",
        note,
        &[&["Store", "Algorithm"], &SPEED_COLUMNS],
    );
    for ((name, store), algorithm) in BOTH
        .into_iter()
        .flat_map(|store| Algorithm::ALL.map(|algorithm| (store, algorithm)))
    {
        let stage = Stage::penstock(store, &of_algorithm(algorithm), &[]);
        let (calls, callers) = if algorithm == Algorithm::SlidingWindowLog {
            (1_000_000, "--callers 1000")
        } else {
            (100_000, "")
        };
        stage.fill(calls, callers);
        row(
            &[name, &format!("`{algorithm}`")],
            &matrix.speed(&stage, callers),
        );
    }
}

pub fn istio(matrix: &Matrix) {
    table(
        "An Istio cluster name",
        "Istio's name for a cluster is no valid `:authority`, so Penstock rewrites it. Counters are in memory, the load is the cheap one, and the two take turns.",
        &[&["`:authority`"], &SPEED_COLUMNS[..3]],
    );
    let authorities = [
        ("A host name", "penstock"),
        (
            "Istio's",
            "outbound|8081||penstock.penstock.svc.cluster.local",
        ),
    ];
    let stages = authorities.map(|_| roomy(Store::Memory, &[]));
    let speeds = matrix.speeds_in_turn(&stages, |index| {
        let sprint = Sprint::of(Shape {
            authority: authorities[index].1,
            ..Shape::default()
        });
        stages[index].sprint(sprint, matrix.seconds)
    });
    for ((name, _), cells) in authorities.into_iter().zip(speeds) {
        row(&[name], &cells[..3]);
    }
}

pub fn interfaces(matrix: &Matrix) {
    let note = "`/json` gets 64 connections. Through Envoy, which has one worker, h2load sends one API key to a back end on the same cores.";
    table(
        "Interfaces",
        note,
        &[&["Store", "Interface"], &SPEED_COLUMNS],
    );
    let pki = Pki::new();
    let (cert, key) = pki.issue("127.0.0.1");
    for (name, store) in BOTH {
        let (plain, secure) = (
            roomy(store, &[]),
            roomy(
                store,
                &[("GRPC_TLS_CERT_FILE", &cert), ("GRPC_TLS_KEY_FILE", &key)],
            ),
        );
        row(&[name, "gRPC"], &matrix.speed(&plain, ""));
        row(
            &[name, "gRPC over TLS"],
            &matrix.speed(&secure, &format!("--ca {}", pki.ca())),
        );
        row(
            &[name, "`/json`"],
            &matrix.speed(
                &plain,
                &format!("--json {} --connections 64", plain.replicas[0].http),
            ),
        );
        row(
            &[name, "Through Envoy"],
            &through_envoy(matrix, Some(store)),
        );
    }
    row(&["", "Envoy with no limits"], &through_envoy(matrix, None));
}

fn through_envoy(matrix: &Matrix, store: Option<Store>) -> [String; 4] {
    let policy = with_user_limit(ROOMY)
        .replace("bench", "shop")
        .replace("user", "api_key")
        .replace("k1", "remote_address");
    let (stage, runtime) = (
        Stage::penstock(store.unwrap_or(Store::Memory), &policy, &[]),
        tokio::runtime::Runtime::new().unwrap(),
    );
    let switch = if store.is_some() {
        ""
    } else {
        "\n                      filter_enabled: {default_value: {numerator: 0}}"
    };
    let edit = |config: String| config.replace("domain: shop", &format!("domain: shop{switch}"));
    let envoy = runtime.block_on(Envoy::deployed(&[&stage.replicas[0].grpc], edit));
    let load = format!(
        "-c 4 -m 16 -H x-api-key:key http://127.0.0.1:{}/",
        envoy.port
    );
    [
        rounded(h2load::rate(matrix, &load)),
        String::new(),
        String::new(),
        String::new(),
    ]
}

pub fn shapes(matrix: &Matrix) {
    table(
        "Descriptors and connections",
        "With 1,000 connections each has one call in flight; otherwise there are 256 in all.",
        &[&["Store", "Calls"], &SPEED_COLUMNS],
    );
    let shapes = [
        ("3 descriptors", descriptors(3)),
        ("10 descriptors", descriptors(10)),
        ("Zipf callers", "--distribution zipf".to_owned()),
        ("1 connection", "--connections 1 --depth 256".to_owned()),
        ("32 connections", "--connections 32 --depth 8".to_owned()),
        (
            "1,000 connections",
            "--connections 1000 --depth 1".to_owned(),
        ),
    ];
    for (name, store) in BOTH {
        shapes.iter().for_each(|(shape, arguments)| {
            row(&[name, shape], &matrix.speed(&roomy(store, &[]), arguments))
        });
    }
}

pub fn callers(matrix: &Matrix) {
    let note = "Every caller has a counter before the runs. Bytes are the growth of the service's resident memory, or of Redis's `used_memory`.";
    table(
        "Callers",
        note,
        &[
            &["Store", "Callers"],
            &SPEED_COLUMNS,
            &["Bytes per counter"],
        ],
    );
    for (name, store) in BOTH {
        let stage = roomy(store, &[("MEMORY_MAX_COUNTERS", "11000000")]);
        let bytes = || {
            if store == Store::Memory {
                stage.resident_bytes()
            } else {
                stage.redis_bytes()
            }
        };
        let mut empty = 0.0;
        for (shown, callers) in [
            ("1", 1),
            ("10,000", 10_000),
            ("100,000", 100_000),
            ("1 million", 1_000_000),
            ("10 million", 10_000_000),
        ] {
            let arguments = format!("--callers {callers}");
            stage.fill(callers, &arguments);
            let mut cells = matrix.speed(&stage, &arguments);
            empty = if callers == 1 { bytes() } else { empty };
            cells.push(if callers < 1_000_000 {
                String::new()
            } else {
                format!("{:.0}", (bytes() - empty) / callers as f64)
            });
            row(&[name, shown], &cells);
        }
    }
}

pub fn rules(matrix: &Matrix) {
    let note = "Counters are in memory, where matching weighs most. The time is that of `penstock explain`, from start to exit.";
    table(
        "Rules",
        note,
        &[&["Rules"], &SPEED_COLUMNS[..3], &["Time to load (s)"]],
    );
    for (kind, (shown, rules)) in RuleKind::ALL.into_iter().flat_map(|kind| {
        [("10", 10), ("10,000", 10_000), ("100,000", 100_000)].map(|size| (kind, size))
    }) {
        let (stage, arguments) = (
            Stage::penstock(Store::Memory, &kind.policy(rules), &[]),
            format!("--descriptor {}", kind.template()),
        );
        stage.fill(100_000, &arguments);
        let load_time = |_| {
            let start = Instant::now();
            assert_eq!(
                run(&[
                    "explain",
                    stage.replicas[0].policy_file().to_str().unwrap(),
                    "bench",
                    "user=10.0.0.1"
                ])
                .code,
                0
            );
            start.elapsed().as_secs_f64()
        };
        let mut cells = matrix.speed(&stage, &arguments);
        cells[3] = format!("{:.2}", median((0..matrix.runs).map(load_time)));
        row(&[&format!("{shown} {}", kind.name())], &cells);
    }
}
