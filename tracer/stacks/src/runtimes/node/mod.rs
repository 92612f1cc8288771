//! Unwinds and names JavaScript frames in Node, without flags and without signalling it.
//!
//! V8 keeps its frames on the thread's own stack, linked by frame pointers, so the snapshot contains
//! them. The bytecode and compiled code that they point to are read from the process afterwards.
//! `isolate` decides whether such a late read still describes the frame.

mod body;
mod collections;
mod frame_state;
mod function;
mod heap;
mod isolate;
mod layout;
mod maglev;
mod memory;
mod script;
mod search;
mod tables;
mod text;
mod walk;

use std::{cell::RefCell, path::Path, rc::Rc};

use self::walk::NodeProcess;
use super::interface::{JitAdvice, MappedLibrary, Runtime, SharedMachine};
use crate::elf::file::Elf;
use rtrace_model::Pid;

pub struct NodeJs;

impl Runtime for NodeJs {
    fn name(&self) -> &'static str {
        "Node"
    }

    fn own_heap(&self, file_name: &str, _: &Elf) -> Option<&'static str> {
        is_node(file_name).then_some("JavaScript")
    }

    fn jit_advice(&self) -> Option<JitAdvice> {
        Some(JitAdvice {
            file_prefixes: &["node", "libnode", "electron"],
            remedy: layout::PERF_MAP_FLAGS,
        })
    }

    fn is_virtual_machine(&self, path: &Path) -> bool {
        path.file_name()
            .is_some_and(|it| is_node(&it.to_string_lossy()))
    }

    fn needs_early_images(&self) -> bool {
        true
    }

    fn virtual_machine(&self, pid: Pid, file: &Rc<dyn MappedLibrary>) -> Option<SharedMachine> {
        is_node(file.file_name())
            .then(|| Rc::new(RefCell::new(NodeProcess::new(pid, file.clone()))) as _)
    }
}

/// Whether this is the name of Node's program or library. A version may follow the name.
fn is_node(file_name: &str) -> bool {
    let stem = file_name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.' || it == '-');
    ["node", "nodejs", "libnode.so"].contains(&stem)
}
