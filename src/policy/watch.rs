//! Notices that a policy's files have changed and settled.
//!
//! Polling sees an edit, a rename over the file and a swapped link alike, on any file system.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use super::{Defaults, Loaded, Policy, Source};

/// Each file's path, inode, size and change time.
type Fingerprint = Vec<Option<(PathBuf, u64, u64, i64, i64)>>;

/// A writer that pauses for less than this many polls is not caught half-way.
const QUIET_POLLS: u32 = 5;

pub struct Watcher {
    source: Source,
    defaults: Defaults,
    loaded: Fingerprint,
    seen: Fingerprint,
    quiet_polls: u32,
}

impl Watcher {
    /// How often to call [`Self::poll`].
    pub const INTERVAL: Duration = Duration::from_millis(150);

    pub fn new(source: Source, defaults: Defaults) -> Self {
        Self {
            source,
            defaults,
            loaded: Vec::new(),
            seen: Vec::new(),
            quiet_polls: 0,
        }
    }

    /// Loads the files as they are now.
    pub fn load(&mut self) -> Loaded {
        self.loaded = self.fingerprint();
        Policy::load(&self.source, &self.defaults)
    }

    /// Loads the files if they differ from those last loaded, and have stopped changing.
    pub fn poll(&mut self) -> Option<Loaded> {
        let current = self.fingerprint();
        self.quiet_polls = if current == self.seen {
            self.quiet_polls.saturating_add(1)
        } else {
            0
        };
        self.seen = current;
        if self.seen == self.loaded || self.quiet_polls < QUIET_POLLS {
            return None;
        }
        let loaded = self.load();
        (self.fingerprint() == self.seen).then_some(loaded)
    }

    fn fingerprint(&self) -> Fingerprint {
        let of_file = |entry: Result<walkdir::DirEntry, walkdir::Error>| {
            let path = entry.ok()?.into_path();
            let status = std::fs::metadata(&path).ok()?;
            Some((
                path,
                status.ino(),
                status.len(),
                status.ctime(),
                status.ctime_nsec(),
            ))
        };
        self.source.list().map(of_file).collect()
    }
}
