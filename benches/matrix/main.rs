//! Measures the whole service on loopback, and prints `docs/benchmarks.md`. Run it with
//! `scripts/bench`.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

#[path = "../../tests/support/mod.rs"]
mod support;

mod flood;
mod frames;
mod grants;
mod h2load;
mod logs;
mod outages;
mod peer;
mod policies;
mod proxies;
mod receipts;
mod redis_work;
mod scaling;
mod sprint;
mod stage;
mod strain;

use std::path::PathBuf;

use clap::Parser;

use self::stage::{Sample, Stage};

type Section = fn(&Matrix);

const SECTIONS: [(&str, Section); 17] = [
    ("peer", peer::compare),
    ("algorithms", scaling::algorithms),
    ("receipts", receipts::receipts),
    ("grants", grants::grants),
    ("stores", redis_work::stores),
    ("redis-work", redis_work::beside_a_set),
    ("istio", scaling::istio),
    ("interfaces", scaling::interfaces),
    ("proxies", proxies::proxies),
    ("shapes", scaling::shapes),
    ("callers", scaling::callers),
    ("rules", scaling::rules),
    ("background", strain::background_work),
    ("outage", outages::outage),
    ("overload", outages::overload),
    ("new-callers", strain::new_callers),
    ("logs", logs::logs),
];

#[derive(Parser)]
pub struct Matrix {
    /// A limitador-server binary to measure beside Penstock
    #[arg(long)]
    limitador: Option<PathBuf>,
    /// Each figure is the median of this many runs
    #[arg(long, default_value_t = 3)]
    runs: usize,
    /// The length of a run
    #[arg(long, default_value_t = 2)]
    seconds: u64,
    /// Only these sections
    #[arg(value_parser = SECTIONS.map(|(name, _)| name))]
    sections: Vec<String>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let matrix = Matrix::parse();
    penstock::net::install_crypto_provider();
    // `cargo test --all-targets` runs benchmarks too, without the flag.
    if !matrix.bench {
        return;
    }
    let first_line = |program: &str, argument| {
        let output = std::process::Command::new(program)
            .arg(argument)
            .output()
            .unwrap()
            .stdout;
        String::from_utf8(output)
            .unwrap()
            .lines()
            .find(|line| !line.is_empty())
            .unwrap()
            .to_owned()
    };
    let processor = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    let processor = processor
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split(": ").nth(1))
        .unwrap_or("unknown");
    let redis = first_line("redis-server", "--version");
    println!(
        "# Benchmarks\n\n`scripts/bench` writes this page. [Performance](performance.md) gives the method and what follows from it.\n"
    );
    println!(
        "The load, the service and Redis {} share {} cores ({processor}). Each figure is the median of {} runs of {} s.",
        redis.split([' ', '=']).nth(3).unwrap(),
        std::thread::available_parallelism().unwrap(),
        matrix.runs,
        matrix.seconds,
    );
    if let Some(peer) = &matrix.limitador {
        println!(
            "The peer is {}.",
            first_line(peer.to_str().unwrap(), "--version")
        );
    }
    for (name, section) in SECTIONS.into_iter().filter(|(name, _)| {
        matrix.sections.is_empty() || matrix.sections.iter().any(|wanted| wanted == name)
    }) {
        eprintln!("Measuring: {name}");
        section(&matrix);
    }
}

const SPEED_COLUMNS: [&str; 4] = [
    "Decisions/s",
    "p99 (ms)",
    "Service CPU (µs)",
    "Redis CPU (µs)",
];

impl Matrix {
    fn samples(&self, stage: &Stage, arguments: &str) -> Vec<Sample> {
        (0..self.runs)
            .map(|seed| {
                stage.load(&format!(
                    "{arguments} --duration {}s --seed {seed}",
                    self.seconds
                ))
            })
            .collect()
    }

    fn speed(&self, stage: &Stage, arguments: &str) -> Vec<String> {
        Self::speed_cells(stage, &self.samples(stage, arguments))
    }

    /// The cells of [`SPEED_COLUMNS`] for each stage. The stages take turns, so that a slow spell of
    /// the machine falls on all alike. `load` gets the index of the stage.
    fn speeds_in_turn(&self, stages: &[Stage], load: impl Fn(usize) -> Sample) -> Vec<Vec<String>> {
        let mut samples: Vec<Vec<Sample>> = stages.iter().map(|_| Vec::new()).collect();
        for _ in 0..self.runs {
            for (index, of_stage) in samples.iter_mut().enumerate() {
                of_stage.push(load(index));
            }
        }
        let cells = |(stage, samples): (&Stage, &Vec<Sample>)| Self::speed_cells(stage, samples);
        stages.iter().zip(&samples).map(cells).collect()
    }

    /// The cells of [`SPEED_COLUMNS`]. A run counts only if the store gave every answer.
    fn speed_cells(stage: &Stage, samples: &[Sample]) -> Vec<String> {
        let is_whole = |sample: &Sample| sample.degraded == 0.0;
        assert!(samples.iter().all(is_whole), "answers were degraded");
        let of = |figure: fn(&Sample) -> f64| median(samples.iter().map(figure));
        vec![
            rounded(of(|sample| sample.get("per_second"))),
            format!("{:.2}", of(|sample| sample.get("p99_us")) / 1e3),
            format!("{:.1}", of(|sample| sample.service_cpu)),
            if stage.redis.is_empty() {
                String::new()
            } else {
                format!("{:.2}", of(|sample| sample.redis_cpu))
            },
        ]
    }
}

fn median(figures: impl Iterator<Item = f64>) -> f64 {
    let mut figures: Vec<_> = figures.collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// To the nearest hundred.
fn rounded(figure: f64) -> String {
    let mut text = format!("{}00", (figure / 100.0).round());
    for position in (1..text.len().saturating_sub(2)).rev().step_by(3) {
        text.insert(position, ',');
    }
    text
}

fn table(title: &str, note: &str, columns: &[&[&str]]) {
    let columns = columns.concat();
    println!(
        "\n## {title}\n\n{note}\n\n| {} |\n|{}",
        columns.join(" | "),
        "---|".repeat(columns.len())
    );
}

fn row(labels: &[&str], cells: &[String]) {
    println!("| {} | {} |", labels.join(" | "), cells.join(" | "));
}

/// Arguments for so many descriptors in each call, all with the same caller.
fn descriptors(count: usize) -> String {
    policies::KEYS[..count]
        .iter()
        .map(|key| format!("--descriptor {key}=caller-{{}} "))
        .collect()
}
