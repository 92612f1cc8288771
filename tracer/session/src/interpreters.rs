//! Tells the engine that walks interpreters' frames which processes run an interpreter.

use rtrace_capture::{InterpreterTable, Targets};
use rtrace_kernel::{
    launch::HeldCommand,
    mappings::{FileIdentity, MappedCode, Pins},
};
use rtrace_model::{Pid, Tid};
use rtrace_stacks::runtimes::{self, InterpreterFinders};

/// Registers the interpreters that are running already, and later each one as it is mapped.
pub fn watch(
    mut table: InterpreterTable,
    targets: &Targets,
    pins: &Pins,
    mut finders: InterpreterFinders,
    command: Option<&HeldCommand>,
) {
    // A compiled program reaches its first events sooner than its mapping could be examined.
    if let Some((pid, program)) = command.and_then(program_of) {
        finders.consider(pid, &program, &mut table);
    }
    for (pid, mapped) in targets.mapped_now() {
        finders.consider(pid, &mapped, &mut table);
    }
    pins.watch(Box::new(move |pid, mapped| {
        finders.consider(pid, mapped, &mut table);
    }));
}

/// The file that the command will run, as a mapping that has no addresses yet.
fn program_of(command: &HeldCommand) -> Option<(Pid, MappedCode)> {
    let path = command.path.canonicalize().ok()?;
    let program = MappedCode {
        range: 0..0,
        offset: 0,
        identity: FileIdentity::of(&path.metadata().ok()?),
        path,
        existed: 0,
        pinned: None,
    };
    Some((command.pid(), program))
}

/// Whether a target's runtime schedules tasks of its own, although it is no interpreter.
pub fn run_tasks(targets: &Targets) -> bool {
    let processes = targets.running_processes();
    processes.iter().any(|pid| runtimes::runs_tasks(Tid(pid.0)))
}

/// Whether the targets run an interpreter, or could start one at any moment.
pub fn are_likely(targets: &Targets) -> bool {
    targets.is_command()
        || targets.everything
        || targets
            .mapped_now()
            .any(|(_, mapped)| runtimes::suggests_interpreter(&mapped.path))
}
