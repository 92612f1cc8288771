//! Language runtimes. `list` has them all, and `interface` says what each one can implement.
//!
//! `postgres` is no language's runtime, but its locks are read from a live process in the same way.
//!
//! Code outside this folder names no runtime: it calls the functions here, which ask each in turn.

mod conventions;
mod files;
mod go;
mod groups;
mod hotspot;
pub(crate) mod interface;
mod interpreters;
mod jit_only;
mod list;
mod locks;
mod memory;
mod node;
mod postgres;
mod python;
mod suspended;
mod unreadable;

use std::{path::Path, rc::Rc, sync::Arc};

pub use self::{
    conventions::{CodeConventions, PerArchitecture},
    groups::TaskVisitor,
    interpreters::{InterpreterFinders, InterpreterSetup},
    locks::RuntimeLocks,
    postgres::{AwaitedRow, RowLocks},
    suspended::{SuspendedTasks, WaitingTasks},
};
use self::{
    interface::{FunctionTable, MappedLibrary, SharedMachine},
    list::RUNTIMES,
};
use crate::elf::{file::Elf, find::open_regular, symbols::SymbolTable};
use rtrace_kernel::{mappings::mappings_of, status::path_of};
use rtrace_model::{Pid, Tid};

/// The rules that the machine code in this file follows.
pub fn conventions_of(elf: &Elf) -> &'static CodeConventions {
    let own = RUNTIMES.iter().find_map(|it| it.conventions(elf));
    own.unwrap_or(&CodeConventions::C)
}

/// Whether the runtime of a thread's process schedules tasks of its own on its threads.
pub fn runs_tasks(tid: Tid) -> bool {
    let program = path_of(tid, "exe").and_then(|path| Elf::parse(Arc::new(open_regular(&path)?)));
    program.is_some_and(|elf| conventions_of(&elf).tasks.is_some())
}

/// A reader for the locks of each runtime in process `pid`, of which `tid` is a live thread.
pub fn locks_of(pid: Pid, tid: Tid) -> Vec<Box<dyn RuntimeLocks>> {
    let mappings = mappings_of(pid, tid);
    let readers = RUNTIMES.iter().filter_map(|runtime| {
        let mut all = mappings.iter();
        all.find_map(|mapped| runtime.locks(pid, mapped))
    });
    readers.collect()
}

/// The name of the language, if this file holds a runtime whose objects do not come from `malloc`.
pub fn own_heap(file_name: &str, elf: &Elf) -> Option<&'static str> {
    RUNTIMES.iter().find_map(|it| it.own_heap(file_name, elf))
}

/// Adds the functions that a runtime's own table lists, for a file that was stripped.
pub fn add_functions(elf: &Elf, symbols: &mut SymbolTable) {
    if let Ok(Some(table)) = function_table(elf) {
        table.for_each_function(&mut |name, code| symbols.add(code, name));
    }
}

/// Whether a process that maps this file probably runs an interpreter.
pub fn suggests_interpreter(path: &Path) -> bool {
    RUNTIMES.iter().any(|it| it.suggests_interpreter(path))
}

/// A runtime's own table of the functions in this file. The error has the runtime's name, and the
/// reason why its table is not understood.
pub fn function_table(
    elf: &Elf,
) -> Result<Option<Box<dyn FunctionTable>>, (&'static str, &'static str)> {
    let read = RUNTIMES.iter().find_map(|it| {
        let table = it.function_table(elf).map_err(|why| (it.name(), why));
        table.transpose()
    });
    read.transpose()
}

/// The runtime's name and virtual machine, if `library`, which process `pid` has mapped, is one.
pub(crate) fn virtual_machine(
    pid: Pid,
    library: Rc<dyn MappedLibrary>,
) -> Option<(&'static str, SharedMachine)> {
    RUNTIMES
        .iter()
        .find_map(|it| Some((it.name(), it.virtual_machine(pid, &library)?)))
}

/// The name of the runtime among these mapped files, and how to make it name its JIT code.
pub(crate) fn jit_advice(file_names: &[&str]) -> (&'static str, &'static str) {
    let is_mapped = |prefix: &&str| file_names.iter().any(|name| name.starts_with(prefix));
    let known = RUNTIMES.iter().find_map(|it| {
        let advice = it.jit_advice()?;
        let is_it = advice.file_prefixes.iter().any(is_mapped);
        is_it.then(|| (it.name(), advice.remedy))
    });
    known.unwrap_or(("JIT", "the runtime's option for a perf map or a jitdump"))
}
