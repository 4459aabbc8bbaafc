//! Asking over HTTP, and what that costs NGINX.

use std::fmt::Write;

use crate::policies::{ROOMY, with_user_limit};
use crate::scaling::BOTH;
use crate::stage::{Stage, Store};
use crate::support::{Gateway, free_port};
use crate::{Matrix, h2load, median, rounded, row, table};

const CALLERS: usize = 10_000;

fn stage(store: Store) -> Stage {
    let policy = with_user_limit(ROOMY) + "\nkeys: {user: {from: 'query:user'}}";
    Stage::penstock(store, &policy, &[])
}

pub fn proxies(matrix: &Matrix) {
    check_beside_json(matrix);
    table(
        "Through NGINX",
        "NGINX has one process, which is its own back end too. h2load keeps 64 connections busy with 10,000 callers.",
        &[&["Limited by", "Requests/s"]],
    );
    let without_asking = |config: String| config.replace("auth_request /_penstock;", "");
    let with_limit_req = |config: String| {
        let zone = "access_log off; limit_req_zone $arg_user zone=users:10m rate=1r/m;";
        let limit = "limit_req zone=users burst=1000000 nodelay;";
        config
            .replace("access_log off;", zone)
            .replace("auth_request /_penstock;", limit)
    };
    through_nginx(matrix, "Nothing", Store::Memory, without_asking);
    through_nginx(matrix, "Its own `limit_req`", Store::Memory, with_limit_req);
    through_nginx(matrix, "Penstock, in memory", Store::Memory, |config| {
        config
    });
    through_nginx(matrix, "Penstock, on Redis", Store::Redis, |config| config);
}

fn check_beside_json(matrix: &Matrix) {
    table(
        "Asking over HTTP",
        "h2load keeps 64 connections busy with one caller. The two take turns on one service.",
        &[&["Store", "Interface", "Decisions/s", "Service CPU (µs)"]],
    );
    for (name, store) in BOTH {
        let stage = stage(store);
        let service = &stage.replicas[0];
        let body = service.folder.path().join("body");
        let request =
            r#"{"domain":"bench","descriptors":[{"entries":[{"key":"user","value":"alice"}]}]}"#;
        std::fs::write(&body, request).unwrap();
        let loads = [
            format!("-d {} http://{}/json", body.display(), service.http),
            format!(
                "-H x-forwarded-uri:/?user=alice http://{}/check/bench",
                service.http
            ),
        ];
        let measure = |load: &String| {
            let [before, ..] = stage.totals();
            let rate = h2load::run(matrix, &format!("--h1 -c 64 {load}"));
            let [after, ..] = stage.totals();
            (rate, (after - before) / rate / matrix.seconds as f64)
        };
        let runs: Vec<_> = (0..matrix.runs)
            .map(|_| loads.each_ref().map(measure))
            .collect();
        for (index, interface) in ["`/json`", "`/check`"].into_iter().enumerate() {
            let rate = median(runs.iter().map(|run| run[index].0));
            let cpu = median(runs.iter().map(|run| run[index].1));
            row(&[name, interface], &[rounded(rate), format!("{cpu:.1}")]);
        }
    }
}

fn through_nginx(matrix: &Matrix, name: &str, store: Store, edit: impl FnOnce(String) -> String) {
    let (stage, backend) = (stage(store), free_port());
    let with_backend = |config: String| {
        let server =
            format!("server {{ listen 127.0.0.1:{backend}; return 200; }}\nupstream backend");
        // At its default of 1,000, NGINX would end h2load's connections within a second.
        edit(config).replace(
            "upstream backend",
            &format!("keepalive_requests 1000000000;\n{server}"),
        )
    };
    let nginx = Gateway::edited("nginx", &stage.replicas[0], backend, &[], "", with_backend);
    let mut urls = String::new();
    for caller in 0..CALLERS {
        writeln!(
            urls,
            "http://127.0.0.1:{}/?user=caller-{caller}",
            nginx.port
        )
        .unwrap();
    }
    let list = nginx.folder.path().join("urls");
    std::fs::write(&list, urls).unwrap();
    let rate = h2load::rate(matrix, &format!("--h1 -c 64 -i {}", list.display()));
    row(&[name], &[rounded(rate)]);
}
