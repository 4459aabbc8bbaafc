//! What is written for a proxy.

use serde::Serialize;

#[derive(Debug, Serialize)]
pub(crate) struct Configuration {
    pub files: Vec<File>,
    /// Where the proxy cannot do what was asked.
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct File {
    pub name: &'static str,
    pub text: String,
}

impl Configuration {
    /// Repeats the notes as comments at the top of the first file.
    pub(crate) fn write_notes(&mut self) {
        let comment = |note: &String| format!("# Note: {note}\n");
        let comments: String = self.notes.iter().map(comment).collect();
        if let Some(first) = self.files.first_mut() {
            first.text.insert_str(0, &comments);
        }
    }
}
