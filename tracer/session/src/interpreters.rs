//! Tells the engine that walks interpreters' frames which processes run an interpreter.

use rtrace_capture::{InterpreterTable, Targets};
use rtrace_kernel::mappings::Pins;
use rtrace_stacks::runtimes::{self, InterpreterSetup};

/// Registers the interpreters that are running already, and later each one as it is mapped.
pub fn watch(
    mut table: InterpreterTable,
    targets: &Targets,
    pins: &Pins,
    setup: &InterpreterSetup,
) {
    let mut finders = setup.finders();
    for (pid, mapped) in targets.mapped_now() {
        finders.consider(pid, &mapped, &mut table);
    }
    pins.watch(Box::new(move |pid, mapped| {
        finders.consider(pid, mapped, &mut table);
    }));
}

/// Whether the targets run an interpreter, or could start one at any moment.
pub fn are_likely(targets: &Targets) -> bool {
    targets.is_command()
        || targets.everything
        || targets
            .mapped_now()
            .any(|(_, mapped)| runtimes::suggests_interpreter(&mapped.path))
}
