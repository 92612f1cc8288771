//! Finds which functions of two runs are the same.
//!
//! Between the runs, the program may have been edited, rebuilt under another name, or installed in
//! another folder. So paths, lines and addresses cannot simply be compared. Functions of one name
//! are paired by their files, the most alike first, and then by their order in the file.

use std::{collections::BTreeMap, ffi::OsStr, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    function::FunctionId,
    labels::{file_name, last_parts},
};
use rtrace_model::Module;

/// The most path components that are compared.
const DEEPEST: usize = 16;

/// The functions of one name in one file and module, as indexes into their run, in source order.
type Namesakes = Vec<usize>;

struct Matcher<'a> {
    runs: [&'a [FunctionId]; 2],
    /// The source files and the modules that each run has any function in.
    files: [FxHashSet<&'a str>; 2],
    modules: [FxHashSet<&'a OsStr>; 2],
    merged: Vec<FunctionId>,
    numbers: [Vec<usize>; 2],
}

/// Returns the functions of both runs, and for each run the index that each of its functions has
/// among them. A function that both runs have is described as in the second.
pub fn merge(runs: [&[FunctionId]; 2]) -> (Vec<FunctionId>, [Vec<usize>; 2]) {
    let mut by_name = BTreeMap::<_, [BTreeMap<_, Namesakes>; 2]>::new();
    for (side, run) in runs.iter().enumerate() {
        for (index, id) in run.iter().enumerate() {
            let sides = by_name.entry((&id.name, id.kernel, id.is_interpreted));
            let group = sides.or_default()[side].entry((&id.module, &id.file));
            group.or_default().push(index);
        }
    }
    let mut matcher = Matcher {
        runs,
        files: runs.map(|run| run.iter().filter_map(|it| it.file.as_deref()).collect()),
        modules: runs.map(|run| run.iter().filter_map(module_path).collect()),
        merged: Vec::new(),
        numbers: runs.map(|run| vec![0; run.len()]),
    };
    for sides in by_name.into_values() {
        let mut sides = sides.map(|groups| Vec::from_iter(groups.into_values()));
        for (groups, run) in sides.iter_mut().zip(runs) {
            for group in groups {
                group.sort_by_key(|&it| (run[it].first_line, run[it].start));
            }
        }
        matcher.pair_files(sides);
    }
    (matcher.merged, matcher.numbers)
}

fn module_path(id: &FunctionId) -> Option<&OsStr> {
    Some(id.module.as_ref()?.path.as_os_str())
}

impl<'a> Matcher<'a> {
    /// Pairs the groups of one name, by ever shorter endings of their paths.
    fn pair_files(&mut self, mut left: [Vec<Namesakes>; 2]) {
        let file = |id: &'a FunctionId, depth: usize| {
            let file = id.file.as_deref()?;
            let ending = last_parts(file, depth);
            Some(std::cmp::max_by_key(ending, file_name(file), |it| it.len()))
        };
        let module = |id: &'a FunctionId, depth: usize| {
            let path = module_path(id)?.to_str()?;
            Some(last_parts(path, depth))
        };
        self.pair_by(&mut left, |id| (&id.module, &id.file));
        for depth in (1..=DEEPEST).rev() {
            self.pair_by(&mut left, |id| (module(id, depth), file(id, depth)));
            self.pair_by(&mut left, |id| (module(id, 1), file(id, depth)));
        }
        for depth in (1..=DEEPEST).rev() {
            self.pair_by(&mut left, |id| file(id, depth));
        }
        // The file was renamed, or only one build has debug information.
        self.pair_by(&mut left, |id| module(id, 1));
        self.pair_by(&mut left, |_| ());
        let is_unplaced = |side: usize| {
            let mut groups = left[side].iter();
            groups.all(|group| self.runs[side][group[0]].file.is_none())
        };
        if left.iter().all(|it| !it.is_empty())
            && is_unplaced(0) != is_unplaced(1)
            && !self.are_distinct([&left[0][0], &left[1][0]])
        {
            return self.add_sum(left.map(|groups| groups.concat()));
        }
        for (side, groups) in left.into_iter().enumerate() {
            for index in groups.concat() {
                self.add_alone(side, index);
            }
        }
    }

    /// Pairs the groups whose key no other group of their run has, and removes them from `left`.
    fn pair_by<K: Eq + std::hash::Hash>(
        &mut self,
        left: &mut [Vec<Namesakes>; 2],
        key: impl Fn(&'a FunctionId) -> K,
    ) {
        if left.iter().any(Vec::is_empty) {
            return;
        }
        let mut by_key = FxHashMap::<K, [Vec<usize>; 2]>::default();
        for (side, groups) in left.iter().enumerate() {
            for (place, group) in groups.iter().enumerate() {
                let run = self.runs[side];
                by_key.entry(key(&run[group[0]])).or_default()[side].push(place);
            }
        }
        for [before, after] in by_key.into_values() {
            if let (&[before], &[after]) = (&before[..], &after[..])
                && !self.are_distinct([&left[0][before], &left[1][after]])
            {
                let [old, new] = left;
                self.pair_lines([&mut old[before], &mut new[after]].map(std::mem::take));
            }
        }
        for groups in left {
            groups.retain(|group| !group.is_empty());
        }
    }

    /// Whether one run has code in both groups' files, or in both groups' modules. Neither is then a
    /// later version of the other.
    fn are_distinct(&self, groups: [&Namesakes; 2]) -> bool {
        let ids = [0, 1].map(|side| &self.runs[side][groups[side][0]]);
        let [files, others] = [[0, 1], [1, 0]].map(|[own, other]| {
            let file = ids[own].file.as_deref();
            let module = module_path(ids[own]);
            [
                file.is_some_and(|it| self.files[other].contains(it)),
                module.is_some_and(|it| self.modules[other].contains(it)),
            ]
        });
        let [a, b] = ids;
        let has_two_files = a.file.is_some() && b.file.is_some() && a.file != b.file;
        has_two_files && (files[0] || others[0] || is_one_build(&a.module, &b.module))
            || module_path(a) != module_path(b) && (files[1] || others[1])
    }

    /// Pairs the functions of one name in one file.
    fn pair_lines(&mut self, groups: [Namesakes; 2]) {
        let runs = self.runs;
        let places = [0, 1].map(|side| {
            let place = |&it: &usize| ((runs[side][it].first_line, runs[side][it].start), it);
            BTreeMap::from_iter(groups[side].iter().map(place))
        });
        let [before, after] = [0, 1].map(|side| &runs[side][groups[side][0]]);
        let is_within = |a: usize, b: usize| places[a].keys().all(|it| places[b].contains_key(it));
        let is_same_code = is_one_build(&before.module, &after.module) && before.file == after.file;
        if is_same_code || is_within(0, 1) || is_within(1, 0) {
            let [old, mut new] = places;
            for (place, index) in old {
                match new.remove(&place) {
                    Some(other) => self.add(after_of(runs, other), [&[index], &[other]]),
                    None => self.add_alone(0, index),
                }
            }
            new.into_values().for_each(|it| self.add_alone(1, it));
        } else if groups[0].len() == groups[1].len()
            && (groups[0].len() == 1 || before.first_line.and(after.first_line).is_some())
        {
            for (&old, &new) in groups[0].iter().zip(&groups[1]) {
                self.add(after_of(runs, new), [&[old], &[new]]);
            }
        } else {
            self.add_sum(groups);
        }
    }

    /// Makes one function of several that cannot be paired, since comparing their sums is true
    /// whichever is which.
    fn add_sum(&mut self, groups: [Namesakes; 2]) {
        let mut ids = groups[1].iter().map(|&it| &self.runs[1][it]);
        let first = after_of(self.runs, groups[1][0]);
        let is_one_file = ids.all(|it| it.file == first.file);
        let id = FunctionId {
            file: first.file.clone().filter(|_| is_one_file),
            first_line: None,
            start: None,
            ..first
        };
        self.add(id, [&groups[0], &groups[1]]);
    }

    fn add_alone(&mut self, side: usize, index: usize) {
        self.numbers[side][index] = self.merged.len();
        self.merged.push(self.runs[side][index].clone());
    }

    fn add(&mut self, id: FunctionId, indexes: [&[usize]; 2]) {
        for (numbers, indexes) in self.numbers.iter_mut().zip(indexes) {
            for &index in indexes {
                numbers[index] = self.merged.len();
            }
        }
        self.merged.push(id);
    }
}

fn after_of(runs: [&[FunctionId]; 2], index: usize) -> FunctionId {
    runs[1][index].clone()
}

fn is_one_build(a: &Option<Arc<Module>>, b: &Option<Arc<Module>>) -> bool {
    let pair = a.as_ref().zip(b.as_ref());
    pair.is_some_and(|(a, b)| !a.build_id.is_empty() && a.build_id == b.build_id)
}
