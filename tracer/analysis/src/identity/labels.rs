//! Finds the shortest text that tells a function from the others of its name.

use std::{collections::BTreeSet, sync::Arc};

use rustc_hash::FxHashMap;

use super::function::FunctionId;
use rtrace_model::Module;

/// Files that stand for their folder, and are therefore named with it.
const FOLDER_FILES: [&str; 4] = ["__init__.py", "__main__.py", "mod.rs", "index.js"];

/// A function, and what a view adds to its name so that no other function looks the same.
#[derive(Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct NamedFunction {
    pub id: FunctionId,
    /// Such as `a.c`, `shop.py:12` or `liba.so`. `None` if the name is enough.
    pub place: Option<String>,
    /// The same, for a view that shows the module too.
    pub place_in_module: Option<String>,
}

impl NamedFunction {
    /// The name, followed by the place if it needs one: `work (a.c)`.
    pub fn label(&self) -> String {
        self.at(self.place.as_deref())
    }

    /// The label for a view that shows the module too.
    pub fn label_in_module(&self) -> String {
        self.at(self.place_in_module.as_deref())
    }

    /// Like [`Self::label`], but gives the file even if the name is unique.
    pub fn label_with_file(&self) -> String {
        let file = self.id.file.as_deref().map(file_name);
        self.at(self.place.as_deref().or(file))
    }

    fn at(&self, place: Option<&str>) -> String {
        let name = &self.id.name;
        place.map_or_else(|| name.to_string(), |place| format!("{name} ({place})"))
    }
}

/// Labels each function, and keeps their order.
pub fn label_all(ids: Vec<FunctionId>) -> Vec<NamedFunction> {
    let mut namesakes = FxHashMap::<_, Vec<usize>>::default();
    for (number, id) in ids.iter().enumerate() {
        let group = namesakes.entry((&id.name, id.kernel)).or_default();
        group.push(number);
    }
    let mut places = vec![(None, None); ids.len()];
    for group in namesakes.values() {
        let mut by_module = FxHashMap::<_, Vec<usize>>::default();
        for &number in group {
            let peers = by_module.entry(&ids[number].module).or_default();
            peers.push(number);
        }
        let native = group.iter().map(|&it| &ids[it]);
        let native = native.filter(|id| !id.is_interpreted);
        let mut modules = module_labels(native.filter_map(|id| id.module.as_ref()));
        let has_several = modules.len() > 1;
        // The program's own function keeps its plain name, so that its label does not depend on
        // whether a library's namesake was sampled.
        let is_program = |it: &&&Arc<Module>| !it.name.starts_with('[') && !it.name.contains(".so");
        if let [&program] = Vec::from_iter(modules.keys().filter(is_program))[..] {
            modules.remove(program);
        }
        for numbers in by_module.values() {
            let peers = Vec::from_iter(numbers.iter().map(|&it| &ids[it]));
            for (&number, inside) in numbers.iter().zip(places_in_module(&peers)) {
                let id = &ids[number];
                let module = id.module.as_ref().and_then(|it| modules.get(it));
                let place = match (module.filter(|_| has_several), &inside) {
                    (Some(module), Some(inside)) => Some(format!("{inside} in {module}")),
                    (Some(module), None) => Some(module.to_string()),
                    (None, None) if id.is_interpreted && group.len() > 1 => {
                        id.file.as_deref().map(|file| file_name(file).into())
                    }
                    (None, _) => inside.clone(),
                };
                places[number] = (place, inside);
            }
        }
    }
    let named = |(id, (place, place_in_module))| NamedFunction {
        id,
        place,
        place_in_module,
    };
    ids.into_iter().zip(places).map(named).collect()
}

/// The place of each of `peers`, which have one name and one module.
fn places_in_module(peers: &[&FunctionId]) -> Vec<Option<String>> {
    // Python's `<module>`, `<lambda>` and the like say nothing without their file.
    if let [only] = peers
        && !(only.is_interpreted && only.name.starts_with('<'))
    {
        return vec![None];
    }
    let mut counts = FxHashMap::<Option<&str>, usize>::default();
    for id in peers {
        *counts.entry(id.file.as_deref()).or_default() += 1;
    }
    let endings = unique_endings(counts.keys().flatten().copied());
    let place = |id: &&FunctionId| {
        let file = id.file.as_deref();
        let ending = file.map_or("", |file| endings[file]);
        let place = match (id.first_line, id.start) {
            _ if file.is_some() && counts[&file] == 1 => ending.into(),
            (Some(line), _) => format!("{ending}:{line}"),
            (None, Some(start)) => format!("{ending}+{start:#x}"),
            (None, None) => ending.into(),
        };
        Some(place).filter(|it| !it.is_empty())
    };
    peers.iter().map(place).collect()
}

/// A label for each module: its name, with as much of its path as tells it from the others. Builds
/// that were at the same path also get the start of their build id.
pub fn module_labels<'a>(
    modules: impl Iterator<Item = &'a Arc<Module>>,
) -> FxHashMap<&'a Arc<Module>, Arc<str>> {
    let modules = BTreeSet::from_iter(modules);
    let mut builds = FxHashMap::<_, usize>::default();
    for module in &modules {
        *builds.entry(module.path.to_string_lossy()).or_default() += 1;
    }
    let endings = unique_endings(builds.keys().map(|path| &**path));
    let label = |module: &Module| {
        let path = module.path.to_string_lossy();
        let mut label = match endings[&*path] {
            ending if ending == file_name(&path) => module.name.clone(),
            ending => ending.into(),
        };
        if builds[&path] > 1 && !module.build_id.is_empty() {
            label.push('@');
            label.extend(module.build_id.iter().take(4).map(|it| format!("{it:02x}")));
        }
        label.into()
    };
    modules.iter().map(|&it| (it, label(it))).collect()
}

/// For each of these distinct paths, its shortest ending that no other path has.
fn unique_endings<'a>(paths: impl Iterator<Item = &'a str>) -> FxHashMap<&'a str, &'a str> {
    // In this order, the paths that share the longest ending are neighbours.
    let mut paths = Vec::from_iter(paths);
    paths.sort_unstable_by(|a, b| a.rsplit('/').cmp(b.rsplit('/')));
    let ending = |(index, &path): (usize, &&'a str)| {
        let neighbours = [index.wrapping_sub(1), index + 1].map(|it| paths.get(it));
        let neighbours = neighbours.into_iter().flatten();
        let shared = neighbours.map(|it| shared_ending(path, it)).max();
        let shortest = last_parts(path, shared.unwrap_or(0) + 1);
        (
            path,
            std::cmp::max_by_key(shortest, file_name(path), |it| it.len()),
        )
    };
    paths.iter().enumerate().map(ending).collect()
}

/// How many components are the same at the ends of two paths.
pub fn shared_ending(a: &str, b: &str) -> usize {
    let pairs = a.rsplit('/').zip(b.rsplit('/'));
    pairs.take_while(|(a, b)| a == b).count()
}

pub fn last_parts(path: &str, count: usize) -> &str {
    let cut = path.rmatch_indices('/').nth(count - 1);
    cut.map_or(path, |(at, _)| &path[at + 1..])
}

/// The name by which a programmer knows a file: `shop.py`, or `json/__init__.py`.
pub fn file_name(path: &str) -> &str {
    let is_folder = FOLDER_FILES.contains(&last_parts(path, 1));
    last_parts(path, 1 + usize::from(is_folder))
}
