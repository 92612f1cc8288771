//! Joins the engine that walks Python's frames to the stage that finds interpreters.

use rtrace_capture::{PythonTable, Targets};
use rtrace_kernel::{
    mappings::{MappedCode, Pins, SpaceNews, mappings_of},
    processes,
};
use rtrace_model::Pid;
use rtrace_stacks::{PythonFinder, PythonGap};

/// Tells the engine of the interpreters that run now, and later of each as it is mapped.
pub fn watch(table: PythonTable, targets: &Targets, pins: &Pins, gap: PythonGap) {
    let mut finder = PythonFinder::new(table, gap);
    mapped_now(targets).for_each(|(pid, mapped)| _ = finder.consider(pid, &mapped));
    pins.watch(Box::new(move |news| {
        if let SpaceNews::Mapped(pid, mapped) = news {
            finder.consider(pid, mapped);
        }
    }));
}

/// Whether the targets run Python, or are such that they could at any moment.
pub fn is_likely(targets: &Targets) -> bool {
    let is_python = |mapped: MappedCode| mapped.path.to_string_lossy().contains("python");
    targets.is_command()
        || targets.everything
        || mapped_now(targets).any(|(_, mapped)| is_python(mapped))
}

pub fn mapped_now(targets: &Targets) -> impl Iterator<Item = (Pid, MappedCode)> {
    let pids = match targets.is_system_wide() {
        true => Vec::from_iter(processes::all()),
        false => targets.running_processes(),
    };
    pids.into_iter().flat_map(|pid| {
        // The leader may have ended before the other threads.
        let threads = processes::threads_of(pid).unwrap_or_default().into_iter();
        let mappings = threads
            .map(|tid| mappings_of(pid, tid))
            .find(|all| !all.is_empty());
        mappings
            .into_iter()
            .flatten()
            .map(move |mapped| (pid, mapped))
    })
}
