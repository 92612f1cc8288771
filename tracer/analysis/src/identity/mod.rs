//! Decides which frames belong to one function, and labels functions that share a name.
//!
//! A function is its name, its module, its source file and its first line. Without a first line,
//! machine code is also told apart by its address. Every view that groups frames by function uses
//! [`Functions`], so that all of them agree.

mod function;
mod labels;
mod matching;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashMap;

use self::function::code_start;
use crate::profile::Profile;
use rtrace_model::{Frame, Module, Stack};

pub use function::FunctionId;
pub use labels::NamedFunction;
pub(crate) use labels::module_labels;

/// The function of each frame in a set of stacks.
pub struct Functions<'a> {
    /// Stacks share their frames, and a frame's address is far cheaper to hash than its contents.
    numbers: FxHashMap<*const Frame, usize>,
    all: Vec<Arc<NamedFunction>>,
    /// The addresses in `numbers` are valid only while the stacks live.
    stacks: std::marker::PhantomData<&'a Stack>,
}

/// The functions of one run, before they are labelled.
struct RunFunctions {
    numbers: FxHashMap<*const Frame, usize>,
    ids: Vec<FunctionId>,
}

impl<'a> Functions<'a> {
    pub fn of_stacks(stacks: impl IntoIterator<Item = &'a Stack>) -> Self {
        Self::labelled(RunFunctions::new(stacks))
    }

    pub fn of_profile(profile: &'a Profile) -> Self {
        Self::of_stacks(stacks_of(profile))
    }

    /// The functions of two runs. A function that both have is one function, even if the program
    /// was rebuilt, renamed or installed elsewhere between them.
    pub fn of_two_runs(profiles: [&'a Profile; 2]) -> Self {
        let runs = profiles.map(|profile| RunFunctions::new(stacks_of(profile)));
        let (ids, merged) = matching::merge(runs.each_ref().map(|run| &run.ids[..]));
        let mut numbers = FxHashMap::default();
        for (run, merged) in runs.iter().zip(merged) {
            numbers.extend(run.numbers.iter().map(|(&frame, &it)| (frame, merged[it])));
        }
        Self::labelled(RunFunctions { numbers, ids })
    }

    fn labelled(RunFunctions { numbers, ids }: RunFunctions) -> Self {
        Self {
            numbers,
            all: labels::label_all(ids).into_iter().map(Arc::new).collect(),
            stacks: std::marker::PhantomData,
        }
    }

    pub(crate) fn modules(&self) -> impl Iterator<Item = &Arc<Module>> {
        self.all.iter().filter_map(|it| it.id.module.as_ref())
    }

    /// The function of `frame`. A frame from none of the stacks gets no place.
    pub fn of(&self, frame: &Frame) -> Arc<NamedFunction> {
        match self.numbers.get(&std::ptr::from_ref(frame)) {
            Some(&number) => self.all[number].clone(),
            None => Arc::new(NamedFunction {
                id: FunctionId::of(frame),
                place: None,
                place_in_module: None,
            }),
        }
    }
}

fn stacks_of(profile: &Profile) -> impl Iterator<Item = &Stack> {
    let parts = [Some(profile), profile.companion.as_deref()];
    let entries = parts.into_iter().flatten().flat_map(Profile::entries);
    entries.map(|entry| &entry.stack)
}

impl RunFunctions {
    fn new<'a>(stacks: impl IntoIterator<Item = &'a Stack>) -> Self {
        let mut frames = FxHashMap::<*const Frame, &Frame>::default();
        for frame in stacks.into_iter().flat_map(Stack::frames) {
            frames.insert(Arc::as_ptr(frame), frame);
        }
        // The lines of one function can come from several files, and an older recording does not
        // say which of them defines it. So all the frames in one symbol's code take the file of the
        // frame that is nearest to its start.
        let mut nearest = FxHashMap::<_, &Frame>::default();
        let rank = |it: &Frame| (it.function_file().is_none(), it.offset);
        for &frame in frames.values() {
            if let Some(start) = code_start(frame) {
                let known = nearest.entry((&frame.module, &frame.symbol, start));
                let known = known.or_insert(frame);
                *known = std::cmp::min_by_key(*known, frame, |it| rank(it));
            }
        }
        let mut by_id = BTreeMap::<FunctionId, Vec<*const Frame>>::new();
        for (&address, &frame) in &frames {
            let code = code_start(frame).map(|start| (&frame.module, &frame.symbol, start));
            let id = FunctionId::of(code.map_or(frame, |code| nearest[&code]));
            by_id.entry(id).or_default().push(address);
        }
        let mut run = Self {
            numbers: FxHashMap::default(),
            ids: Vec::new(),
        };
        // In descending order, an id that lacks a first line or a file comes after the fuller ones.
        for (id, frames) in by_id.into_iter().rev() {
            let number = run.only_fuller(&id).unwrap_or_else(|| {
                run.ids.push(id);
                run.ids.len() - 1
            });
            run.numbers.extend(frames.iter().map(|&it| (it, number)));
        }
        run
    }

    /// The only function so far that an incomplete `id` can be. An inlined frame, for example, may
    /// lack the first line that its function's other frames have.
    fn only_fuller(&self, id: &FunctionId) -> Option<usize> {
        if id.first_line.is_some() || id.start.is_some() {
            return None;
        }
        let earlier = self.ids.iter().enumerate().rev();
        let mut fuller = earlier
            .take_while(|(_, it)| it.name == id.name && it.module == id.module)
            .filter(|(_, it)| id.file.is_none() || it.file == id.file);
        let (number, _) = fuller.next()?;
        fuller.next().is_none().then_some(number)
    }
}
