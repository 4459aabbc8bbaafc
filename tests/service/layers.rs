//! The shape of `src/`: no folder imports upward, and no files import each other.

use std::collections::{BTreeMap, BTreeSet};

use syn::visit::Visit;
use syn::{Item, UseTree};

/// A file by its module's path, such as `["store", "redis", "lane"]`.
type Module = Vec<String>;

/// What one file names of the rest of the crate, each as a path from the crate's root.
#[derive(Default)]
struct Imports {
    module: Module,
    used: Vec<Vec<String>>,
    /// These are what the file's `pub use` lines pass on, by name.
    passed_on: BTreeMap<String, Vec<String>>,
}

impl Imports {
    /// A path that starts with any other word may be a child module's, or else is another crate's.
    fn absolute(&self, path: &[String]) -> Vec<String> {
        let mut absolute = self.module.clone();
        for segment in path {
            match segment.as_str() {
                "crate" => absolute.clear(),
                "super" => drop(absolute.pop()),
                "self" => {}
                _ => absolute.push(segment.clone()),
            }
        }
        absolute
    }
}

fn paths_of(tree: &UseTree, prefix: &[String]) -> Vec<Vec<String>> {
    let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
    match tree {
        UseTree::Path(path) => paths_of(&path.tree, &with(&path.ident)),
        UseTree::Name(name) => vec![with(&name.ident)],
        UseTree::Rename(rename) => vec![with(&rename.ident)],
        UseTree::Glob(_) => vec![prefix.to_vec()],
        UseTree::Group(group) => group
            .items
            .iter()
            .flat_map(|item| paths_of(item, prefix))
            .collect(),
    }
}

impl Visit<'_> for Imports {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Mod(unit_tests) if unit_tests.ident == "tests" => {}
            Item::Use(line) => {
                for path in paths_of(&line.tree, &[]) {
                    let absolute = self.absolute(&path);
                    if !matches!(line.vis, syn::Visibility::Inherited) {
                        self.passed_on
                            .insert(path[path.len() - 1].clone(), absolute.clone());
                    }
                    self.used.push(absolute);
                }
            }
            other => syn::visit::visit_item(self, other),
        }
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        let segments: Vec<_> = path
            .segments
            .iter()
            .map(|segment| segment.ident.to_string())
            .collect();
        if segments.len() > 1 {
            self.used.push(self.absolute(&segments));
        }
        syn::visit::visit_path(self, path);
    }
}

/// For each file, the other files that define what it names.
fn dependencies() -> BTreeMap<Module, BTreeSet<Module>> {
    let mut files = BTreeMap::new();
    for entry in walkdir::WalkDir::new("src").min_depth(2) {
        let path = entry.unwrap().into_path();
        let Some(name) = path.to_str().unwrap().strip_suffix(".rs") else {
            continue;
        };
        let module: Module = name
            .trim_end_matches("/mod")
            .split('/')
            .skip(1)
            .map(str::to_owned)
            .collect();
        let mut imports = Imports {
            module: module.clone(),
            ..Imports::default()
        };
        imports.visit_file(&syn::parse_file(&std::fs::read_to_string(&path).unwrap()).unwrap());
        files.insert(module, imports);
    }
    let of_file = |(module, imports): (&Module, &Imports)| {
        let homes = imports.used.iter().map(|path| home_of(path, &files));
        (
            module.clone(),
            homes.filter(|home| home != module).collect(),
        )
    };
    files.iter().map(of_file).collect()
}

/// The file that defines what the path names, following `pub use`.
fn home_of(path: &[String], files: &BTreeMap<Module, Imports>) -> Module {
    let length = (1..=path.len())
        .rfind(|length| files.contains_key(&path[..*length]))
        .unwrap();
    let (module, rest) = path.split_at(length);
    match rest
        .first()
        .and_then(|name| files[module].passed_on.get(name))
    {
        Some(origin) if origin != path => home_of(origin, files),
        _ => module.to_vec(),
    }
}

/// The folders in the order of the table in the manual, the top one first.
fn layers() -> Vec<&'static str> {
    let rows = include_str!("../../docs/architecture.md").lines();
    rows.filter_map(|row| Some(row.strip_prefix("| `")?.split_once("/` |")?.0))
        .collect()
}

#[test]
fn no_folder_imports_upward() {
    let layers = layers();
    let height = |module: &Module| {
        let position = layers.iter().rev().position(|layer| *layer == module[0]);
        position.unwrap_or_else(|| panic!("docs/architecture.md does not list {}/", module[0]))
    };
    let mut across_folders = 0;
    for (module, used) in dependencies() {
        for other in used {
            assert!(
                height(&other) <= height(&module),
                "{module:?} imports {other:?}"
            );
            across_folders += usize::from(other[0] != module[0]);
        }
    }
    assert!(across_folders > 100, "the imports were not found");
}

#[test]
fn no_files_import_each_other_even_through_others() {
    // A file that imports none of those that are left cannot be part of a circle.
    let mut left = dependencies();
    while let Some((leaf, _)) = left
        .iter()
        .find(|(_, used)| used.iter().all(|other| !left.contains_key(other)))
    {
        left.remove(&leaf.clone());
    }
    // Each one that is left imports another, so following the imports leads into a circle.
    let next = |module: &&Module| left[*module].iter().find(|other| left.contains_key(*other));
    let trail = std::iter::successors(left.keys().next(), next);
    let trail: Vec<_> = trail.take(12).map(|module| module.join("/")).collect();
    assert!(trail.is_empty(), "{}", trail.join(" -> "));
}
