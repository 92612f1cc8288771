//! Counts syscalls by the thread that made them and, if stacks are traced, by stack.

use rustc_hash::FxHashMap;

use super::snapshot::shares;
use crate::identity::Functions;
use rtrace_model::{Comm, Stack, Task, Tid};

/// How many frames are shown: enough to get out of the C library and into the program.
const FRAMES: usize = 6;

#[derive(Default)]
pub struct Callers(FxHashMap<(Comm, Tid, Option<Stack>), u64>);

impl Callers {
    pub fn add(&mut self, task: &Task, stack: Option<&Stack>) {
        *self
            .0
            .entry((task.comm, task.tid, stack.cloned()))
            .or_default() += 1;
    }

    pub fn shares(&self) -> Vec<(String, f64)> {
        let functions = Functions::of_stacks(self.0.keys().flat_map(|(.., stack)| stack));
        shares(self.0.iter().map(|((comm, tid, stack), &calls)| {
            let frames = stack.iter().flat_map(Stack::frames);
            let frames = frames.filter(|frame| !frame.kernel).take(FRAMES);
            let chain: Vec<_> = frames.map(|frame| functions.of(frame).label()).collect();
            let caller = format!("{}  {}", thread_name(comm, *tid), chain.join(" < "));
            (caller.trim_end().into(), calls)
        }))
    }
}

pub fn thread_name(comm: &Comm, tid: Tid) -> String {
    format!("{}/{tid}", String::from_utf8_lossy(comm.bytes()))
}
