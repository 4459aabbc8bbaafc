//! The standard process metrics. They are written as text because CPU time is a counter with a
//! fraction.

use std::fmt::Write;

use rustix::time::{ClockId, clock_gettime};

use crate::model::clock::{Micros, SECOND};

pub(super) fn render(page: &mut String, started: Micros) {
    let cpu = clock_gettime(ClockId::ProcessCPUTime);
    let cpu = cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9;
    let resident = || {
        let pages: usize = std::fs::read_to_string("/proc/self/statm")
            .ok()?
            .split(' ')
            .nth(1)?
            .parse()
            .ok()?;
        Some((pages * rustix::param::page_size()) as f64)
    };
    let samples = [
        (
            "process_cpu_seconds_total",
            "counter",
            "User and system CPU time.",
            Some(cpu),
        ),
        (
            "process_resident_memory_bytes",
            "gauge",
            "Resident memory.",
            resident(),
        ),
        (
            "process_start_time_seconds",
            "gauge",
            "When the process started.",
            Some((started / SECOND) as f64),
        ),
    ];
    for (name, kind, help, value) in samples {
        if let Some(value) = value {
            let _ = writeln!(
                page,
                "# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {value}\n"
            );
        }
    }
}
