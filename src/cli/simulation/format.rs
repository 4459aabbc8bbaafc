//! The formats that a report can be printed in.

use anyhow::Result;

use super::text::Text;
use crate::cli::output::{json, say};
use crate::simulator::document::{Document, Html, Markdown, Report};

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
    Markdown,
    Html,
}

impl Format {
    pub(super) fn print(self, report: &(impl Report + serde::Serialize)) -> Result<()> {
        match self {
            Self::Text => say(Text::of(report)),
            Self::Json => json(report),
            Self::Markdown => say(Markdown::of(report)),
            Self::Html => say(Html::of(report)),
        }
    }
}
