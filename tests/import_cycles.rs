//! No files of a crate import each other in a circle. Cargo already keeps the crates themselves in
//! layers. Tests may import what they like.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use petgraph::{algo::tarjan_scc, graphmap::DiGraphMap};
use syn::{Item, UseTree, visit::Visit};

/// Such as `["stacks", "unwind"]`.
type ItemPath = Vec<String>;

/// What one file says, with paths as it spells them.
#[derive(Default)]
struct Module {
    children: Vec<String>,
    defined: BTreeSet<String>,
    /// By the name that each goes by here; `*` for a glob.
    imports: Vec<(String, ItemPath)>,
    /// Paths in its code, and private imports. Passing an item on is no use of it.
    used: Vec<ItemPath>,
}

fn is_for_tests(attributes: &[syn::Attribute]) -> bool {
    let lists = attributes
        .iter()
        .filter_map(|it| it.meta.require_list().ok());
    lists
        .filter(|list| list.path.is_ident("cfg"))
        .any(|list| list.tokens.to_string() == "test")
}

fn flatten(tree: &UseTree, prefix: &[String]) -> Vec<(String, ItemPath)> {
    let with = |last: &dyn ToString| match last.to_string() {
        last if last == "self" && !prefix.is_empty() => prefix.to_vec(),
        last => [prefix, &[last]].concat(),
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

impl Visit<'_> for Module {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if item.content.is_none() && !is_for_tests(&item.attrs) {
            self.children.push(item.ident.to_string());
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if is_for_tests(&item.attrs) {
            return;
        }
        for (name, path) in flatten(&item.tree, &[]) {
            if matches!(item.vis, syn::Visibility::Inherited) {
                self.used.push(path.clone());
            }
            self.imports.push((name, path));
        }
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        let names = path.segments.iter().map(|it| it.ident.to_string());
        let names: ItemPath = names.collect();
        // A lone word in small letters is most likely a variable.
        if names.len() > 1 || names[0].starts_with(char::is_uppercase) {
            self.used.push(names);
        }
        syn::visit::visit_path(self, path);
    }
}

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
            let file = syn::parse_file(&text.unwrap()).unwrap();
            let mut module = Module::default();
            module.visit_file(&file);
            module.defined.extend(file.items.iter().filter_map(name_of));
            let children = module.children.iter();
            left.extend(children.map(|child| [&path[..], std::slice::from_ref(child)].concat()));
            modules.insert(path, module);
        }
        Self(modules)
    }

    /// The file that defines what `path` names within `from`, if it is one of ours.
    fn resolve(&self, from: &[String], path: &[String], depth: u8) -> Option<ItemPath> {
        let Some((first, rest)) = path.split_first() else {
            return Some(from.to_vec());
        };
        let (module, depth) = (&self.0[from], depth.checked_sub(1)?);
        match first.as_str() {
            "crate" => return self.resolve(&[], rest, depth),
            "self" => return self.resolve(from, rest, depth),
            "super" => return self.resolve(from.split_last()?.1, rest, depth),
            _ if module.children.contains(first) => {
                return self.resolve(&[from, &path[..1]].concat(), rest, depth);
            }
            _ if module.defined.contains(first) => return Some(from.to_vec()),
            _ => {}
        }
        if let Some((_, import)) = module.imports.iter().find(|(name, _)| name == first) {
            let whole = [import, rest].concat();
            return (whole != path).then(|| self.resolve(from, &whole, depth))?;
        }
        let globs = module.imports.iter().filter(|(name, _)| name == "*");
        let mut ours = globs.filter(|(_, glob)| {
            ["crate", "self", "super"].contains(&&*glob[0]) || module.children.contains(&glob[0])
        });
        ours.find_map(|(_, glob)| self.resolve(from, &[glob, path].concat(), depth))
    }

    /// Each file, with a file that it uses.
    fn edges(&self) -> BTreeSet<(String, String)> {
        let mut edges = BTreeSet::new();
        for (from, module) in &self.0 {
            for path in &module.used {
                let Some(to) = self.resolve(from, path, 24).filter(|to| to != from) else {
                    continue;
                };
                // To name a folder is not yet to use what its `mod.rs` defines.
                let is_folder = to.last() == path.last() && !self.0[&to].children.is_empty();
                if !is_folder {
                    edges.insert((from.join("/"), to.join("/")));
                }
            }
        }
        edges
    }
}

fn name_of(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Macro(item) => item.ident.as_ref()?,
        Item::Mod(item) if item.content.is_some() => &item.ident,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        _ => return None,
    };
    Some(name.to_string())
}

/// For each knot of files, the imports that tie it.
fn circles(edges: &BTreeSet<(String, String)>) -> Vec<String> {
    let pairs = || edges.iter().map(|(from, to)| (&**from, &**to));
    let knots = tarjan_scc(&pairs().collect::<DiGraphMap<&str, ()>>());
    let describe = |knot: &Vec<&str>| {
        let inner = pairs().filter(|(from, to)| knot.contains(from) && knot.contains(to));
        Vec::from_iter(inner.map(|(from, to)| format!("{from} -> {to}"))).join(", ")
    };
    knots
        .iter()
        .filter(|knot| knot.len() > 1)
        .map(describe)
        .collect()
}

/// The root file of every crate in the workspace but the fuzz targets.
fn crate_roots() -> Vec<PathBuf> {
    let tracer = Path::new(env!("CARGO_MANIFEST_DIR"));
    let inner = fs::read_dir(tracer).unwrap().map(|it| it.unwrap().path());
    let mut roots = Vec::from_iter(inner.map(|folder| folder.join("src/lib.rs")));
    roots.retain(|root| root.exists());
    roots.push(tracer.join("src/lib.rs"));
    roots
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let in_crate = |root: PathBuf| {
        let circles = circles(&Crate::read(&root).edges()).into_iter();
        circles.map(move |circle| format!("{}: {circle}", root.display()))
    };
    let circles = Vec::from_iter(crate_roots().into_iter().flat_map(in_crate));
    assert!(circles.is_empty(), "{circles:#?}");
}

#[test]
fn a_circle_is_seen_through_a_re_export_and_in_a_body() {
    let source = tempfile::tempdir().unwrap();
    fs::create_dir(source.path().join("format")).unwrap();
    for (name, text) in [
        ("lib.rs", "mod model; mod format;"),
        (
            "model.rs",
            "pub struct Event; fn show() { crate::format::line(); }",
        ),
        ("format/mod.rs", "mod text; pub use text::line;"),
        (
            "format/text.rs",
            "use crate::model::Event; pub fn line() {}",
        ),
    ] {
        fs::write(source.path().join(name), text).unwrap();
    }
    let edges = Crate::read(&source.path().join("lib.rs")).edges();
    assert_eq!(
        circles(&edges),
        ["format/text -> model, model -> format/text"]
    );
}
