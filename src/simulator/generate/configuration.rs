//! What is written for a gateway.

use serde::Serialize;

#[derive(Debug, Serialize)]
pub(crate) struct Configuration {
    pub files: Vec<File>,
    /// Where the target differs from the limit that was asked for. The first file repeats them as
    /// comments.
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct File {
    pub name: &'static str,
    pub text: String,
}
