//! The examples in the manual work, and its lists are whole.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clap::Parser;
use penstock::cli::Cli;
use penstock::policy::{Defaults, Policy};
use penstock::service::Settings;

use crate::support::run;

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap()
}

fn pages() -> Vec<(PathBuf, String)> {
    let files = ["docs", "."]
        .into_iter()
        .flat_map(|folder| std::fs::read_dir(folder).unwrap())
        .map(|entry| entry.unwrap().path());
    files
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .map(|path| (path.clone(), read(path)))
        .collect()
}

/// The fenced blocks of one language.
fn blocks(language: &str) -> Vec<String> {
    let of_page = |(_, page): (_, String)| -> Vec<String> {
        page.split("```")
            .skip(1)
            .step_by(2)
            .filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned()))
            .collect()
    };
    pages().into_iter().flat_map(of_page).collect()
}

/// Splits as a shell does, up to a comment, a pipe or a redirection.
fn words(command: &str) -> Vec<&str> {
    let parts = command.split('\'').enumerate();
    let words = parts.flat_map(|(index, part)| {
        if index % 2 == 1 {
            vec![part]
        } else {
            part.split_whitespace().collect()
        }
    });
    words
        .take_while(|word| !["#", "|", ">", "&"].contains(word))
        .collect()
}

#[test]
fn policies_and_settings_load_without_a_warning() {
    let blocks = blocks("yaml");
    let policies: Vec<_> = blocks
        .iter()
        .filter(|block| block.lines().any(|line| line.starts_with("domain:")))
        .collect();
    let settings: Vec<_> = blocks
        .iter()
        .filter(|block| block.starts_with("# settings.yaml"))
        .collect();
    assert!(policies.len() >= 5 && settings.len() >= 2);
    policies.iter().for_each(|text| {
        assert_eq!(
            Policy::parse(text, &Defaults::default())
                .diagnostics
                .to_string(),
            "",
            "{text}"
        )
    });
    settings
        .iter()
        .for_each(|text| drop(crate::settings::load(text, &[]).unwrap()));
}

#[test]
fn commands_are_well_formed() {
    let text = pages()
        .into_iter()
        .map(|(_, page)| page)
        .collect::<String>()
        .replace("\\\n", " ");
    let commands: Vec<_> = text
        .lines()
        .map(str::trim_start)
        .filter(|line| line.starts_with("penstock "))
        .collect();
    assert!(commands.len() >= 10);
    for command in commands {
        Cli::try_parse_from(words(command))
            .map(drop)
            .unwrap_or_else(|error| panic!("{command}\n{error}"));
    }
}

#[test]
fn transcripts_show_what_is_printed() {
    let blocks = blocks("console");
    assert!(blocks.len() >= 3);
    for block in blocks {
        let (command, shown) = block.split_once('\n').unwrap();
        let printed = run(&words(command)[2..]).stdout;
        assert!(printed.starts_with(shown), "{command}\n{printed}");
    }
}

#[test]
fn links_lead_somewhere() {
    for (path, page) in pages() {
        for link in page
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap())
            .filter(|link| !link.contains("://"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                path.clone()
            } else {
                path.with_file_name(file)
            };
            let slug = |heading: &str| {
                heading
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace(|c: char| !c.is_alphanumeric() && c != '-', "")
            };
            let has_anchor = || {
                read(&target).lines().any(|line| {
                    line.starts_with('#') && slug(line.trim_start_matches(['#', ' '])) == anchor
                })
            };
            assert!(
                target.exists() && (anchor.is_empty() || has_anchor()),
                "{}: {link}",
                path.display()
            );
        }
    }
}

#[test]
fn every_setting_is_listed_with_its_default() {
    let page = read("docs/settings.md");
    for (key, default) in Settings::keys()
        .into_iter()
        .filter(|(key, _)| !key.starts_with("per_second_redis."))
    {
        let shown = match default {
            serde_json::Value::Null | serde_json::Value::Object(_) => String::new(),
            serde_json::Value::String(text) => format!("`{text}` "),
            other => format!("`{other}` "),
        };
        assert!(
            page.contains(&format!("| `{key}` | {shown}|")),
            "| `{key}` | {shown}|"
        );
    }
}

#[test]
fn every_metric_is_listed() {
    let names = |text: String| -> BTreeSet<String> {
        text.split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|word| word.len() > 9 && word.starts_with("penstock_"))
            .map(str::to_owned)
            .collect()
    };
    assert_eq!(
        names(read("docs/metrics.md")),
        names(read("src/telemetry/metrics.rs") + &read("src/limiter/meters/series.rs"))
    );
}

#[test]
fn the_schema_is_current() {
    assert!(
        read("docs/policy.schema.json") == run(&["schema"]).stdout,
        "run: cargo run -- schema > docs/policy.schema.json"
    );
}
