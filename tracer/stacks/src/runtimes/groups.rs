//! Counts a process's waiting tasks by stack, in bounded memory.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use rtrace_model::{Frame, Stack, Truncation};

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

#[derive(Default)]
pub struct TaskGroups {
    places: Vec<Vec<Arc<Frame>>>,
    numbers: FxHashMap<Vec<SourceLine>, Place>,
    text: usize,
    counts: FxHashMap<(Vec<Place>, Option<Truncation>), u64>,
    frames: usize,
}

impl TaskGroups {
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

    /// Counts one task, whose places are innermost first. If there is no room for another stack, the
    /// task is counted with an empty one.
    pub fn add(&mut self, places: Vec<Place>, cut: Option<Truncation>) {
        let mut key = (places, cut);
        if !self.counts.contains_key(&key) {
            if self.counts.len() >= STACKS_LIMIT || self.frames > FRAMES_LIMIT {
                key = (Vec::new(), Some(Truncation::Lost));
            }
            let lengths = key.0.iter().map(|&it| self.places[it as usize].len());
            self.frames += lengths.sum::<usize>();
        }
        *self.counts.entry(key).or_default() += 1;
    }

    /// Each stack with its count, the largest first.
    pub fn finish(self) -> Vec<(Stack, u64)> {
        let mut all = Vec::from_iter(self.counts);
        all.sort_unstable_by(|(a, of_a), (b, of_b)| (of_b, a).cmp(&(of_a, b)));
        let group = |((places, cut), count): ((Vec<Place>, _), u64)| {
            let frames = places.iter().flat_map(|&it| &self.places[it as usize]);
            (Stack::new(frames.cloned(), cut), count)
        };
        all.into_iter().map(group).collect()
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
            groups.add(vec![place.unwrap()], None);
        }
        let all = groups.finish();
        assert_eq!(all.len(), STACKS_LIMIT + 1);
        assert_eq!((all[0].0.cut(), all[0].1), (Some(Truncation::Lost), 50));
        assert_eq!((all[1].0.frames()[0].line, all[1].1), (Some(7), 3));
    }
}
