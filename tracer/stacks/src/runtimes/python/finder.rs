//! Notices that a process has mapped CPython, and tells the engine how to walk it.

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use rtrace_ebpf::python::PythonProcess;
use rustc_hash::FxHashMap;

use super::layout::{self, RuntimeLayout};
use crate::{
    elf::{Elf, Segments},
    table::look_up,
};
use rtrace_capture::PythonTable;
use rtrace_kernel::mappings::{FileIdentity, MappedCode};
use rtrace_model::{Pid, failure::describe};

const KNOWN_LIMIT: usize = 4096;

/// Why Python's frames may be missing, for when they are. The first reason stands.
pub type PythonGap = Arc<OnceLock<String>>;

/// It runs on the drain, so as to be done before the interpreter has started.
pub struct PythonFinder {
    table: PythonTable,
    gap: PythonGap,
    known: FxHashMap<(PathBuf, FileIdentity), Option<Interpreter>>,
}

/// Its addresses are as they were linked.
struct Interpreter(PythonProcess, Segments);

impl PythonFinder {
    pub fn new(table: PythonTable, gap: PythonGap) -> Self {
        Self {
            table,
            gap,
            known: FxHashMap::default(),
        }
    }

    pub fn consider(&mut self, pid: Pid, mapped: &MappedCode) -> Option<()> {
        let name = mapped.path.file_name()?.to_string_lossy();
        // Any program may have it built in.
        (mapped.identity.inode != 0 && (name.starts_with("libpython") || !name.contains(".so")))
            .then_some(())?;
        let key = (mapped.path.clone(), mapped.identity.clone());
        if !self.known.contains_key(&key) {
            let found = interpreter_in(&crate::find::open_elf(mapped, &[pid])?, &name)
                .unwrap_or_else(|why| {
                    _ = self.gap.set(format!("{name} is not understood: {why}"));
                    None
                });
            if self.known.len() == KNOWN_LIMIT {
                self.known.clear();
            }
            self.known.insert(key.clone(), found);
        }
        let Interpreter(linked, segments) = self.known.get(&key)?.as_ref()?;
        let bias = segments.bias(&mapped.range, mapped.offset)?;
        let process = PythonProcess {
            interpreters: linked.interpreters.wrapping_add(bias),
            code_type: linked.code_type.wrapping_add(bias),
            ..*linked
        };
        (self.table)(pid, process)
            .map_err(|error| self.gap.set(describe(&error)))
            .ok()
    }
}

fn interpreter_in(elf: &Elf, name: &str) -> Result<Option<Interpreter>, &'static str> {
    // That spares the drain a search through the full symbols of every large program.
    let is_exported = || {
        elf.read(".dynstr")
            .is_some_and(|names| memchr::memmem::find(&names, b"PyCode_Type\0").is_some())
    };
    let address = |name| look_up(elf, name).map(|symbol| symbol.start);
    let Some(code_type) = (name.starts_with("python") || is_exported())
        .then(|| address("PyCode_Type"))
        .flatten()
    else {
        return Ok(None);
    };
    let runtime = address("_PyRuntime")
        .filter(|_| elf.wide)
        .ok_or("rtrace knows CPython 3.9 to 3.14, with 64 bits")?;
    let minor = match address("Py_Version")
        .and_then(|at| elf.read_loaded(at, 4))
        .as_deref()
    {
        Some(&[_, _, minor, 3]) => minor.into(),
        // Before 3.11 a version shows only in the functions that it brought.
        None if address("Py_NewRef").is_some() => 10,
        None if address("PyFrame_GetBack").is_some() => 9,
        _ => 0,
    };
    let (head, layout): RuntimeLayout = layout::of_version(minor).map_or_else(
        || layout::of_description(minor, &elf.read_loaded(runtime, 1024).unwrap_or_default()),
        Ok,
    )?;
    let process = PythonProcess {
        interpreters: runtime.wrapping_add(head),
        code_type,
        layout,
    };
    Ok(Some(Interpreter(process, elf.segments.clone())))
}
