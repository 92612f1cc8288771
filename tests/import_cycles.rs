//! Checks that no files or folders of a crate import each other in a circle. Cargo already keeps
//! the crates themselves in layers. Tests may import what they like.
//!
//! The check follows paths through re-exports, glob imports and the bodies of macros. It knows no
//! types, so it cannot see which file defines a method that is called with a dot.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use petgraph::{algo::tarjan_scc, graphmap::DiGraphMap};
use syn::{
    Item, UseTree,
    buffer::{Cursor, TokenBuffer},
    visit::{self, Visit},
};

/// The segments of a path, such as `["stacks", "unwind"]`. A macro's name ends in `!`.
type ItemPath = Vec<String>;

/// The names that one file defines and uses, with paths as the file spells them.
#[derive(Default)]
struct Module {
    children: Vec<String>,
    /// The children that are declared with `#[macro_use]`.
    macro_children: Vec<String>,
    defined: BTreeSet<String>,
    /// Each import, after the name that it has in this file. The name of a glob import is `*`.
    imports: Vec<(String, ItemPath)>,
    re_exports: BTreeSet<ItemPath>,
    /// The paths in the code, and the private imports.
    used: BTreeSet<ItemPath>,
    variables: BTreeSet<String>,
    /// Whether the visitor is inside a `mod name { … }`, which counts as part of the file.
    in_inline_module: bool,
}

fn has_attribute(attributes: &[syn::Attribute], name: &str) -> bool {
    attributes.iter().any(|it| it.path().is_ident(name))
}

fn is_for_tests(item: &Item) -> bool {
    let attributes = match item {
        Item::Fn(item) => &item.attrs,
        Item::Impl(item) => &item.attrs,
        Item::Mod(item) => &item.attrs,
        Item::Use(item) => &item.attrs,
        _ => return false,
    };
    let mut lists = attributes.iter().flat_map(|it| it.meta.require_list());
    lists.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

fn name_of(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Macro(item) => return Some(format!("{}!", item.ident.as_ref()?)),
        Item::Mod(item) if item.content.is_some() => &item.ident,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        Item::Union(item) => &item.ident,
        _ => return None,
    };
    Some(name.to_string())
}

fn joined(path: &[String], last: &dyn ToString) -> ItemPath {
    [path, &[last.to_string()]].concat()
}

fn flatten(tree: &UseTree, prefix: &[String]) -> Vec<(String, ItemPath)> {
    let with = |last: &syn::Ident| match last == "self" && !prefix.is_empty() {
        true => prefix.to_vec(),
        false => joined(prefix, last),
    };
    match tree {
        UseTree::Path(path) => flatten(&path.tree, &with(&path.ident)),
        UseTree::Name(name) => {
            let path = with(&name.ident);
            vec![(path.last().unwrap().clone(), path)]
        }
        UseTree::Rename(name) => vec![(name.rename.to_string(), with(&name.ident))],
        UseTree::Glob(_) => vec![("*".into(), prefix.to_vec())],
        UseTree::Group(group) => group
            .items
            .iter()
            .flat_map(|tree| flatten(tree, prefix))
            .collect(),
    }
}

