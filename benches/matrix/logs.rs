//! Replaying logs, and suggesting limits from them.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tempfile::TempDir;

use crate::support::{BINARY, Process};
use crate::{Matrix, median, rounded, row, table};

const LINES: u64 = 2_000_000;
const LONGEST: u64 = 100_000_000;
const POLICY: &str = "{domain: shop, descriptors: [{key: remote_address, cidr: 0.0.0.0/0, rate_limit: {unit: minute, requests_per_unit: 60}}]}";

/// In each, `~ip~` stands for the caller, and `~iso~` or `~local~` for the time.
const FORMATS: [(&str, &str); 6] = [
    (
        "Envoy",
        r#"[~iso~] "GET /api/orders?page=2 HTTP/1.1" 200 - 0 1532 12 11 "~ip~" "Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0" "cc21d9b0-cf5c-432b-8c7e-98aeb7988cd2" "shop.example" "192.0.2.50:8080""#,
    ),
    (
        "Istio",
        r#"[~iso~] "GET /api/orders?page=2 HTTP/1.1" 200 - via_upstream - "-" 0 1532 12 11 "~ip~" "Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0" "cc21d9b0-cf5c-432b-8c7e-98aeb7988cd2" "shop.example" "192.0.2.50:8080" outbound|80||shop.demo.svc.cluster.local 192.0.2.9:41000 192.0.2.9:8080 ~ip~:50000 - default"#,
    ),
    (
        "Combined",
        r#"~ip~ - - [~local~] "GET /api/orders?page=2 HTTP/1.1" 200 1532 "https://shop.example/" "Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0""#,
    ),
    (
        "AWS ALB",
        r#"https ~iso~ app/shop/50dc6c495c0c9188 ~ip~:2817 10.0.0.1:80 0.001 0.011 0.000 200 200 34 1532 "GET https://shop.example:443/api/orders?page=2 HTTP/1.1" "Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0" ECDHE-RSA-AES128-GCM-SHA256 TLSv1.2 arn:aws:elasticloadbalancing:us-east-2:123456789012:targetgroup/shop/73e2d6bc24d8a067 "Root=1-58337281-1d84f3d73c47ec4e58577259" "shop.example" "-" 1 ~iso~ "forward" "-" "-" "10.0.0.1:80" "200" "-" "-""#,
    ),
    ("CSV", "~iso~,~ip~,/api/orders"),
    (
        "Envoy Gateway's JSON",
        r#"{":authority":"shop.example","bytes_received":0,"bytes_sent":1532,"downstream_remote_address":"~ip~:50000","duration":12,"method":"GET","protocol":"HTTP/1.1","response_code":200,"response_flags":"-","start_time":"~iso~","upstream_host":"192.0.2.50:8080","user-agent":"Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0","x-envoy-origin-path":"/api/orders?page=2","x-forwarded-for":"~ip~","x-request-id":"cc21d9b0-cf5c-432b-8c7e-98aeb7988cd2"}"#,
    ),
];

pub fn logs(matrix: &Matrix) {
    table(
        "Logs",
        "Each has 2 million lines from 100,000 callers, up to a second out of order. Figures are lines a second, by the wall clock.",
        &[&["Format", "Replay", "Newest first", "`suggest`"]],
    );
    let folder = TempDir::new().unwrap();
    let [policy, log] = ["policy.yaml", "log"].map(|name| folder.path().join(name));
    std::fs::write(&policy, POLICY).unwrap();
    let replay = format!(
        "simulate --policy {} --log {}",
        policy.display(),
        log.display()
    );
    let suggest = format!(
        "suggest --descriptor remote_address --log {}",
        log.display()
    );
    let rate = |command: &str| {
        rounded(median(
            (0..matrix.runs).map(|_| LINES as f64 / measure(command).0),
        ))
    };
    for (name, format) in FORMATS {
        write(&log, format, 0..LINES);
        let (in_order, suggesting) = (rate(&replay), rate(&suggest));
        write(&log, format, (0..LINES).rev());
        row(&[name], &[in_order, rate(&replay), suggesting]);
    }

    table(
        "A long log",
        "This is the same traffic in CSV, run once. Figures are peak memory in MiB.",
        &[&["Lines", "Replay", "Newest first", "`suggest`"]],
    );
    let mebibytes = |command: &str| (measure(command).1 >> 20).to_string();
    for (name, lines) in [("2 million", LINES), ("100 million", LONGEST)] {
        let (_, csv) = FORMATS[4];
        write(&log, csv, 0..lines);
        let (in_order, suggesting) = (mebibytes(&replay), mebibytes(&suggest));
        write(&log, csv, (0..lines).rev());
        row(&[name], &[in_order, mebibytes(&replay), suggesting]);
    }
}

/// A thousand requests come each second.
fn write(path: &Path, format: &str, indices: impl Iterator<Item = u64>) {
    let mut file = BufWriter::new(File::create(path).unwrap());
    if format.starts_with("~iso~,") {
        writeln!(file, "time,remote_address,path").unwrap();
    }
    let pieces: Vec<_> = format.split('~').collect();
    let mut rng = fastrand::Rng::with_seed(1);
    for index in indices {
        let at = Timestamp::from_millisecond(
            (1_800_000_000_000 + index + rng.u64(..1_000)).cast_signed(),
        )
        .unwrap();
        let caller = rng.u64(..100_000).pow(3) / 10_u64.pow(10);
        for piece in &pieces {
            let written = match *piece {
                "iso" => write!(file, "{at:.3}"),
                "local" => write!(file, "{}", at.strftime("%d/%b/%Y:%T +0000")),
                "ip" => write!(
                    file,
                    "10.{}.{}.{}",
                    caller >> 16,
                    caller >> 8 & 255,
                    caller & 255
                ),
                text => write!(file, "{text}"),
            };
            written.unwrap();
        }
        writeln!(file).unwrap();
    }
    file.into_inner().unwrap().sync_all().unwrap();
}

/// The seconds that a command takes, and its peak memory in bytes.
fn measure(command: &str) -> (f64, u64) {
    let began = Instant::now();
    let mut process = Process::spawn(Command::new(BINARY).args(command.split(' ')));
    let mut peak = 0;
    while !process.has_exited() {
        peak = process.peak_memory_if_running().unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(5));
    }
    assert!(process.wait().success(), "{}", process.log());
    (began.elapsed().as_secs_f64(), peak)
}
