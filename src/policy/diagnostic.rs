//! Errors and warnings about a policy, each with its place and its fix.

use std::fmt;
use std::sync::Arc;

/// Counted from 1. Line 0 means the file as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Diagnostic {
    pub file: Arc<str>,
    pub at: Position,
    pub severity: Severity,
    pub message: String,
    pub fix: String,
}

/// `file:line:column`, as editors understand it.
pub(super) fn place(file: &str, at: Position) -> String {
    let file = crate::model::text::printable(file, 400);
    if at.line == 0 {
        file
    } else {
        format!("{file}:{}:{}", at.line, at.column)
    }
}

impl Diagnostic {
    /// The place and the reason, for where no value from the policy may go, since it may be a secret.
    pub(crate) fn without_values(&self) -> String {
        let quotes_a_key = self.message.starts_with("unknown key");
        let mask = |(index, piece): (usize, &'_ str)| {
            let is_a_word = piece.len() <= 20
                && piece
                    .bytes()
                    .all(|byte| byte.is_ascii_lowercase() || byte == b'_');
            let is_shown = index % 2 == 0
                || quotes_a_key
                || (index == 1 && is_a_word && self.message.starts_with('`'));
            if is_shown {
                piece.to_owned()
            } else {
                "…".to_owned()
            }
        };
        let pieces: Vec<_> = self.message.split('`').enumerate().map(mask).collect();
        format!("{}: {}", place(&self.file, self.at), pieces.join("`"))
    }

    /// For logs.
    pub fn on_one_line(&self) -> String {
        format!(
            "{}: {} (fix: {})",
            place(&self.file, self.at),
            self.message,
            self.fix
        )
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = if self.severity == Severity::Error {
            "error"
        } else {
            "warning"
        };
        write!(
            formatter,
            "{}: {severity}: {}\n  fix: {}",
            place(&self.file, self.at),
            self.message,
            self.fix
        )
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Diagnostics {
    found: Vec<Diagnostic>,
    /// The file that the next ones are about.
    file: Arc<str>,
}

impl Diagnostics {
    pub(crate) fn enter(&mut self, file: &Arc<str>) {
        self.file = file.clone();
    }

    pub(crate) fn error(
        &mut self,
        at: Position,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) {
        self.push(Severity::Error, at, message.into(), fix.into());
    }

    pub(super) fn warn(
        &mut self,
        at: Position,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) {
        self.push(Severity::Warning, at, message.into(), fix.into());
    }

    fn push(&mut self, severity: Severity, at: Position, message: String, fix: String) {
        self.found.push(Diagnostic {
            file: self.file.clone(),
            at,
            severity,
            message,
            fix,
        });
    }

    /// For those of a text that stands so many columns deep in its file.
    pub(super) fn indent(&mut self, columns: u32) {
        for diagnostic in &mut self.found {
            diagnostic.at.column += columns;
        }
    }

    /// Puts them in reading order. A fault behind a YAML anchor is met once for each use, and kept
    /// once.
    pub(super) fn tidy(&mut self) {
        self.found.sort();
        self.found.dedup();
    }

    pub fn iter(&self) -> impl Iterator<Item = &Diagnostic> {
        self.found.iter()
    }

    pub fn of(&self, severity: Severity) -> impl Iterator<Item = &Diagnostic> {
        self.iter()
            .filter(move |diagnostic| diagnostic.severity == severity)
    }

    pub fn has_errors(&self) -> bool {
        self.of(Severity::Error).next().is_some()
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(
            &self
                .iter()
                .map(Diagnostic::to_string)
                .collect::<Vec<_>>()
                .join("\n"),
        )
    }
}

impl std::error::Error for Diagnostics {}
