//! A profile grouped into rows, with each row's callers and callees.

use std::{cmp::Reverse, sync::Arc};

use rustc_hash::FxHashMap;

use super::{
    identity::{Functions, NamedFunction, module_labels},
    profile::{Owner, Profile, Weight},
};
use rtrace_model::{Frame, Module, Pid, Tid};

/// A column by which stacks are grouped into rows.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum GroupKey {
    Comm,
    Pid,
    Tid,
    Module,
    Symbol,
    Line,
}

#[derive(Clone, Debug)]
pub struct Grouping {
    pub columns: Vec<GroupKey>,
    /// Inlined functions get rows of their own. Otherwise they count as the function that holds
    /// their code.
    pub inline: bool,
}

impl Default for Grouping {
    fn default() -> Self {
        Self {
            columns: vec![GroupKey::Comm, GroupKey::Module, GroupKey::Symbol],
            inline: false,
        }
    }
}

/// A row's identity. Only the grouping's columns are set. The strings are not escaped.
#[derive(Clone, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Key {
    pub function: Option<Arc<NamedFunction>>,
    pub module: Option<KeyModule>,
    pub line: Option<(Arc<str>, u32)>,
    pub comm: Option<Arc<str>>,
    pub pid: Option<Pid>,
    pub tid: Option<Tid>,
}

#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct KeyModule {
    /// The name, with as much more as tells the module from the others of that name.
    pub label: Arc<str>,
    pub name: Arc<str>,
}

/// What tells the functions and the modules of a graph's rows apart.
struct Identities<'a> {
    functions: &'a Functions<'a>,
    modules: FxHashMap<&'a Arc<Module>, Arc<str>>,
}

impl Key {
    pub fn symbol(&self) -> Option<&str> {
        Some(&self.function.as_ref()?.id.name)
    }

    /// The function's name, and its place if the other columns do not tell it from its namesakes.
    pub fn function_label(&self) -> Option<String> {
        let function = self.function.as_ref()?;
        Some(match self.module {
            Some(_) => function.label_in_module(),
            None => function.label(),
        })
    }

    fn new(owner: &Owner, frame: &Frame, columns: &[GroupKey], known: &Identities) -> Self {
        let function = known.functions.of(frame);
        let mut key = Self::default();
        for column in columns {
            match column {
                GroupKey::Comm => key.comm = Some(owner.comm.clone()),
                GroupKey::Pid => key.pid = Some(owner.pid),
                GroupKey::Tid => key.tid = Some(owner.tid),
                GroupKey::Module => {
                    // A function that two runs share has one module, whatever each run called it.
                    let is_function = columns.contains(&GroupKey::Symbol);
                    let module = if is_function {
                        &function.id.module
                    } else {
                        &frame.module
                    };
                    key.module = module.as_ref().map(|module| {
                        let name = Arc::from(&*module.name);
                        let label = known.modules.get(module).unwrap_or(&name).clone();
                        KeyModule { label, name }
                    });
                }
                GroupKey::Symbol => key.function = Some(function.clone()),
                GroupKey::Line => key.line = frame.file.clone().zip(frame.line),
            }
        }
        key
    }
}

#[derive(Clone, Debug)]
pub struct GraphRow {
    pub key: Key,
    /// The weight of the stacks in which this row is innermost.
    pub own: Weight,
    /// The weight of all the stacks that contain this row. A recursive stack counts once.
    pub total: Weight,
    /// The indexes of the paths that pass through this row.
    paths: Vec<u32>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Direction {
    Callers,
    Callees,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum RowOrder {
    Own,
    Total,
}

/// One step along a chain of calls.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Branch {
    pub row: usize,
    pub weight: Weight,
    /// At least one stack continues beyond this row.
    pub continues: bool,
}

pub struct CallGraph {
    pub grouping: Grouping,
    /// In no useful order: see [`Self::ranked`].
    pub rows: Vec<GraphRow>,
    pub total: Weight,
    /// Distinct stacks as row numbers, innermost first.
    paths: Vec<(Box<[u32]>, Weight)>,
}

impl CallGraph {
    pub fn new(profile: &Profile, grouping: Grouping) -> Self {
        let functions = Functions::of_profile(profile);
        let modules = module_labels(functions.modules());
        let functions = &functions;
        Self::with(profile, grouping, &Identities { functions, modules })
    }

