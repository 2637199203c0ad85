//! Compares the public Rust surface with `tests/surface/rust.txt`, so that a change to it shows in a diff.
//! `UPDATE_SURFACE=1` rewrites the listing.
//!
//! Rustdoc's JSON needs nightly, so this reads the source: the crate exports only through `pub use` in `lib.rs`, and
//! `testing::TestStore`.

#![cfg(test)]

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use mongo_locked_rig::root;
use syn::{Attribute, Expr, Fields, ImplItem, Item, ItemImpl, Lit, Type, UseTree, Visibility, parse_quote};

#[test]
fn the_listing_is_current() {
    let (path, actual) = (root().join("tests/surface/rust.txt"), items() + &macro_keys());
    if std::env::var_os("UPDATE_SURFACE").is_some() {
        fs::write(&path, &actual).unwrap();
    }
    let listed = fs::read_to_string(&path).unwrap().replace("\r\n", "\n");
    let difference = listed.lines().zip(actual.lines()).find(|(listed, actual)| listed != actual);
    assert!(
        listed == actual,
        "the surface changed at {difference:?}; run with UPDATE_SURFACE=1 and read the diff"
    );
}

fn items() -> String {
    let source = root().join("crates/mongo-locked/src");
    let mut exports = BTreeMap::new();
    for item in parse(&source.join("lib.rs")) {
        match item {
            Item::Use(item) if is_public(&item.vis, &item.attrs) => {
                collect(&item.tree, &source, &mut exports);
            }
            Item::Mod(item) if is_public(&item.vis, &item.attrs) => {
                assert_eq!(item.ident, "testing", "cannot list another module");
                exports.insert("TestStore".to_owned(), source.join("testing.rs"));
            }
            Item::Mod(_) => {}
            _ => panic!("lib.rs should have only modules and re-exports"),
        }
    }
    // The other layers have private types with the same names, and add no methods to the public ones.
    let mut files = sources(&source.join("api"));
    // What the macro expands to is hidden, though it implements traits for `Result` and `Lease`.
    let hidden = ["attribute/invocation.rs", "attribute/escape.rs", "attribute/probes.rs"];
    files.retain(|file| !hidden.iter().any(|name| file.ends_with(name)));
    files.extend(exports.values().filter(|file| !file.starts_with(source.join("api"))).cloned());
    // The conversion of `Error` into the driver's error.
    files.push(root().join("crates/mongo-locked-core/src/wire/failure.rs"));
    // By name, so that moving a file does not reorder the listing.
    files.sort_by_key(|file| (file.file_name().map(ToOwned::to_owned), file.clone()));
    files.dedup();
    let all: Vec<_> = files.iter().flat_map(|file| parse(file)).flat_map(with_shared_methods).collect();

    let listing = |(name, file): (&String, &PathBuf)| {
        let definition = parse(file).into_iter().find_map(|item| definition(item, name));
        let blocks = all.iter().filter_map(|item| match item {
            Item::Impl(block) if owner(block, |name| exports.contains_key(name)).as_ref() == Some(name) => {
                public_part(block.clone())
            }
            _ => None,
        });
        let items =
            [definition.unwrap_or_else(|| panic!("cannot list {name}"))].into_iter().chain(blocks).collect();
        let mut file: syn::File = parse_quote!();
        file.items = items;
        prettyplease::unparse(&file)
            .replace(",\n    {}\n", ";\n")
            .replace(" {}\n", ";\n")
            .replace("(mut self", "(self")
            .replace("  mut ", "  ")
            .replace(", mut ", ", ")
            + "\n"
    };
    exports.iter().map(listing).collect()
}

/// Notes the file of each name in a `use self::...`.
fn collect(tree: &UseTree, module: &Path, exports: &mut BTreeMap<String, PathBuf>) {
    match tree {
        UseTree::Path(path) if path.ident == "mongo_locked_macros" => {}
        UseTree::Path(path) if path.ident == "mongo_locked_core" => {
            collect(&path.tree, &root().join("crates/mongo-locked-core/src"), exports);
        }
        UseTree::Path(path) if path.ident == "self" => collect(&path.tree, module, exports),
        UseTree::Path(path) => collect(&path.tree, &module.join(path.ident.to_string()), exports),
        UseTree::Group(group) => group.items.iter().for_each(|tree| collect(tree, module, exports)),
        UseTree::Name(name) => {
            let file = Some(module.with_extension("rs")).filter(|file| file.exists());
            let file = file.unwrap_or_else(|| module.join("mod.rs"));
            // The engine's `mod.rs` exports what its files define.
            let mut inner = BTreeMap::new();
            for item in parse(&file) {
                if let Item::Use(item @ syn::ItemUse { vis: Visibility::Public(_), .. }) = item {
                    collect(&item.tree, module, &mut inner);
                }
            }
            exports.insert(name.ident.to_string(), inner.remove(&name.ident.to_string()).unwrap_or(file));
        }
        UseTree::Glob(_) | UseTree::Rename(_) => panic!("lib.rs should export each item by its own name"),
    }
}

