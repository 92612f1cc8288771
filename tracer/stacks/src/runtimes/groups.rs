//! Counts a process's waiting tasks by stack, in bounded memory.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use rtrace_model::{Frame, Stack, SuspendedTask, Truncation};

/// The most frames of one task. The outer ones are dropped.
pub const DEPTH_LIMIT: usize = 256;
/// The most places in the code, stacks, and frames in all stacks, that one process may have.
const PLACES_LIMIT: usize = 1 << 15;
const STACKS_LIMIT: usize = 1 << 14;
const FRAMES_LIMIT: usize = 1 << 20;
/// The most bytes of names in all places.
const TEXT_LIMIT: usize = 16 << 20;

/// The number of a place in the code. Places with the same functions and lines have one number.
pub type Place = u32;

type SourceLine = (Option<Arc<str>>, Option<Arc<str>>, Option<u32>);

/// Takes a process's waiting tasks one by one, where [`TaskGroups`] would only count them.
pub trait TaskVisitor {
    /// Whether to read the task whose runtime keeps it at this address. Asked once for each task.
    fn wants(&mut self, address: u64) -> bool;

    /// Called for each wanted task that waits for something, and is not merely ready to run.
    fn visit(&mut self, address: u64, task: SuspendedTask, stack: &Stack);
}

#[derive(Default)]
pub struct TaskGroups<'a> {
    places: Vec<Vec<Arc<Frame>>>,
    numbers: FxHashMap<Vec<SourceLine>, Place>,
    text: usize,
    groups: FxHashMap<(Vec<Place>, Option<Truncation>), (Stack, u64)>,
    frames: usize,
    visitor: Option<&'a mut dyn TaskVisitor>,
}

impl<'a> TaskGroups<'a> {
    pub fn new(visitor: Option<&'a mut dyn TaskVisitor>) -> Self {
        Self {
            visitor,
            ..Self::default()
        }
    }

    pub fn wants(&mut self, address: u64) -> bool {
        self.visitor.as_mut().is_none_or(|it| it.wants(address))
    }

    /// Numbers a place, given its function and those inlined there, innermost first. `None` if
    /// there is no room for another.
    pub fn place(&mut self, frames: Vec<Frame>) -> Option<Place> {
        let line = |it: &Frame| (it.symbol.clone(), it.file.clone(), it.line);
        let lines = Vec::from_iter(frames.iter().map(line));
        if let Some(&known) = self.numbers.get(&lines) {
            return Some(known);
        }
        if self.places.len() == PLACES_LIMIT || self.text > TEXT_LIMIT {
            return None;
        }
        let texts = lines.iter().flat_map(|it| [&it.0, &it.1]).flatten();
        self.text += texts.map(|it| it.len() + 128).sum::<usize>();
        let number = self.places.len() as Place;
        self.numbers.insert(lines, number);
        self.places.push(frames.into_iter().map(Arc::new).collect());
        Some(number)
    }

    /// Counts the task at `address`, whose places are innermost first. If there is no room for
    /// another stack, the task is counted with an empty one. `identify` is called only for a
    /// visitor, and returns `None` if that is not to see the task.
    pub fn add(
        &mut self,
        address: u64,
        mut key: (Vec<Place>, Option<Truncation>),
        identify: impl FnOnce() -> Option<SuspendedTask>,
    ) {
        let is_full = self.groups.len() >= STACKS_LIMIT || self.frames > FRAMES_LIMIT;
        if is_full && !self.groups.contains_key(&key) {
            key = (Vec::new(), Some(Truncation::Lost));
        }
        let (stack, count) = self.groups.entry(key).or_insert_with_key(|(places, cut)| {
            let frames = places.iter().flat_map(|&it| &self.places[it as usize]);
            let stack = Stack::new(frames.cloned(), *cut);
            self.frames += stack.frames().len();
            (stack, 0)
        });
        *count += 1;
        if let Some(visitor) = &mut self.visitor
            && let Some(task) = identify()
        {
            visitor.visit(address, task, stack);
        }
    }

    /// Each stack with its count, the largest first.
    pub fn finish(self) -> Vec<(Stack, u64)> {
        let mut all = Vec::from_iter(self.groups);
        all.sort_unstable_by(|(a, (_, of_a)), (b, (_, of_b))| (of_b, a).cmp(&(of_a, b)));
        all.into_iter().map(|(_, group)| group).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_is_counted_even_if_its_stack_has_no_room() {
        let mut groups = TaskGroups::default();
        let tasks = STACKS_LIMIT as u32 + 50;
        for line in (0..tasks).chain([7, 7]) {
            let line = Some(line);
            let place = groups.place(vec![Frame {
                line,
                ..Frame::default()
            }]);
            groups.add(0, (vec![place.unwrap()], None), || None);
        }
        let all = groups.finish();
        assert_eq!(all.len(), STACKS_LIMIT + 1);
        assert_eq!((all[0].0.cut(), all[0].1), (Some(Truncation::Lost), 50));
        assert_eq!((all[1].0.frames()[0].line, all[1].1), (Some(7), 3));
    }
}
