//! Finds and reads a policy's files.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};

use super::{Diagnostics, Position};

/// For all files together.
const MAX_BYTES: u64 = 64 << 20;

/// A file, or a folder read with its subfolders in order of name.
#[derive(Clone, Debug)]
pub struct Source {
    pub path: PathBuf,
    pub selection: Selection,
}

/// What else is read, beyond a folder's `.yaml`, `.yml` and `.json` files.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    /// And a folder with no file is an empty policy.
    pub any_extension: bool,
    /// Names that start with one dot. Those with two are the inner folders of a mounted ConfigMap,
    /// and never read.
    pub hidden: bool,
    /// Beside a folder `config`, whatever is named `config.*`.
    pub siblings: bool,
}

#[derive(Clone, Debug)]
pub struct SourceFile {
    pub name: Arc<str>,
    pub bytes: Vec<u8>,
}

impl SourceFile {
    /// Later diagnostics are about this file.
    pub(crate) fn text(&self, diagnostics: &mut Diagnostics) -> Option<Cow<'_, str>> {
        diagnostics.enter(&self.name);
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&self.bytes);
        if !is_malformed {
            return Some(text);
        }
        let index = text
            .lines()
            .position(|line| line.contains(char::REPLACEMENT_CHARACTER));
        let at = Position {
            line: u32::try_from(index.unwrap_or_default() + 1).unwrap_or_default(),
            column: 1,
        };
        diagnostics.error(at, "this line is not UTF-8 text", "save the file as UTF-8");
        None
    }
}

/// Changes whenever the contents do, and is the same on every replica.
pub(super) fn version(files: &[SourceFile]) -> String {
    let mut hasher = blake3::Hasher::new();
    for file in files {
        hasher
            .update(&(file.bytes.len() as u64).to_le_bytes())
            .update(&file.bytes);
    }
    hasher.finalize().to_hex()[..12].to_owned()
}

impl Source {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            selection: Selection::default(),
        }
    }

    /// Links are followed, and a file that several lead to is listed once.
    pub(super) fn list(&self) -> impl Iterator<Item = Result<DirEntry, walkdir::Error>> {
        let (name, parent) = (
            self.path.file_name().unwrap_or_default(),
            self.path.parent(),
        );
        let parent =
            parent.filter(|parent| self.selection.siblings && !parent.as_os_str().is_empty());
        let wanted =
            move |entry: &DirEntry| match (entry.depth(), entry.file_name().as_encoded_bytes()) {
                (0, _) => true,
                (1, found) if parent.is_some() => {
                    matches!(
                        found.strip_prefix(name.as_encoded_bytes()),
                        Some([] | [b'.', ..])
                    )
                }
                (_, [b'.', rest @ ..]) => self.selection.hidden && !rest.starts_with(b"."),
                _ => true,
            };
        let walk = WalkDir::new(parent.unwrap_or(&self.path))
            .follow_links(true)
            .sort_by_file_name();
        let mut seen = HashSet::new();
        walk.into_iter().filter_entry(wanted).filter(move |entry| {
            let Ok(entry) = entry else { return true };
            // A pipe may be named outright. One in a folder would hang the read.
            let readable =
                entry.file_type().is_file() || (entry.depth() == 0 && !entry.file_type().is_dir());
            readable
                && entry
                    .path()
                    .canonicalize()
                    .map_or(true, |real| seen.insert(real))
        })
    }

    pub(crate) fn read(&self, diagnostics: &mut Diagnostics) -> Vec<SourceFile> {
        let (mut files, mut room, whole_file) = (Vec::new(), MAX_BYTES, Position::default());
        let unreadable = "check the path, and that this user may read it";
        for entry in self.list() {
            let path = entry
                .as_ref()
                .map_or_else(|error| error.path().unwrap_or(&self.path), DirEntry::path);
            let name: Arc<str> = path.display().to_string().into();
            diagnostics.enter(&name);
            if path != self.path && !self.selection.any_extension && !has_policy_extension(path) {
                diagnostics.warn(
                    whole_file,
                    "this file is not read",
                    "if it is a policy, end its name with .yaml",
                );
                continue;
            }
            match read_at_most(path, room) {
                Ok(Some(bytes)) => {
                    room -= bytes.len() as u64;
                    files.push(SourceFile { name, bytes });
                }
                Ok(None) => {
                    let message = format!("the policy is larger than {} MiB", MAX_BYTES >> 20);
                    diagnostics.error(
                        whole_file,
                        message,
                        "check the path, or cover many values with one wildcard",
                    );
                    return Vec::new();
                }
                Err(error) => {
                    diagnostics.error(whole_file, format!("cannot read it: {error}"), unreadable)
                }
            }
        }
        if files.is_empty() && !self.selection.any_extension && !diagnostics.has_errors() {
            diagnostics.enter(&self.path.display().to_string().into());
            diagnostics.error(
                whole_file,
                "the folder has no .yaml, .yml or .json file",
                "add one, or check the path",
            );
        }
        files
    }
}

pub(super) fn has_policy_extension(path: &Path) -> bool {
    path.extension().is_some_and(|found| {
        ["yaml", "yml", "json"]
            .iter()
            .any(|known| found.eq_ignore_ascii_case(known))
    })
}

/// `None` if there is more.
fn read_at_most(path: &Path, most: u64) -> std::io::Result<Option<Vec<u8>>> {
    let file = std::fs::File::open(path)?;
    // A buffer that grows leaves its old copies behind.
    let expected = file.metadata()?.len().min(most) + 1;
    let mut bytes = Vec::with_capacity(expected.try_into().unwrap_or(0));
    let length = file.take(most + 1).read_to_end(&mut bytes)?;
    Ok((length as u64 <= most).then_some(bytes))
}
