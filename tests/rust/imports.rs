//! Modules depend on each other in one direction only. The compiler allows circles, so this reads the source.
//!
//! Every path counts, in a `use` or in the code, except in unit tests and in a macro's arguments. Seen from outside, a
//! directory is one module. Seen from inside, its `mod.rs` is one more file.

#![cfg(test)]

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use mongo_locked_rig::root;
use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree};

/// The segments of a path. For a module they start below `crate`.
type Names = Vec<String>;

#[test]
fn no_crate_has_a_circle() {
    for package in root().join("crates").read_dir().unwrap() {
        let imports = imports(package.unwrap().file_name().to_str().unwrap());
        assert_no_circle(imports.into_iter().filter(|(from, _)| !is_unit_test(from)));
    }
}

#[test]
fn every_source_file_is_a_module() {
    for package in root().join("crates").read_dir().unwrap() {
        let files = files(&package.unwrap().path().join("src"), &[]);
        let text: Vec<_> =
            files.iter().map(|(file, module)| (module, std::fs::read_to_string(file).unwrap())).collect();
        for (file, module) in files.iter().filter(|(file, _)| !file.ends_with("main.rs")) {
            let Some((name, parent)) = module.split_last() else { continue };
            let mut parents = text.iter().filter(|(other, _)| **other == parent);
            let is_declared =
                parents.any(|(_, text)| text.contains(&format!("mod {name};")) || text.contains("path = "));
            assert!(is_declared, "nothing declares {}", file.display());
        }
    }
}

/// The compiler sees to it that a recipe uses only what the engine exports.
#[test]
fn the_layers_of_the_library_are_in_order_and_no_recipe_goes_around_the_engine() {
    let layers = ["runtime", "transport", "engine", "recipes", "api"];
    let layer =
        |module: &Names| layers.iter().position(|layer| module.first().is_some_and(|first| first == layer));
    for (from, to) in imports("mongo-locked").into_iter().filter(|(from, _)| !is_unit_test(from)) {
        let (Some(user), Some(used)) = (layer(&from), layer(&to)) else { continue };
        let goes_around = layers[user] == "recipes" && matches!(layers[used], "runtime" | "transport");
        assert!(used <= user && !goes_around, "{} imports {}", from.join("::"), to.join("::"));
    }
}

#[test]
fn wire_knows_nothing_of_the_client_and_alone_knows_mongodb() {
    for (file, module) in files(&root().join("crates/mongo-locked-core/src"), &[]) {
        // The crate's root only says where `bson` comes from.
        let Some(folder) = module.first().filter(|_| !is_unit_test(&module)) else { continue };
        let mut paths = Paths::default();
        paths.visit_file(&syn::parse_file(&std::fs::read_to_string(&file).unwrap()).unwrap());
        for path in paths.0 {
            let is_allowed = if folder == "wire" {
                ["wire", "request", "rules", "error", "bson"].contains(&&*absolute(&module, path.clone())[0])
            } else {
                !path.iter().any(|segment| segment == "bson" || segment == "mongodb")
            };
            assert!(is_allowed, "{} names {}", file.display(), path.join("::"));
        }
    }
}

/// Whether the module is a file of unit tests, which drive the crate as a whole.
fn is_unit_test(module: &Names) -> bool {
    module.iter().any(|segment| segment == "tests")
}

fn assert_no_circle(imports: impl IntoIterator<Item = (Names, Names)>) {
    let between_siblings = |(from, to): (Names, Names)| {
        let depth = from.iter().zip(&to).take_while(|(from, to)| from == to).count() + 1;
        [from, to]
            .map(|module| module.iter().take(depth).fold("crate".to_owned(), |path, name| path + "::" + name))
    };
    let mut left: BTreeSet<_> =
        imports.into_iter().map(between_siblings).filter(|[from, to]| from != to).collect();
    assert!(!left.is_empty(), "found no imports at all");
    // An import can be in a circle only if another leads to it, and another leads on from it.
    loop {
        let before = left.clone();
        left.retain(|[from, to]| {
            before.iter().any(|[_, end]| end == from) && before.iter().any(|[start, _]| start == to)
        });
        if left == before {
            break;
        }
    }
    let lines: Vec<_> = left.iter().map(|import| import.join(" -> ")).collect();
    assert!(lines.is_empty(), "these imports form circles:\n{}", lines.join("\n"));
}

/// Each module of the crate, with each module that it names.
fn imports(package: &str) -> Vec<(Names, Names)> {
    let files = files(&root().join("crates").join(package).join("src"), &[]);
    let mut imports = Vec::new();
    for (file, module) in &files {
        let mut paths = Paths::default();
        paths.visit_file(&syn::parse_file(&std::fs::read_to_string(file).unwrap()).unwrap());
        for path in paths.0 {
            let path = absolute(module, path);
            let owners = files.values().filter(|owner| path.starts_with(owner));
            imports.push((module.clone(), owners.max_by_key(|owner| owner.len()).unwrap().clone()));
        }
    }
    imports
}

/// The source files in `directory`, each with the module that it is.
fn files(directory: &Path, parent: &[String]) -> BTreeMap<PathBuf, Names> {
    let mut found = BTreeMap::new();
    for path in directory.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = match path.file_stem().unwrap().to_str().unwrap() {
            "lib" | "mod" => None,
            // Each pair is one module, which `#[path]` picks by platform.
            "unix" | "windows" => Some("os"),
            "native" | "wasm" => parent.is_empty().then_some("exports"),
            name => Some(name),
        };
        let module: Names = parent.iter().cloned().chain(name.map(str::to_owned)).collect();
        if path.is_dir() {
            found.extend(files(&path, &module));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            found.insert(path, module);
        }
    }
    found
}

/// A path into another crate comes out as an item of `module` itself, which does no harm.
fn absolute(module: &Names, path: Names) -> Names {
    path.into_iter().fold(module.clone(), |mut absolute, segment| {
        match &*segment {
            "crate" => absolute.clear(),
            "super" => drop(absolute.pop()),
            "self" => {}
            _ => absolute.push(segment),
        }
        absolute
    })
}

/// The paths in one file, as they are written.
#[derive(Default)]
struct Paths(Vec<Names>);

impl Paths {
    fn add_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_tree(&with(&path.ident), &path.tree),
            UseTree::Group(group) => group.items.iter().for_each(|tree| self.add_tree(prefix, tree)),
            UseTree::Name(name) => self.0.push(with(&name.ident)),
            UseTree::Rename(rename) => self.0.push(with(&rename.ident)),
            UseTree::Glob(_) => self.0.push(prefix.to_vec()),
        }
    }
}

impl Visit<'_> for Paths {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        // A single name is a variable or the like, even if a module has that name too.
        if path.segments.len() > 1 {
            self.0.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        if item.ident != "tests" {
            visit::visit_item_mod(self, item);
        }
    }
}
