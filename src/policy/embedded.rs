//! Finds the policies that stand as text inside ConfigMaps, other manifests and Helm values.
//!
//! Only commands do this. The service gets such a policy as files.

use std::path::Path;

use super::defaults::Defaults;
use super::diagnostic::{Diagnostics, Position};
use super::files::{Source, SourceFile, has_policy_extension};
use super::loaded::Loaded;
use super::tree::Policy;
use super::yaml::{self, Kind, Yaml};
use crate::model::text::quoted;

/// Keys at the top of Helm values, or of a file for Kustomize.
const OF_OTHER_FILES: [&str; 5] = ["policy", "settings", "replicas", "image", "resources"];

impl Policy {
    /// Loads the source's plain files as one policy, and each mapping of files inside its others as
    /// another. Each comes with a name that says where it is.
    pub(crate) fn load_all(source: &Source, defaults: &Defaults) -> Vec<(String, Loaded)> {
        let mut diagnostics = Diagnostics::default();
        let mut plain = Vec::new();
        let mut policies = Vec::new();
        for file in source.read(&mut diagnostics) {
            match Wrapper::of(&file) {
                Some(wrapper) => policies.extend(wrapper.load(source, defaults)),
                None => plain.push(file),
            }
        }
        if !plain.is_empty() || diagnostics.has_errors() {
            let name = source.path.display().to_string();
            policies.insert(0, (name, Self::from_files(plain, defaults, diagnostics)));
        }
        policies
    }
}

/// A file of manifests or values.
struct Wrapper<'a> {
    file: &'a SourceFile,
    text: String,
    /// Each maps the names of one policy's files to their texts.
    mappings: Vec<Yaml>,
    /// Where a plain policy stands among the manifests.
    stray: Option<Position>,
}

impl<'a> Wrapper<'a> {
    fn of(file: &'a SourceFile) -> Option<Self> {
        // A file that cannot be read here gets its errors as a plain one.
        let mut unheard = Diagnostics::default();
        let text = file.text(&mut unheard)?;
        // This spares a large policy from being parsed twice.
        if starts_a_line(&text, "descriptors") && !starts_a_line(&text, "apiVersion") {
            return None;
        }
        let documents = yaml::parse_all(&text, &mut unheard)?;
        let mut mappings = Vec::new();
        for document in &documents {
            find_mappings(document, &[], &mut mappings);
        }
        let has = |keys: &[&str]| documents.iter().any(|document| has_one_of(document, keys));
        let has_other_content = !mappings.is_empty() || (has(&OF_OTHER_FILES) && !has(&["domain"]));
        let is_a_wrapper = has(&["apiVersion"]) || (has_other_content && !has(&["descriptors"]));
        let is_stray = |document: &&Yaml| {
            has_one_of(document, &["descriptors"]) && !has_one_of(document, &["apiVersion"])
        };
        let stray = documents.iter().find(is_stray).map(|document| document.at);
        is_a_wrapper.then(|| Self {
            file,
            text: text.into_owned(),
            mappings,
            stray,
        })
    }

    fn load(&self, source: &Source, defaults: &Defaults) -> Vec<(String, Loaded)> {
        let lines: Vec<_> = self.text.lines().collect();
        let load = |mapping: &Yaml| {
            let mut diagnostics = Diagnostics::default();
            diagnostics.enter(&self.file.name);
            let (mut files, mut indent) = (Vec::new(), 0);
            for (name, value) in mapping.pairs() {
                let (name, text) = (
                    name.text().unwrap_or_default(),
                    value.text().unwrap_or_default(),
                );
                let is_read =
                    source.selection.any_extension || has_policy_extension(Path::new(name));
                if is_read && matches!(value.kind, Kind::Map | Kind::List) {
                    diagnostics.enter(&self.file.name);
                    let message = format!("{} must be text", quoted(name));
                    diagnostics.error(value.at, message, "put `|` after its name");
                    continue;
                } else if !is_read && is_a_policy(text) {
                    let message =
                        format!("the service would not read a file named {}", quoted(name));
                    diagnostics.warn(value.at, message, "end its name with .yaml");
                } else if !is_read {
                    continue;
                }
                let (file, columns) = self.inner_file(name, &value, &lines);
                files.push(file);
                indent = columns.unwrap_or(indent);
            }
            let mut loaded = Policy::from_files(files, defaults, diagnostics);
            loaded.diagnostics.indent(indent);
            (format!("{}:{}", self.file.name, mapping.at.line), loaded)
        };
        let refuse = |at: Position| {
            let mut diagnostics = Diagnostics::default();
            diagnostics.enter(&self.file.name);
            let fix = "put it in a ConfigMap, or in a file of its own";
            diagnostics.error(at, "this policy stands among manifests", fix);
            let loaded = Policy::from_files(Vec::new(), defaults, diagnostics);
            (format!("{}:{}", self.file.name, at.line), loaded)
        };
        self.mappings
            .iter()
            .map(load)
            .chain(self.stray.map(refuse))
            .collect()
    }

