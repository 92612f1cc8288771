//! Tells apart the probed functions that share a name.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use rustc_hash::FxHashMap;

use super::{file::ProbedFile, functions::FoundFunction};
use rtrace_model::FunctionFormat;
use rtrace_stacks::elf::{Dwarf, find_debug_file};

const LARGEST_DWARF: u64 = 512 << 20;

/// The files in which each selected name was found.
#[derive(Default)]
pub struct Labels(FxHashMap<Arc<str>, BTreeSet<PathBuf>>);

/// The last component of `path`, unless one of the other paths ends in the same.
fn shortest<'a>(path: &Path, mut all: impl Iterator<Item = &'a Path>) -> String {
    let name = path.file_name().unwrap_or_default();
    match all.any(|other| other != path && other.file_name() == Some(name)) {
        true => path.display().to_string(),
        false => name.display().to_string(),
    }
}

impl Labels {
    pub fn note(&mut self, file: &ProbedFile, functions: &[FoundFunction]) {
        for function in functions {
            let files = self.0.entry(function.name.clone()).or_default();
            files.insert(file.path().into());
        }
    }

    /// The label of each of a file's selected functions that needs more than its name, by address.
    pub fn of(
        &mut self,
        file: &ProbedFile,
        functions: &[FoundFunction],
    ) -> FxHashMap<u64, Arc<str>> {
        self.note(file, functions);
        let mut by_name = BTreeMap::<_, BTreeSet<u64>>::new();
        for function in functions {
            by_name
                .entry(&function.name)
                .or_default()
                .insert(function.code.start);
        }
        by_name.retain(|name, starts| starts.len() > 1 || self.0[*name].len() > 1);
        let has_twins =
            |name: &str, starts: &BTreeSet<u64>| starts.len() > 1 && !file.has_versions_of(name);
        let needs_sources = by_name.iter().any(|(name, starts)| has_twins(name, starts));
        let mut dwarf = needs_sources.then(|| file.line_tables()).flatten();
        let mut labels = FxHashMap::default();
        for (name, starts) in by_name {
            let files = &self.0[name];
            let module = (files.len() > 1)
                .then(|| shortest(file.path(), files.iter().map(PathBuf::as_path)));
            let places = match has_twins(name, &starts) {
                true => places_in_source(dwarf.as_mut(), &starts),
                false => vec![None; starts.len()],
            };
            for (start, place) in starts.into_iter().zip(places) {
                let origin = Vec::from_iter(module.clone().into_iter().chain(place)).join(":");
                if !origin.is_empty() {
                    labels.insert(start, FunctionFormat::label(&origin, name));
                }
            }
        }
        labels
    }
}

/// For each function, as little as tells it from the others: its source file, with its line if need
/// be, or else its address. The instances of one generic function are not told apart.
fn places_in_source(mut dwarf: Option<&mut Dwarf>, starts: &BTreeSet<u64>) -> Vec<Option<String>> {
    let source = |start: &u64| {
        let frame = dwarf.as_mut()?.frames(*start).pop()?;
        Some((
            PathBuf::from(&*frame.file?),
            frame.first_line.or(frame.line).unwrap_or(0),
        ))
    };
    let sources = Vec::from_iter(starts.iter().map(source));
    let place = |(start, source): (&u64, &Option<(PathBuf, u32)>)| {
        let Some((path, line)) = source else {
            return Some(format!("{start:#x}"));
        };
        let known = || sources.iter().flatten();
        let file = shortest(path, known().map(|it| it.0.as_path()));
        match known().any(|other| other.0 == *path && other.1 != *line) {
            true => Some(format!("{file}:{line}")),
            false => sources.iter().any(|other| other != source).then_some(file),
        }
    };
    starts.iter().zip(&sources).map(place).collect()
}

impl ProbedFile {
    /// Whether this is a library with symbol versions that exports `name`. The versions of such a
    /// function count as one.
    fn has_versions_of(&self, name: &str) -> bool {
        let names = self
            .elf
            .section(".gnu.version_d")
            .and_then(|_| self.elf.read(".dynstr"));
        names.is_some_and(|names| {
            memchr::memmem::find(&names, format!("{name}\0").as_bytes()).is_some()
        })
    }

    fn line_tables(&self) -> Option<Dwarf> {
        let is_stripped = self.elf.section(".debug_info").is_none();
        let debug = is_stripped
            .then(|| find_debug_file(&self.elf, self.path(), &[]))
            .flatten();
        Dwarf::load(
            debug.as_ref().unwrap_or(&self.elf),
            None,
            self.path(),
            &[],
            LARGEST_DWARF,
        )
    }
}
