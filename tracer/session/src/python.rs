//! Joins the engine that walks Python's frames to the stage that finds interpreters.

use rtrace_capture::{PythonTable, Targets};
use rtrace_kernel::mappings::{MappedCode, Pins, SpaceNews};
use rtrace_stacks::{PythonFinder, PythonGap};

/// Tells the engine of the interpreters that run now, and later of each as it is mapped.
pub fn watch(table: PythonTable, targets: &Targets, pins: &Pins, gap: PythonGap) {
    let mut finder = PythonFinder::new(table, gap);
    targets
        .mapped_now()
        .for_each(|(pid, mapped)| _ = finder.consider(pid, &mapped));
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
        || targets.mapped_now().any(|(_, mapped)| is_python(mapped))
}