    /// A block of text gets empty lines above it, so that errors name the lines of the file round it.
    /// Also returns its indent. Any other text can only be named by its key.
    fn inner_file(&self, name: &str, value: &Yaml, lines: &[&str]) -> (SourceFile, Option<u32>) {
        let text = value.text().unwrap_or_default();
        let starts_at = |above: &usize| {
            let outer = lines.iter().skip(*above).take(text.lines().count());
            outer
                .map(|line| line.trim())
                .eq(text.lines().map(str::trim))
        };
        let line = value.at.line as usize;
        let Some(above) = [line.saturating_sub(1), line].into_iter().find(starts_at) else {
            let name = format!("{}[{name}]", self.file.name).into();
            return (
                SourceFile {
                    name,
                    bytes: text.into(),
                },
                None,
            );
        };
        let mut pairs = text.lines().zip(lines.iter().skip(above));
        let indent = pairs
            .find(|(inner, _)| !inner.is_empty())
            .map(|(inner, outer)| outer.len().saturating_sub(inner.len()));
        let file = SourceFile {
            name: self.file.name.clone(),
            bytes: ("\n".repeat(above) + text).into(),
        };
        (file, indent.and_then(|indent| indent.try_into().ok()))
    }
}

/// `keys` are the last two that led to this value.
fn find_mappings(yaml: &Yaml, keys: &[&str], found: &mut Vec<Yaml>) {
    if yaml.kind != Kind::Map {
        return yaml
            .items()
            .for_each(|item| find_mappings(&item, &[], found));
    }
    let is_the_charts = keys == ["policy", "files"] && yaml.pairs().next().is_some();
    let holds_a_policy = |(name, value): (Yaml, Yaml)| {
        let is_a_file = has_policy_extension(Path::new(name.text().unwrap_or_default()));
        let lacks_its_bar = is_a_file && has_one_of(&value, &["descriptors"]);
        lacks_its_bar || value.text().is_some_and(is_a_policy)
    };
    if is_the_charts || yaml.pairs().any(holds_a_policy) {
        return found.push(yaml.clone());
    }
    // kubectl keeps a copy of the whole manifest in an annotation.
    for (key, value) in yaml
        .pairs()
        .filter(|(key, _)| key.text() != Some("metadata"))
    {
        let last = keys.last().copied().unwrap_or_default();
        find_mappings(&value, &[last, key.text().unwrap_or_default()], found);
    }
}

/// It may have misspelt keys, or not be YAML at all. Other programs' files have a `domain` too.
fn is_a_policy(text: &str) -> bool {
    let in_small_letters = text.to_lowercase();
    let speaks_of = |word| in_small_letters.contains(word);
    if !["descriptor", "rate_limit", "requests_per_unit"]
        .into_iter()
        .any(speaks_of)
    {
        return false;
    }
    let documents = yaml::parse_all(text, &mut Diagnostics::default()).unwrap_or_default();
    let has = |key| {
        starts_a_line(text, key)
            || documents
                .iter()
                .any(|document| has_one_of(document, &[key]))
    };
    has("descriptors") || has("domain") || (speaks_of("requests_per_unit:") && !has("apiVersion"))
}

fn has_one_of(yaml: &Yaml, keys: &[&str]) -> bool {
    yaml.pairs()
        .any(|(key, _)| keys.contains(&key.text().unwrap_or_default()))
}

fn starts_a_line(text: &str, key: &str) -> bool {
    let mut rests = text.lines().filter_map(|line| line.strip_prefix(key));
    rests.any(|rest| rest.starts_with(':'))
}
