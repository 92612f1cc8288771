//! Notices that a process has mapped CPython, and works out how the engine can walk its frames.

use std::path::PathBuf;

use rtrace_ebpf::runtimes::{
    InterpreterProcess,
    python::{PythonProcess, PythonRuntime, RUNTIMES_LIMIT},
};
use rustc_hash::FxHashMap;

use super::{layout, layout::RuntimeLayout};
use crate::{
    elf::{
        file::{Elf, Segments},
        symbols::look_up,
    },
    runtimes::interface::InterpreterFinder,
};
use rtrace_kernel::mappings::{FileIdentity, MappedCode, mappings_of};
use rtrace_model::{Pid, Tid};

const KNOWN_LIMIT: usize = 4096;

#[derive(Default)]
pub struct PythonFinder {
    known: FxHashMap<(PathBuf, FileIdentity), Option<Interpreter>>,
}

/// A CPython binary: its description with link-time addresses, and its segments.
pub struct Interpreter(PythonRuntime, Segments);

impl InterpreterFinder for PythonFinder {
    fn find(
        &mut self,
        pid: Pid,
        mapped: &MappedCode,
    ) -> Result<Option<InterpreterProcess>, String> {
        let Some(found) = self.runtime_in(pid, mapped)? else {
            return Ok(None);
        };
        // The process may have loaded other copies before, or inherited them.
        let mut all = vec![found];
        for other in mappings_of(pid, Tid(pid.0)) {
            if other.range != mapped.range
                && let Ok(Some(other)) = self.runtime_in(pid, &other)
                && all.iter().all(|it| it.interpreters != other.interpreters)
            {
                all.push(other);
            }
        }
        let runtimes: [_; RUNTIMES_LIMIT] =
            std::array::from_fn(|it| all.get(it).copied().unwrap_or_default());
        Ok(Some(InterpreterProcess::Python(PythonProcess { runtimes })))
    }
}

impl PythonFinder {
    fn runtime_in(
        &mut self,
        pid: Pid,
        mapped: &MappedCode,
    ) -> Result<Option<PythonRuntime>, String> {
        let name = mapped
            .path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        if mapped.identity.inode == 0 || !may_hold_interpreter(&name) {
            return Ok(None);
        }
        let key = (mapped.path.clone(), mapped.identity.clone());
        if !self.known.contains_key(&key) {
            let Some(elf) = crate::elf::find::open_elf(mapped, &[pid]) else {
                return Ok(None);
            };
            if self.known.len() == KNOWN_LIMIT {
                self.known.clear();
            }
            // A file that is not understood stays `None`, so that it is read only once.
            let known = self.known.entry(key.clone()).or_default();
            *known = interpreter_in(&elf, &name)
                .map_err(|why| format!("{name} is not understood: {why}"))?;
        }
        Ok(self.known[&key]
            .as_ref()
            .and_then(|it| it.as_mapped(mapped)))
    }
}

/// Rules out libraries other than libpython. Any executable may have the interpreter linked in.
pub fn may_hold_interpreter(file_name: &str) -> bool {
    !file_name.contains(".so") || file_name.starts_with("libpython")
}

impl Interpreter {
    pub fn minor(&self) -> u16 {
        self.0.layout.minor
    }

    /// The start of `_PyRuntime`, where CPython describes its structures from 3.13.
    pub fn description(&self, elf: &Elf) -> Vec<u8> {
        let runtime = look_up(elf, "_PyRuntime").and_then(|it| elf.read_loaded(it.start, 1024));
        runtime.unwrap_or_default()
    }

    /// Relocates the link-time addresses for this mapping.
    pub fn as_mapped(&self, mapped: &MappedCode) -> Option<PythonRuntime> {
        let Self(linked, segments) = self;
        let bias = segments.bias(&mapped.range, mapped.offset)?;
        Some(PythonRuntime {
            interpreters: linked.interpreters.wrapping_add(bias),
            code_type: linked.code_type.wrapping_add(bias),
            ..*linked
        })
    }
}

pub fn interpreter_in(elf: &Elf, name: &str) -> Result<Option<Interpreter>, &'static str> {
    // Check `.dynstr` first, so the drain thread need not search the `.symtab` of every large
    // program.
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
        .ok_or("rtrace supports 64-bit CPython 3.9 to 3.14")?;
    let minor = match address("Py_Version")
        .and_then(|at| elf.read_loaded(at, 4))
        .as_deref()
    {
        Some(&[_, _, minor, 3]) => minor.into(),
        // `Py_Version` is new in 3.11. Older versions are recognised by the functions that they
        // added.
        None if address("Py_NewRef").is_some() => 10,
        None if address("PyFrame_GetBack").is_some() => 9,
        _ => 0,
    };
    let (head, layout): RuntimeLayout = layout::of_version(minor).map_or_else(
        || layout::of_description(minor, &elf.read_loaded(runtime, 1024).unwrap_or_default()),
        Ok,
    )?;
    let runtime = PythonRuntime {
        interpreters: runtime.wrapping_add(head),
        code_type,
        layout,
    };
    Ok(Some(Interpreter(runtime, elf.segments.clone())))
}