fn definition(mut item: Item, wanted: &str) -> Option<Item> {
    let (name, attributes) = match &mut item {
        Item::Struct(item) => {
            let is_private = |field: &syn::Field| !is_public(&field.vis, &field.attrs);
            if item.fields.iter().all(is_private) {
                item.fields = Fields::Unit;
            }
            // Users can neither build such a struct nor name all its fields, so a hidden one is no part of the surface.
            let is_open = item.attrs.iter().any(|attribute| attribute.path().is_ident("non_exhaustive"));
            if let (true, Fields::Named(fields)) = (is_open, &mut item.fields) {
                fields.named = fields.named.iter().filter(|field| !is_private(field)).cloned().collect();
            }
            for field in &mut item.fields {
                assert!(!is_private(field), "{} mixes public and private fields", item.ident);
                keep_contract(&mut field.attrs);
            }
            (&item.ident, &mut item.attrs)
        }
        Item::Enum(item) => {
            for variant in &mut item.variants {
                keep_contract(&mut variant.attrs);
                variant.fields.iter_mut().for_each(|field| keep_contract(&mut field.attrs));
            }
            (&item.ident, &mut item.attrs)
        }
        Item::Fn(item) => {
            item.block.stmts.clear();
            (&item.sig.ident, &mut item.attrs)
        }
        Item::Trait(item) => {
            item.items.clear();
            (&item.ident, &mut item.attrs)
        }
        Item::Type(item) => (&item.ident, &mut item.attrs),
        _ => return None,
    };
    keep_contract(attributes);
    (name == wanted).then_some(item)
}

/// The exported type that an `impl` is for, or that it converts from.
fn owner(block: &ItemImpl, is_exported: impl Fn(&str) -> bool) -> Option<String> {
    let mut types = vec![&*block.self_ty];
    if let Some(syn::PathArguments::AngleBracketed(generics)) =
        block.trait_.as_ref().and_then(|(path, _)| path.segments.last()).map(|name| &name.arguments)
    {
        types.extend(generics.args.iter().filter_map(|argument| match argument {
            syn::GenericArgument::Type(argument) => Some(argument),
            _ => None,
        }));
    }
    let name = |ty: &Type| match ty {
        Type::Path(ty) => ty.path.segments.last().map(|name| name.ident.to_string()),
        _ => None,
    };
    types.into_iter().filter_map(name).find(|name| is_exported(name))
}

fn public_part(mut block: ItemImpl) -> Option<Item> {
    let is_trait = block.trait_.is_some();
    keep_contract(&mut block.attrs);
    block.items = block.items.into_iter().flat_map(with_blocking_forms).collect();
    block.items.retain_mut(|item| {
        let (visibility, attributes) = match item {
            ImplItem::Fn(item) => {
                item.block.stmts.clear();
                (&item.vis, &mut item.attrs)
            }
            ImplItem::Const(item) => (&item.vis, &mut item.attrs),
            _ => return true,
        };
        let keep = is_public(visibility, attributes);
        keep_contract(attributes);
        keep
    });
    (is_trait || !block.items.is_empty()).then_some(Item::Impl(block))
}

/// The blocks that a call of `impl_for!(A, B => { .. })` stands for.
fn with_shared_methods(item: Item) -> Vec<Item> {
    let call = match &item {
        Item::Macro(call) if call.mac.path.is_ident("impl_for") => call.mac.tokens.to_string(),
        _ => return vec![item],
    };
    let (names, methods) = call.split_once("=>").unwrap();
    names.split(',').map(|name| syn::parse_str(&format!("impl {name} {methods}")).unwrap()).collect()
}

/// The methods that a call of `blocking!` stands for. Each row of that is `SIGNATURE = original;`.
fn with_blocking_forms(item: ImplItem) -> Vec<ImplItem> {
    let ImplItem::Macro(call) = item else { return vec![item] };
    let method = |signature: &str| syn::parse_str(&format!("pub {signature} {{}}")).unwrap();
    let rows = call.mac.tokens.to_string().replace("self : & Self", "&self").replace("self : Self", "self");
    rows.split_terminator(';').map(|row| method(row.rsplit_once('=').unwrap().0)).collect()
}

fn is_public(visibility: &Visibility, attributes: &[Attribute]) -> bool {
    let hides = |attribute: &Attribute| {
        attribute.path().is_ident("doc")
            && attribute.parse_args::<syn::Ident>().is_ok_and(|word| word == "hidden")
    };
    matches!(visibility, Visibility::Public(_)) && !attributes.iter().any(hides)
}

fn keep_contract(attributes: &mut Vec<Attribute>) {
    const CONTRACT: [&str; 4] = ["cfg", "deprecated", "derive", "non_exhaustive"];
    attributes.retain(|attribute| CONTRACT.iter().any(|name| attribute.path().is_ident(name)));
}

/// The examples in the table by which the macro knows its keys.
fn macro_keys() -> String {
    let table =
        parse(&root().join("crates/mongo-locked-macros/src/keys.rs")).into_iter().find_map(
            |item| match item {
                Item::Const(item) if item.ident == "KEYS" => Some(*item.expr),
                _ => None,
            },
        );
    let Some(Expr::Reference(table)) = table else { panic!("the macro has no table of keys") };
    let Expr::Array(table) = *table.expr else { panic!("the keys should be an array") };
    let example = |row: &Expr| {
        let Expr::Tuple(row) = row else { panic!("a row should be a key and an example") };
        let Expr::Lit(syn::ExprLit { lit: Lit::Str(example), .. }) = &row.elems[1] else {
            panic!("an example should be a literal")
        };
        ["    ", &example.value(), ",\n"].concat()
    };
    format!("#[mongo_locked(\n    name,\n{})]\n", table.elems.iter().map(example).collect::<String>())
}

fn sources(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

fn parse(file: &Path) -> Vec<Item> {
    syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap().items
}
