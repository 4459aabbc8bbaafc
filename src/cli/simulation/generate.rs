//! `generate`: one limit as a gateway's configuration.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::algorithm::Algorithm;
use crate::cli::output::{Format, json, say};
use crate::simulator::Allowance;
use crate::simulator::generate::{Site, Target};

/// Write one limit as configuration for Penstock, Envoy, NGINX or redis-cell
///
/// A note at the top says where the target cannot express the limit exactly.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  penstock generate penstock --limit 100 --period 1m --burst 20 --header x-api-key --output gateway/
  penstock generate nginx --limit 10 --period 1s --algorithm leaky_bucket
  penstock generate redis-cell --limit 20 --period 60s")]
pub(in crate::cli) struct Generate {
    target: Target,
    #[command(flatten)]
    allowance: Allowance,
    #[arg(long, default_value = "gcra")]
    algorithm: Algorithm,
    #[command(flatten)]
    site: Site,
    /// Write the files into this folder instead of printing them; none is overwritten
    #[arg(long, value_name = "FOLDER", conflicts_with = "format")]
    output: Option<PathBuf>,
    #[arg(long, default_value = "text")]
    format: Format,
}

impl Generate {
    pub(crate) fn run(&self) -> Result<()> {
        let configuration = self
            .target
            .generate(&self.allowance, self.algorithm, &self.site)?;
        let Some(folder) = &self.output else {
            let texts: Vec<_> = configuration
                .files
                .iter()
                .map(|file| file.text.trim_end())
                .collect();
            return if self.format == Format::Json {
                json(&configuration)
            } else {
                say(texts.join("\n---\n"))
            };
        };
        let files: Vec<_> = configuration
            .files
            .iter()
            .map(|file| (folder.join(file.name), &file.text))
            .collect();
        for (path, _) in &files {
            ensure!(
                !path.exists(),
                "{} exists already; remove it, or choose another folder",
                path.display()
            );
        }
        for (path, text) in files {
            let written = std::fs::create_dir_all(folder)
                .and_then(|()| File::create_new(&path)?.write_all(text.as_bytes()));
            written.with_context(|| format!("cannot write {}", path.display()))?;
            say(format_args!("Wrote {}", path.display()))?;
        }
        configuration
            .notes
            .iter()
            .try_for_each(|note| say(format_args!("Note: {note}")))
    }
}
