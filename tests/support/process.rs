use std::net::TcpStream;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

/// Below the range that the system hands out, so that no connection takes it before its server has
/// started.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    loop {
        let offset = (std::process::id().wrapping_mul(977) % 20_000
            + NEXT.fetch_add(1, Ordering::Relaxed))
            % 20_000;
        let port = u16::try_from(11_000 + offset).unwrap();
        // Binding to try it would leak the socket into any process that another test is starting
        // just then.
        if TcpStream::connect(("127.0.0.1", port)).is_err() {
            return port;
        }
    }
}

pub fn wait_for_port(process: &mut Process, port: u16) {
    super::wait_until("a server listens", || {
        process.assert_running();
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
}

/// A child that is killed when dropped. Its output is shown if the test fails.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output = || log.as_file().try_clone().unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(output())
            .stderr(output())
            .spawn();
        let missing = |error| {
            panic!(
                "cannot start {:?}: {error}; scripts/test installs it",
                command.get_program()
            )
        };
        Self {
            child: child.unwrap_or_else(missing),
            log,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap()).into_owned()
    }

    pub fn wait_for_log(&self, text: &str) {
        super::wait_until(&format!("the log says {text:?}"), || {
            self.log().contains(text)
        });
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Returns once the process has stopped, which is a moment after the signal.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        super::wait_until("the process has stopped", || {
            let status = std::fs::read_to_string(format!("/proc/{}/stat", self.id())).unwrap();
            status.rsplit(") ").next().unwrap().starts_with('T')
        });
    }

    pub fn resident_bytes(&self) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/statm", self.id())).unwrap();
        let pages: f64 = status.split(' ').nth(1).unwrap().parse().unwrap();
        pages * rustix::param::page_size() as f64
    }

    /// The most memory that it has had, in bytes.
    pub fn peak_memory(&self) -> u64 {
        self.peak_memory_if_running().unwrap()
    }

    pub fn peak_memory_if_running(&self) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).ok()?;
        let peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))?;
        let kibibytes: u64 = peak.trim_end_matches("kB").trim().parse().ok()?;
        Some(1024 * kibibytes)
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn assert_running(&mut self) {
        assert!(!self.has_exited(), "the process has exited");
    }

    pub fn wait(&mut self) -> ExitStatus {
        super::wait_until("the process exits", || self.has_exited());
        self.child.wait().unwrap()
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- process {} ---\n{}",
                self.id(),
                lines[lines.len().saturating_sub(25)..].join("\n")
            );
        }
    }
}
