//! One run's state for all the interpreters whose frames the engine walks at the event.

use anyhow::Result;
use rtrace_ebpf::runtimes::InterpreterProcess;

use super::{
    interface::{InterpreterFinder, InterpreterFrames, MissingReason},
    list::RUNTIMES,
};
use crate::keeper::MemoryKeeper;
use rtrace_kernel::mappings::{MappedCode, Pins};
use rtrace_model::{Notice, Pid, failure::describe};

/// What the finders, on the drain thread, share with the symbolizer, on its own thread.
pub struct InterpreterSetup {
    keeps_native_frames: bool,
    /// One for each runtime, in the order of the list.
    reasons: Vec<MissingReason>,
    /// Why some events cannot say which task they ran for.
    no_tasks: MissingReason,
    pub(crate) keeper: MemoryKeeper,
    /// The run takes stacks, if any, only to tell what threads wait for.
    pub(crate) hides_stacks: bool,
    hides_tasks: bool,
}

impl InterpreterSetup {
    /// With `keeps_native_frames`, stacks keep the interpreters' own C frames. `why_missing` is the
    /// reason, if one is known already, why some stacks will lack interpreted frames.
    pub fn new(keeps_native_frames: bool, why_missing: Option<&str>) -> Self {
        let reason = |_| {
            why_missing.map_or_else(MissingReason::default, |why| {
                MissingReason::new(why.to_owned().into())
            })
        };
        Self {
            keeps_native_frames,
            reasons: RUNTIMES.iter().map(reason).collect(),
            no_tasks: MissingReason::default(),
            keeper: MemoryKeeper::default(),
            hides_stacks: false,
            hides_tasks: false,
        }
    }

    /// If stacks are not shown, fewer notices are raised about them, and less memory is copied.
    pub fn showing_stacks(self, are_shown: bool) -> Self {
        Self {
            keeper: MemoryKeeper::new(are_shown),
            hides_stacks: !are_shown,
            ..self
        }
    }

    /// If tasks are not shown, no notice is raised about them.
    pub fn showing_tasks(self, are_shown: bool) -> Self {
        Self {
            hides_tasks: !are_shown,
            ..self
        }
    }

    /// The finders for an engine that walks interpreters' frames, reads current tasks, or both.
    pub fn finders(&self, of_frames: bool, of_tasks: bool) -> InterpreterFinders {
        let runtimes = RUNTIMES.iter().zip(&self.reasons);
        let finders =
            runtimes.filter_map(|(it, reason)| Some((it.interpreter_finder()?, reason.clone())));
        let for_tasks = RUNTIMES
            .iter()
            .zip(&self.reasons)
            .filter_map(|(it, reason)| {
                // One notice is enough for an interpreter that is not understood.
                let is_told = of_frames && it.interpreter_finder().is_some();
                let reason = if is_told { reason } else { &self.no_tasks };
                Some((it.task_finder()?, reason.clone()))
            });
        let all = finders
            .filter(|_| of_frames)
            .chain(for_tasks.filter(|_| of_tasks));
        InterpreterFinders(all.collect(), self.keeper.clone())
    }

    /// Raises a notice if the tasks of some runtime could not be read. Call this at the end of the run.
    pub fn tell_unread_tasks(&self) {
        if let Some(why) = self.no_tasks.get().filter(|_| !self.hides_tasks) {
            Notice::new(
                "no_current_task",
                format!("some events do not name their task: {why}"),
            )
            .raise();
        }
    }

    /// Looks for virtual machines among new mappings. The finders do that too, and from earlier on,
    /// but only an engine that walks interpreters' frames has them.
    pub(crate) fn watch_virtual_machines(&self, pins: &Pins) {
        let keeper = self.keeper.clone();
        pins.watch(Box::new(move |pid, mapped| {
            keep_if_virtual_machine(&keeper, pid, mapped);
        }));
    }

    pub(crate) fn frames(&self) -> Vec<Box<dyn InterpreterFrames>> {
        let runtimes = RUNTIMES.iter().zip(&self.reasons);
        runtimes
            .filter_map(|(it, reason)| {
                it.interpreter_frames(self.keeps_native_frames, reason.clone())
            })
            .collect()
    }
}

fn keep_if_virtual_machine(keeper: &MemoryKeeper, pid: Pid, mapped: &MappedCode) {
    if let Some(runtime) = RUNTIMES
        .iter()
        .find(|it| it.is_virtual_machine(&mapped.path))
    {
        keeper.keep(pid, runtime.needs_early_images());
    }
}

pub struct InterpreterFinders(
    Vec<(Box<dyn InterpreterFinder>, MissingReason)>,
    MemoryKeeper,
);

impl InterpreterFinders {
    /// Calls `register` if the file that process `pid` has mapped is an interpreter. A failure is
    /// kept, and shown only if stacks then lack that interpreter's frames.
    pub fn consider(
        &mut self,
        pid: Pid,
        mapped: &MappedCode,
        mut register: impl FnMut(Pid, InterpreterProcess) -> Result<()>,
    ) {
        keep_if_virtual_machine(&self.1, pid, mapped);
        for (finder, reason) in &mut self.0 {
            let outcome = finder.find(pid, mapped).and_then(|found| match found {
                Some(process) => register(pid, process).map_err(|error| describe(&error)),
                None => Ok(()),
            });
            if let Err(why) = outcome {
                _ = reason.set(why);
            }
        }
    }
}
