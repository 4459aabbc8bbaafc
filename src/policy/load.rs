//! From files to a policy: read, parse, compile.

use super::compile::compile;
use super::defaults::Defaults;
use super::diagnostic::Diagnostics;
use super::files::{self, Source, SourceFile};
use super::loaded::Loaded;
use super::read;
use super::tree::Policy;

impl Policy {
    pub fn load(source: &Source, defaults: &Defaults) -> Loaded {
        let mut diagnostics = Diagnostics::default();
        let files = source.read(&mut diagnostics);
        Self::from_files(files, defaults, diagnostics)
    }

    /// Loads one file's text.
    pub fn parse(text: &str, defaults: &Defaults) -> Loaded {
        let file = SourceFile {
            name: "policy.yaml".into(),
            bytes: text.into(),
        };
        Self::from_files(vec![file], defaults, Diagnostics::default())
    }

    pub fn from_files(
        files: Vec<SourceFile>,
        defaults: &Defaults,
        mut diagnostics: Diagnostics,
    ) -> Loaded {
        let version = files::version(&files);
        // Each file's text is freed as soon as it has been read.
        let specs = files
            .into_iter()
            .filter_map(|file| read::file(&file, &mut diagnostics))
            .collect();
        // The allocator would keep that memory for a second, which is longer than compiling takes.
        mimalloc::collect(true);
        compile(specs, defaults, version, diagnostics)
    }
}
