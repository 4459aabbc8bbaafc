//! Policies: from files or xDS, through [`spec`], to a validated tree that descriptors are matched against.
//!
//! Everything is checked when a policy loads, so matching cannot fail.

mod compile;
mod diagnostic;
mod explain;
mod files;
mod level;
mod networks;
mod read;
mod rule;
pub mod spec;
mod summary;
mod tree;
mod watch;
mod wildcards;
mod yaml;

pub use compile::Defaults;
pub use diagnostic::{Diagnostic, Diagnostics, Position, Severity};
pub use explain::Stop;
pub use files::{Selection, Source, SourceFile};
pub use rule::Rule;
pub use summary::RuleSummary;
pub use tree::{Domain, Entry, Node, Path, Policy, Selector};
pub use watch::Watcher;

/// What loading gave.
pub struct Loaded {
    /// `None` if any diagnostic is an error.
    pub policy: Option<Policy>,
    pub diagnostics: Diagnostics,
}

impl Loaded {
    /// Leaves out the warnings of a policy that loaded.
    pub fn into_result(self) -> Result<Policy, Diagnostics> {
        self.policy.ok_or(self.diagnostics)
    }
}

impl Policy {
    pub fn load(source: &Source, defaults: &Defaults) -> Loaded {
        let mut diagnostics = Diagnostics::default();
        let files = source.read(&mut diagnostics);
        Self::from_files(&files, defaults, diagnostics)
    }

    /// Loads one file's text.
    pub fn parse(text: &str, defaults: &Defaults) -> Loaded {
        let file = SourceFile {
            name: "policy.yaml".into(),
            bytes: text.into(),
        };
        Self::from_files(&[file], defaults, Diagnostics::default())
    }

    pub fn from_files(
        files: &[SourceFile],
        defaults: &Defaults,
        mut diagnostics: Diagnostics,
    ) -> Loaded {
        let specs = files
            .iter()
            .filter_map(|file| read::file(file, &mut diagnostics))
            .collect();
        Self::compile(specs, defaults, files::version(files), diagnostics)
    }
}
