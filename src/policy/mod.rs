//! Policies: from files or xDS, through [`spec`], to a validated tree that descriptors are matched
//! against.
//!
//! Everything is checked when a policy loads, so matching cannot fail.

pub(crate) mod address;
mod compile;
mod defaults;
mod diagnostic;
mod embedded;
mod explain;
mod files;
mod keys;
mod level;
mod load;
mod loaded;
mod networks;
mod path;
mod read;
mod rule;
pub mod sources;
pub mod spec;
mod summary;
mod tree;
mod watch;
mod wildcards;
pub(crate) mod yaml;

pub(crate) use compile::compile;
pub use defaults::Defaults;
pub(crate) use diagnostic::{Diagnostic, Position};
pub use diagnostic::{Diagnostics, Severity};
pub(crate) use files::Selection;
pub use files::{Source, SourceFile};
pub(crate) use keys::{Key, Keys, Sequence, spelling};
pub use loaded::Loaded;
pub(crate) use networks::parse_range;
pub(crate) use path::{Counted, Path};
pub(crate) use read::values;
pub(crate) use rule::Rule;
pub(crate) use summary::RuleSummary;
pub use tree::Policy;
pub(crate) use tree::{Domain, Node, Selector};
pub use watch::Watcher;