    /// The graphs of two runs, in which the same function has the same key. Modules go by their
    /// names alone, since the program may have moved.
    pub fn of_two_runs(profiles: [&Profile; 2], grouping: &Grouping) -> [Self; 2] {
        let functions = &Functions::of_two_runs(profiles);
        let modules = FxHashMap::default();
        let known = Identities { functions, modules };
        profiles.map(|profile| Self::with(profile, grouping.clone(), &known))
    }

    fn with(profile: &Profile, grouping: Grouping, known: &Identities) -> Self {
        let (keys, paths) = paths(profile, &grouping, known);
        let row = |key| GraphRow {
            key,
            own: Weight::default(),
            total: Weight::default(),
            paths: Vec::new(),
        };
        let mut rows: Vec<_> = keys.into_iter().map(row).collect();
        for (number, (path, weight)) in (0..).zip(&paths) {
            rows[path[0] as usize].own += *weight;
            for &step in path {
                let row = &mut rows[step as usize];
                if row.paths.last() != Some(&number) {
                    row.paths.push(number);
                    row.total += *weight;
                }
            }
        }
        Self {
            grouping,
            rows,
            total: profile.total(),
            paths,
        }
    }

    /// Whether any stack has more than one row.
    pub fn has_calls(&self) -> bool {
        self.paths.iter().any(|(path, _)| path.len() > 1)
    }

    /// Row numbers, heaviest first.
    pub fn ranked(&self, order: RowOrder) -> Vec<usize> {
        let mut numbers: Vec<_> = (0..self.rows.len()).collect();
        numbers.sort_unstable_by_key(|&number| {
            let GraphRow {
                key, own, total, ..
            } = &self.rows[number];
            match order {
                RowOrder::Own => (Reverse((own.value, total.value)), key),
                RowOrder::Total => (Reverse((total.value, own.value)), key),
            }
        });
        numbers
    }

