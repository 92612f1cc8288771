//! Go. Its frames are native ones, but it has its own table of functions and its own ABI.

mod finder;
mod goroutines;
mod layout;
mod references;
mod table;

use self::{finder::GoFinder, goroutines::GoroutineLister, table::GoTable};
use super::{
    conventions::{CodeConventions, PerArchitecture, TaskConventions},
    interface::{FunctionTable, InterpreterFinder, Runtime, TaskLister},
};
use crate::elf::file::Elf;

/// Go's register-based internal ABI. Its tasks are goroutines.
const CONVENTIONS: CodeConventions = CodeConventions {
    arguments: PerArchitecture {
        x86_64: &["rax", "rbx", "rcx", "rdi", "rsi", "r8"],
        arm64: CodeConventions::C.arguments.arm64,
    },
    callee_saved: PerArchitecture {
        x86_64: &["rbp"],
        arm64: &["x29"],
    },
    is_regular: true,
    tasks: Some(TaskConventions {
        register: PerArchitecture {
            x86_64: "r14",
            arm64: "x28",
        },
        stack_guard: 16,
        recovery_call: "runtime.deferreturn",
        // A Go function's name starts with its package and a dot.
        runs_on_task: |name| name.contains('.'),
    }),
};

pub struct Go;

impl Runtime for Go {
    fn name(&self) -> &'static str {
        "Go"
    }

    fn conventions(&self, elf: &Elf) -> Option<&'static CodeConventions> {
        is_go(elf).then_some(&CONVENTIONS)
    }

    fn own_heap(&self, _: &str, elf: &Elf) -> Option<&'static str> {
        is_go(elf).then(|| self.name())
    }

    fn function_table(&self, elf: &Elf) -> Result<Option<Box<dyn FunctionTable>>, &'static str> {
        Ok(GoTable::of(elf)?.map(|table| Box::new(table) as _))
    }

    fn task_finder(&self) -> Option<Box<dyn InterpreterFinder>> {
        Some(Box::<GoFinder>::default())
    }

    fn task_lister(&self) -> Option<Box<dyn TaskLister>> {
        Some(Box::<GoroutineLister>::default())
    }
}

fn is_go(elf: &Elf) -> bool {
    [".gopclntab", ".go.buildinfo"]
        .iter()
        .any(|name| elf.section(name).is_some())
}