fn after_punct(cursor: Cursor<'_>, wanted: char) -> Option<Cursor<'_>> {
    let (punct, rest) = cursor.punct()?;
    (punct.as_char() == wanted).then_some(rest)
}

impl Module {
    /// Rewrites a path from an inline module as the top of the file would spell it.
    fn at_file_level(&self, mut path: ItemPath) -> ItemPath {
        if self.in_inline_module && path[0] == "super" {
            path[0] = "self".into();
        }
        path
    }

    /// Collects the paths and definitions among a macro's tokens, which need not parse as Rust.
    /// `prefix` is the path before the braces of `a::{b, c}`.
    fn scan_tokens(&mut self, mut cursor: Cursor, prefix: &[String]) {
        let (mut path, mut previous) = (prefix.to_vec(), String::new());
        while let Some((token, mut rest)) = cursor.token_tree() {
            if let Some((inside, ..)) = cursor.any_group() {
                self.scan_tokens(inside, &path);
            } else if let Some((name, _)) = cursor.ident() {
                path.push(name.to_string());
                if let Some(next) = after_punct(rest, ':').and_then(|it| after_punct(it, ':')) {
                    cursor = next;
                    continue;
                }
                let is_call = rest.any_group().is_some();
                if let Some(next) = after_punct(rest, '!').filter(|it| it.any_group().is_some()) {
                    path.last_mut().unwrap().push('!');
                    rest = next;
                }
                // A lone word in lower case is probably a variable, unless it is called.
                let is_item = |it: &str| it.starts_with(char::is_uppercase) || it.ends_with('!');
                match (&*previous, &path[..]) {
                    ("const" | "enum" | "fn" | "static" | "struct" | "type", [name]) => {
                        self.defined.insert(name.clone());
                    }
                    ("." | "$", [_]) => {}
                    (_, [name]) if !is_call && !is_item(name) => {}
                    _ => _ = self.used.insert(self.at_file_level(path)),
                }
            }
            previous = match cursor.lifetime() {
                Some(_) => String::new(),
                None => token.to_string(),
            };
            (path, cursor) = (prefix.to_vec(), rest);
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        if !is_for_tests(item) {
            visit::visit_item(self, item);
        }
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if let Some((_, items)) = &item.content {
            let outer = std::mem::replace(&mut self.in_inline_module, true);
            items.iter().for_each(|item| self.visit_item(item));
            self.in_inline_module = outer;
        } else if !has_attribute(&item.attrs, "path") {
            // A `#[path]` module is borrowed from another crate, and cannot import from this one.
            self.children.push(item.ident.to_string());
            if has_attribute(&item.attrs, "macro_use") {
                self.macro_children.push(item.ident.to_string());
            }
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        for (name, path) in flatten(&item.tree, &[]) {
            let path = self.at_file_level(path);
            match item.vis {
                syn::Visibility::Inherited => self.used.insert(path.clone()),
                _ => self.re_exports.insert(path.clone()),
            };
            self.imports.push((name, path));
        }
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        let mut path = Vec::from_iter(call.path.segments.iter().map(|it| it.ident.to_string()));
        path.last_mut().unwrap().push('!');
        self.used.insert(self.at_file_level(path));
        self.scan_tokens(TokenBuffer::new2(call.tokens.clone()).begin(), &[]);
    }

    fn visit_pat_ident(&mut self, pattern: &syn::PatIdent) {
        self.variables.insert(pattern.ident.to_string());
        visit::visit_pat_ident(self, pattern);
    }

    fn visit_attribute(&mut self, _: &syn::Attribute) {}

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        let names = Vec::from_iter(path.segments.iter().map(|it| it.ident.to_string()));
        if names.len() > 1 || !(names[0] == "self" || self.variables.contains(&names[0])) {
            self.used.insert(self.at_file_level(names));
        }
        visit::visit_path(self, path);
    }
}

/// The file that a path leads to.
enum Target {
    /// The path names the module itself.
    Module(ItemPath),
    /// The path names an item that the module defines.
    Item(ItemPath),
}

/// The look-ups in progress, as pairs of a module and a path. Glob imports can form a loop.
type Lookups = Vec<(ItemPath, ItemPath)>;

struct Crate(BTreeMap<ItemPath, Module>);

impl Crate {
    fn read(root: &Path) -> Self {
        let source = root.parent().unwrap();
        let (mut modules, mut left) = (BTreeMap::new(), vec![ItemPath::new()]);
        while let Some(path) = left.pop() {
            let stem = source.join(path.join("/"));
            let names = match path.is_empty() {
                true => vec![root.to_owned()],
                false => vec![stem.join("mod.rs"), stem.with_extension("rs")],
            };
            let text = names.iter().find_map(|name| fs::read_to_string(name).ok());
            let file = syn::parse_file(&text.unwrap_or_else(|| panic!("no {names:?}"))).unwrap();
            let mut module = Module::default();
            module.visit_file(&file);
            module.defined.extend(file.items.iter().filter_map(name_of));
            left.extend(module.children.iter().map(|child| joined(&path, child)));
            modules.insert(path, module);
        }
        Self(modules)
    }

    /// Finds what `path` names in the module `from`. Returns `None` if it is not in this crate.
    fn resolve(&self, from: &[String], path: &[String], active: &Lookups) -> Option<Target> {
        let Some((first, rest)) = path.split_first() else {
            return Some(Target::Module(from.to_vec()));
        };
        let lookup = (from.to_vec(), path.to_vec());
        if active.contains(&lookup) || active.len() > 24 {
            return None;
        }
        let (module, active) = (&self.0[from], &[&active[..], &[lookup]].concat());
        let in_child = || {
            let is_child = module.children.contains(first);
            is_child.then(|| self.resolve(&joined(from, first), rest, active))?
        };
        match first.as_str() {
            "crate" => return self.resolve(&[], rest, active),
            "self" => return self.resolve(from, rest, active),
            "super" => return self.resolve(from.split_last()?.1, rest, active),
            _ if module.children.contains(first) && !rest.is_empty() => return in_child(),
            _ if module.defined.contains(first) => return Some(Target::Item(from.to_vec())),
            _ => {}
        }
        let mut named = module.imports.iter().filter(|(name, _)| name == first);
        if named.clone().next().is_some() {
            // A module and a function may share a name, as after `pub use pieces::pieces`.
            return named
                .find_map(|(_, import)| self.resolve(from, &[import, rest].concat(), active))
                .or_else(in_child);
        }
        let mut globs = module.imports.iter().filter(|(name, _)| name == "*");
        in_child().or_else(|| {
            // The path of a glob import is not itself looked up through the file's glob imports.
            let is_known = |name: &String| {
                ["crate", "self", "super"].contains(&&**name)
                    || module.children.contains(name)
                    || module.imports.iter().any(|import| import.0 == *name)
            };
            globs.find_map(|(_, glob)| {
                is_known(&glob[0]).then(|| self.resolve(from, &[glob, path].concat(), active))?
            })
        })
    }

    /// The module that defines the macro `name`: `module` itself or a `#[macro_use]` descendant.
    fn macro_in(&self, module: &[String], name: &str) -> Option<ItemPath> {
        if self.0[module].defined.contains(name) {
            return Some(module.to_vec());
        }
        let mut children = self.0[module].macro_children.iter();
        children.find_map(|child| self.macro_in(&joined(module, child), name))
    }

    fn target(&self, from: &[String], path: &[String]) -> Option<Target> {
        let resolve = |path: &[String]| self.resolve(from, path, &Lookups::new());
        resolve(path).or_else(|| match path {
            // A macro is in scope in the modules below its definition, without an import.
            [name] => (0..=from.len())
                .rev()
                .find_map(|depth| self.macro_in(&from[..depth], name))
                .filter(|_| name.ends_with('!'))
                .map(Target::Item),
            // The item may be one that a macro generates, so count the module that it is in.
            _ => self.target(from, path.split_last()?.1),
        })
    }

    /// For each folder, the imports between its entries. An entry is a file, a subfolder as a
    /// whole, or the folder's own `mod.rs`. Each import has one example of the path that causes it.
    fn imports_by_folder(&self) -> BTreeMap<&[String], BTreeMap<(String, String), String>> {
        let mut folders = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (from, module) in &self.0 {
            for path in module.used.union(&module.re_exports) {
                let to = match self.target(from, path) {
                    // `use super::*` does not yet use anything that the parent defines.
                    Some(Target::Module(to)) if from.starts_with(&to) => continue,
                    Some(Target::Module(to) | Target::Item(to)) if to != *from => to,
                    _ => continue,
                };
                // A `mod.rs` that re-exports its own folder's items does not depend on them.
                if to.starts_with(from) && !module.used.contains(path) {
                    continue;
                }
                let depth = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
                let entry = |module: &[String]| match module.get(..=depth) {
                    Some(entry) => entry.join("/"),
                    None if depth == 0 => "the root".into(),
                    None => joined(module, &"mod").join("/"),
                };
                let imports = folders.entry(&from[..depth]).or_default();
                let example = || format!("{} in {}", path.join("::"), from.join("/"));
                imports
                    .entry((entry(from), entry(&to)))
                    .or_insert_with(example);
            }
        }
        folders
    }

    /// Every import that is part of a circle, as `from -> to (example)`.
    fn imports_in_circles(&self) -> Vec<String> {
        let mut found = Vec::new();
        for imports in self.imports_by_folder().values() {
            let pairs = imports.keys().map(|(from, to)| (from, to));
            for circle in tarjan_scc(&DiGraphMap::<_, ()>::from_edges(pairs)) {
                for ((from, to), example) in imports {
                    if circle.contains(&from) && circle.contains(&to) {
                        found.push(format!("{from} -> {to} ({example})"));
                    }
                }
            }
        }
        found
    }
}

/// The root files of the workspace's crates. Each fuzz target is a single file, and is left out.
fn crate_roots() -> Vec<PathBuf> {
    let tracer = Path::new(env!("CARGO_MANIFEST_DIR"));
    let stages = fs::read_dir(tracer).unwrap().map(|it| it.unwrap().path());
    let mut packages = Vec::from_iter(stages.chain([tracer.to_owned()]));
    packages
        .extend(["tracer-ebpf", "xtask", "xtask/entry"].map(|name| tracer.with_file_name(name)));
    let roots = |package: &PathBuf| ["src/lib.rs", "src/main.rs"].map(|it| package.join(it));
    Vec::from_iter(packages.iter().flat_map(roots).filter(|root| root.exists()))
}

#[test]
fn no_files_or_folders_import_each_other_in_a_circle() {
    let in_crate = |root: PathBuf| {
        let imports = Crate::read(&root).imports_in_circles().into_iter();
        imports.map(move |import| format!("{}: {import}", root.display()))
    };
    let imports = Vec::from_iter(crate_roots().into_iter().flat_map(in_crate));
    assert!(imports.is_empty(), "{imports:#?}");
}

/// Checks a made-up crate, and returns the imports in its circles, without their examples.
fn circles_in(files: &[(&str, &str)]) -> Vec<String> {
    let source = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = source.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let imports = Crate::read(&source.path().join("lib.rs")).imports_in_circles();
    let without_example = |import: &String| import.split_once(" (").unwrap().0.to_owned();
    imports.iter().map(without_example).collect()
}

/// Checks a crate in which the folder `b` uses the file `a`, and `a.rs` holds `text`.
fn circles_if_a_has(text: &str) -> Vec<String> {
    circles_in(&[
        ("lib.rs", "#[macro_use] mod b; mod a; pub use b::*;"),
        ("a.rs", &format!("pub struct A; {text}")),
        ("b/mod.rs", "#[macro_use] mod c; mod d; pub use c::f;"),
        ("b/c.rs", "pub fn f() {} macro_rules! m { () => {} }"),
        ("b/d.rs", "use crate::a::A;"),
    ])
}

#[test]
fn a_circle_of_folders_is_found_however_the_import_is_written() {
    for text in [
        "use crate::b::f;",
        "pub use crate::b::f;",
        "fn g() { crate::f(); }",
        "use super::*; fn g() { f(); }",
        "use super::*; fn g() { assert!(f()); }",
        "macro_rules! n { () => { $crate::f() } }",
        "macro_rules! n { () => { use crate::{f}; } }",
        "fn g() { m!(); }",
        "mod inner { use super::super::f; }",
    ] {
        assert_eq!(circles_if_a_has(text), ["a -> b", "b -> a"], "{text}");
    }
}

#[test]
fn variables_methods_and_tests_are_not_imports() {
    for text in [
        "use super::*; fn g(f: u8) -> u8 { f }",
        "use super::*; fn g() { assert!(A.f()); }",
        "#[cfg(test)] mod tests { use crate::b::f; }",
    ] {
        assert_eq!(circles_if_a_has(text), [""; 0], "{text}");
    }
}

#[test]
fn a_circle_within_a_folder_is_found() {
    let circles = circles_in(&[
        ("lib.rs", "mod a;"),
        ("a/mod.rs", "mod b; mod c; struct A(b::B);"),
        ("a/b.rs", "pub use super::c::*; pub struct B;"),
        ("a/c.rs", "use super::A;"),
    ]);
    assert_eq!(circles, ["a/b -> a/c", "a/c -> a/mod", "a/mod -> a/b"]);
}
