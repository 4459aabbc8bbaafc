//! The image's entry point, which must suit both Penstock's manifests and upstream's.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::settings::environment;
use crate::upstream::is_set_up_for_upstream;

#[derive(clap::Args)]
pub(super) struct Entrypoint {
    /// The folder that is served if there is no command
    #[arg(long)]
    policy: PathBuf,
    /// The container's command, or its arguments
    #[arg(last = true)]
    words: Vec<OsString>,
}

impl Entrypoint {
    /// The command line that the container was meant to run, with the program's name first.
    pub(super) fn command_line(self) -> Vec<OsString> {
        let first = self.words.first().map(Path::new);
        if first.is_some_and(|word| word.ends_with("penstock") || word.ends_with("ratelimit")) {
            return self.words;
        }
        // Upstream takes no command, and some of its manifests pass a flag that it ignores.
        let has_command = first.is_some_and(|word| !word.to_string_lossy().starts_with('-'));
        if !has_command && !self.policy.exists() && is_set_up_for_upstream(environment()) {
            return vec!["ratelimit".into()];
        }
        let mut line = vec!["penstock".into()];
        if self.words.is_empty() {
            line.extend(["serve", "--grpc=:8081", "--http=:8080", "--policy"].map(OsString::from));
            line.push(self.policy.into());
        }
        line.extend(self.words);
        line
    }
}
