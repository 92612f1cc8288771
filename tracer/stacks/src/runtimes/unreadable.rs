//! An interpreter whose frames rtrace cannot read. Its stacks get a notice that says so.

use std::{cell::RefCell, rc::Rc};

use super::interface::{
    Caller, JitAdvice, MappedLibrary, PendingFrame, Runtime, SharedMachine, VirtualMachine,
};
use crate::site::Site;
use rtrace_model::Pid;

pub struct Unreadable {
    pub name: &'static str,
    /// The names of the interpreter's programs and libraries, without their versions.
    pub files: &'static [&'static str],
    /// How to make the runtime name the code that it compiles, if it can.
    pub jit_remedy: Option<&'static str>,
    /// A profiler that does show the language's functions.
    pub profiler: Option<&'static str>,
}

impl Runtime for Unreadable {
    fn name(&self) -> &'static str {
        self.name
    }

    fn jit_advice(&self) -> Option<JitAdvice> {
        Some(JitAdvice {
            file_prefixes: self.files,
            remedy: self.jit_remedy?,
        })
    }

    fn virtual_machine(&self, _: Pid, file: &Rc<dyn MappedLibrary>) -> Option<SharedMachine> {
        let interpreter = || Interpreter {
            files: self.files,
            profiler: self.profiler,
            has_run: false,
            is_reported: false,
        };
        is_among(file.file_name(), self.files).then(|| Rc::new(RefCell::new(interpreter())) as _)
    }
}

/// Whether a file has one of these names, with any version, as in `libruby-3.1.so.3.1.2`.
fn is_among(file_name: &str, names: &[&str]) -> bool {
    let is_version = |it: char| it.is_ascii_digit() || it == '.' || it == '-';
    let stem = file_name.split(".so").next().unwrap_or_default();
    names.contains(&stem.trim_end_matches(is_version))
}

/// A program may link an interpreter and never use it, so the notice waits for a frame in it.
struct Interpreter {
    files: &'static [&'static str],
    profiler: Option<&'static str>,
    has_run: bool,
    is_reported: bool,
}

impl VirtualMachine for Interpreter {
    fn unwind(&mut self, _: &PendingFrame) -> Option<(Rc<Site>, Caller)> {
        None
    }

    fn revise(&mut self, _: &PendingFrame, native: &Rc<Site>) -> Option<(Rc<Site>, Caller)> {
        let module = native.frames.last()?.module.as_ref()?;
        self.has_run = self.has_run || is_among(&module.name, self.files);
        None
    }

    fn take_problem(&mut self) -> Option<String> {
        let is_new = self.has_run && !self.is_reported;
        self.is_reported = self.has_run;
        let why = "rtrace cannot read them, and shows the interpreter's C functions, as FILE+0x… \
                   where their names were stripped";
        is_new.then(|| why.into())
    }

    fn remedy(&self) -> Option<String> {
        let symbols = "the interpreter's debug symbols or --debuginfod, to name the C functions";
        Some(match self.profiler {
            Some(profiler) => format!("{profiler} for the program's own functions; {symbols}"),
            None => symbols.into(),
        })
    }

    fn explains_waits(&self) -> bool {
        false
    }

    fn is_gone(&self) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interpreter_is_known_by_its_name_with_any_version() {
        let names = ["ruby", "libruby", "php-fpm"];
        for file in ["ruby", "ruby3.1", "libruby-3.1.so.3.1.2", "php-fpm8.2"] {
            assert!(is_among(file, &names), "{file}");
        }
        for file in ["rubyfmt", "ruby-lsp", "php"] {
            assert!(!is_among(file, &names), "{file}");
        }
    }
}
