//! Decides which frames belong to one function, and labels functions that share a name.
//!
//! A function is its name, its module, its source file and its first line. Without a first line,
//! machine code is also told apart by its address. Every view that groups frames by function uses
//! [`Functions`], so that all of them agree.

mod labels;
mod matching;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashMap;

use crate::profile::{Profile, function_name};
use rtrace_model::{CodeKind, Frame, Module, Stack};

pub(crate) use labels::module_labels;

/// One function. The strings are not escaped.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct FunctionId {
    pub name: Arc<str>,
    pub kernel: bool,
    pub module: Option<Arc<Module>>,
    pub file: Option<Arc<str>>,
    pub first_line: Option<u32>,
    /// The offset of the function's code in its module. Set only if `first_line` is not.
    start: Option<u64>,
    /// An interpreter or a virtual machine runs the function.
    is_interpreted: bool,
}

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
        let file = self.id.file.as_deref().map(labels::file_name);
        self.at(self.place.as_deref().or(file))
    }

    fn at(&self, place: Option<&str>) -> String {
        let name = &self.id.name;
        place.map_or_else(|| name.to_string(), |place| format!("{name} ({place})"))
    }
}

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

/// Where the frame's function starts, if that identifies it. A JIT compiles one function many
/// times, and a file can have two PLT stubs for one function.
fn code_start(frame: &Frame) -> Option<u64> {
    let is_compiled = matches!(frame.code_kind(), CodeKind::Native | CodeKind::Kernel);
    let is_stub = frame.symbol.as_ref().is_some_and(|it| it.ends_with("@plt"));
    let code = frame.symbol_range.as_ref()?;
    (is_compiled && !frame.inlined && !is_stub).then_some(code.start)
}

impl FunctionId {
    fn of(frame: &Frame) -> Self {
        Self {
            name: function_name(frame),
            kernel: frame.kernel,
            module: frame.module.clone(),
            file: frame.function_file().map(normalized),
            first_line: frame.first_line,
            start: code_start(frame).filter(|_| frame.first_line.is_none()),
            is_interpreted: frame.language.is_some(),
        }
    }
}

/// Removes `.` and `..` from a path, since each source file may reach one header in its own way.
fn normalized(path: &Arc<str>) -> Arc<str> {
    if !path.contains("./") {
        return path.clone();
    }
    let mut parts = Vec::new();
    for part in path.split('/') {
        match (part, parts.last()) {
            (".", _) => {}
            ("..", Some(&last)) if !matches!(last, "" | "..") => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    parts.join("/").into()
}