    /// The next callers or callees, heaviest first, on the stacks that follow `chain` from its
    /// first row.
    ///
    /// In a recursive stack, callers are counted from the row's innermost frame and callees from
    /// its outermost, so that no stack counts twice.
    pub fn branches(&self, chain: &[usize], direction: Direction) -> Vec<Branch> {
        let Some(&first) = chain.first() else {
            return Vec::new();
        };
        let mut found = FxHashMap::<usize, Branch>::default();
        for &number in &self.rows[first].paths {
            let (path, weight) = &self.paths[number as usize];
            let steps = path.iter().map(|&step| step as usize);
            let next = match direction {
                Direction::Callers => after(steps, chain),
                Direction::Callees => after(steps.rev(), chain),
            };
            if let Some((row, continues)) = next {
                let branch = found.entry(row).or_insert(Branch {
                    row,
                    weight: Weight::default(),
                    continues,
                });
                branch.weight += *weight;
                branch.continues |= continues;
            }
        }
        let mut branches: Vec<_> = found.into_values().collect();
        branches.sort_unstable_by_key(|it| (Reverse(it.weight.value), &self.rows[it.row].key));
        branches
    }
}

/// The step that follows `chain` in `steps`, and whether a further step follows that one.
fn after(steps: impl Iterator<Item = usize>, chain: &[usize]) -> Option<(usize, bool)> {
    let mut steps = steps.skip_while(|&step| step != chain[0]);
    let follows = chain.iter().all(|&step| steps.next() == Some(step));
    Some((steps.next().filter(|_| follows)?, steps.next().is_some()))
}

type CallPaths = Vec<(Box<[u32]>, Weight)>;

/// Numbers the keys, and merges the stacks that the grouping does not tell apart.
fn paths(profile: &Profile, grouping: &Grouping, known: &Identities) -> (Vec<Key>, CallPaths) {
    let mut keys = Vec::new();
    let mut numbers = FxHashMap::default();
    // Stacks share their frames, and a frame's address is far cheaper to hash than its key.
    let mut seen = FxHashMap::<&Owner, FxHashMap<*const Frame, u32>>::default();
    let mut paths = FxHashMap::<Box<[u32]>, Weight>::default();
    let nowhere = Frame {
        symbol: Some("[unknown]".into()),
        ..Frame::default()
    };
    for entry in profile.entries() {
        let seen = seen.entry(&entry.owner).or_default();
        let mut number = |frame: &Frame| {
            *seen.entry(frame).or_insert_with(|| {
                let key = Key::new(&entry.owner, frame, &grouping.columns, known);
                *numbers.entry(key).or_insert_with_key(|key| {
                    keys.push(key.clone());
                    keys.len() as u32 - 1
                })
            })
        };
        let frames = entry.stack.frames().iter();
        let by_line = grouping.columns.contains(&GroupKey::Line);
        let frames = frames.filter(|frame| grouping.inline || by_line || !frame.is_folded());
        let mut path: Vec<_> = frames.map(|frame| number(frame)).collect();
        if path.is_empty() {
            path.push(number(&nowhere));
        }
        if !grouping.columns.contains(&GroupKey::Symbol) {
            path.dedup();
        }
        *paths.entry(path.into()).or_default() += entry.weight;
    }
    (keys, paths.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sketch::profile;

    fn graph(stacks: &[(&str, u64)], columns: &[GroupKey], inline: bool) -> CallGraph {
        let columns = columns.to_vec();
        CallGraph::new(&profile(stacks), Grouping { columns, inline })
    }

    fn name(graph: &CallGraph, row: usize) -> &str {
        let key = &graph.rows[row].key;
        key.symbol()
            .unwrap_or_else(|| &key.module.as_ref().unwrap().name)
    }

    fn table(graph: &CallGraph) -> Vec<(&str, u64, u64)> {
        let line = |number: usize| {
            let row = &graph.rows[number];
            (name(graph, number), row.own.value, row.total.value)
        };
        graph.ranked(RowOrder::Own).into_iter().map(line).collect()
    }

    #[test]
    fn recursion_counts_once_in_a_total() {
        let graph = graph(
            &[("main;f;f;f", 5), ("main;f;g", 2)],
            &[GroupKey::Symbol],
            false,
        );
        assert_eq!(table(&graph), [("f", 5, 7), ("g", 2, 2), ("main", 0, 7)]);
    }

    #[test]
    fn inlined_code_counts_as_its_host_unless_asked_for() {
        let stacks = [("main;i:small", 3)];
        assert_eq!(
            table(&graph(&stacks, &[GroupKey::Symbol], false)),
            [("main", 3, 3)]
        );
        assert_eq!(
            table(&graph(&stacks, &[GroupKey::Symbol], true)),
            [("small", 3, 3), ("main", 0, 3)]
        );
    }

    #[test]
    fn modules_can_be_the_rows() {
        let graph = graph(
            &[("main;f;k:sys", 4), ("main", 1)],
            &[GroupKey::Module],
            false,
        );
        assert_eq!(table(&graph), [("[kernel]", 4, 4), ("app", 1, 5)]);
    }

    #[test]
    fn branches_follow_only_the_stacks_of_their_chain() {
        let stacks = [("main;a;leaf", 3), ("main;b;leaf", 2), ("other;a;x", 9)];
        let graph = graph(&stacks, &[GroupKey::Symbol], false);
        let next = |chain: &[&str], direction| -> Vec<_> {
            let row = |wanted| (0..).find(|&row| name(&graph, row) == wanted).unwrap();
            let chain: Vec<_> = chain.iter().copied().map(row).collect();
            let branches = graph.branches(&chain, direction).into_iter();
            branches
                .map(|it| (name(&graph, it.row), it.weight.value, it.continues))
                .collect()
        };
        assert_eq!(
            next(&["leaf"], Direction::Callers),
            [("a", 3, true), ("b", 2, true)]
        );
        assert_eq!(
            next(&["leaf", "a"], Direction::Callers),
            [("main", 3, false)]
        );
        assert_eq!(
            next(&["a"], Direction::Callees),
            [("x", 9, false), ("leaf", 3, false)]
        );
    }
}
