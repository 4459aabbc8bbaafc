//! Where a written configuration goes.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::output::{Format, json, say};
use crate::connect::Configuration;

#[derive(clap::Args)]
pub(super) struct Destination {
    /// Write the files into this folder instead of printing them; none is overwritten
    #[arg(long, value_name = "FOLDER", conflicts_with = "format")]
    output: Option<PathBuf>,
    #[arg(long, default_value = "text")]
    format: Format,
}

impl Destination {
    pub(super) fn prints_text(&self) -> bool {
        self.output.is_none() && self.format == Format::Text
    }

    pub(super) fn deliver(&self, configuration: &Configuration) -> Result<()> {
        if let Some(folder) = &self.output {
            return write_into(folder, configuration);
        }
        if self.format == Format::Json {
            return json(configuration);
        }
        let texts: Vec<_> = configuration
            .files
            .iter()
            .map(|file| file.text.trim_end())
            .collect();
        say(texts.join("\n---\n"))
    }
}

fn write_into(folder: &Path, configuration: &Configuration) -> Result<()> {
    for file in &configuration.files {
        let path = folder.join(file.name);
        ensure!(
            !path.exists(),
            "{} exists already; remove it, or choose another folder",
            path.display()
        );
    }
    for file in &configuration.files {
        let path = folder.join(file.name);
        let written = std::fs::create_dir_all(folder)
            .and_then(|()| File::create_new(&path)?.write_all(file.text.as_bytes()));
        written.with_context(|| format!("cannot write {}", path.display()))?;
        say(format_args!("Wrote {}", path.display()))?;
    }
    for note in &configuration.notes {
        say(format_args!("Note: {note}"))?;
    }
    Ok(())
}
