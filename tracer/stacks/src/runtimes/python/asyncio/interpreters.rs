//! Recognises CPython among a process's mappings, for the readers of its tasks.

use rtrace_ebpf::runtimes::python::PythonRuntime;

use super::{
    super::finder::{Interpreter, interpreter_in, may_hold_interpreter},
    layout::{UNKNOWN, modules_offset},
};
use crate::{
    elf::file::Elf,
    runtimes::{files::KnownFiles, memory::Fields},
};
use rtrace_kernel::mappings::MappedCode;
use rtrace_model::Pid;

#[derive(Default)]
pub struct KnownInterpreters(KnownFiles<Result<(Interpreter, u16), &'static str>>);

impl KnownInterpreters {
    /// The copy of CPython in this mapping, and the offset of `sys.modules` in an interpreter's state.
    pub fn in_mapping(
        &mut self,
        pid: Pid,
        mapped: &MappedCode,
    ) -> Result<Option<(PythonRuntime, u16)>, &'static str> {
        let name = mapped
            .path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        let learn = |elf| learn(&elf, &name).transpose();
        match may_hold_interpreter(&name)
            .then(|| self.0.of(pid, mapped, learn))
            .flatten()
        {
            Some(Ok((interpreter, modules))) => {
                Ok(interpreter.as_mapped(mapped).map(|it| (it, *modules)))
            }
            Some(Err(why)) => Err(why),
            None => Ok(None),
        }
    }
}

fn learn(elf: &Elf, name: &str) -> Result<Option<(Interpreter, u16)>, &'static str> {
    let Some(interpreter) = interpreter_in(elf, name)? else {
        return Ok(None);
    };
    let description = Fields(interpreter.description(elf));
    let modules =
        modules_offset(interpreter.minor(), &description).and_then(|it| it.try_into().ok());
    Ok(Some((interpreter, modules.ok_or(UNKNOWN)?)))
}
