//! Picks the frame of a stack that is in the program's own code, and not in a library.

use super::{Frame, Language, Stack};

const SYSTEM_MODULES: [&str; 7] = [
    "libc.",
    "libc-",
    "libpthread",
    "ld-",
    "libstdc++",
    "libgcc",
    "[vdso]",
];
/// Symbol prefixes of the C, C++, Rust and Go standard libraries, which may be linked statically.
const SYSTEM_SYMBOLS: [&str; 19] = [
    "__",
    "pthread_",
    "std::",
    "<std::",
    "core::",
    "<core::",
    "alloc::",
    "<alloc::",
    "runtime.",
    "runtime/",
    "syscall.",
    "internal/",
    "os.",
    "io.",
    "bufio.",
    "net.",
    "net/",
    "sync.",
    "time.",
];

/// One frame of a stack. Two call sites are equal if they are at the same line, whatever their
/// callers.
#[derive(Clone, Debug)]
pub struct CallSite {
    pub stack: Stack,
    /// The index of the call site's frame in `stack`.
    pub index: usize,
}

impl CallSite {
    /// Picks the innermost frame that is not in a library, or failing that the innermost user
    /// frame. If the stack has frames of an interpreter or a virtual machine, only those are
    /// considered.
    pub fn of(stack: &Stack) -> Option<Self> {
        let first =
            |wanted: &dyn Fn(&Frame) -> bool| stack.frames().iter().position(|it| wanted(it));
        let index = first(&|it| it.language.is_some() && is_own(it))
            .or_else(|| first(&|it| it.language.is_some()))
            .or_else(|| first(&is_own))
            .or_else(|| first(&|it| !it.kernel))?;
        Some(Self {
            stack: stack.clone(),
            index,
        })
    }

    pub fn frame(&self) -> &Frame {
        &self.stack.frames()[self.index]
    }

    /// Whether the program's own interpreted code made the call, with no library function between.
    pub fn is_direct(&self) -> bool {
        let inner = &self.stack.frames()[..self.index];
        self.frame().language.is_some()
            && is_own(self.frame())
            && inner.iter().all(|it| it.language.is_none())
    }
}

impl PartialEq for CallSite {
    fn eq(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.frame(), other.frame());
        (ours.line, &ours.symbol, &ours.file) == (theirs.line, &theirs.symbol, &theirs.file)
            && (ours.symbol.is_some() || ours.offset == theirs.offset)
    }
}

fn is_own(frame: &Frame) -> bool {
    let starts = |text: &str, starts: &[&str]| starts.iter().any(|it| text.starts_with(it));
    let (symbol, file) = (
        frame.symbol.as_deref().unwrap_or_default(),
        frame.file.as_deref().unwrap_or_default(),
    );
    match frame.language.map(Language::facts) {
        Some(language) => {
            !language.library_paths.iter().any(|it| file.contains(it))
                && !starts(symbol, language.library_symbols)
        }
        None => {
            let module = frame.module.as_ref().map_or("", |it| &it.name);
            let is_runtime = |it: &Language| starts(module, it.facts().runtime_modules);
            !frame.kernel
                && !Language::ALL.iter().any(is_runtime)
                && !starts(module, &SYSTEM_MODULES)
                && !starts(symbol, &SYSTEM_SYMBOLS)
        }
    }
}
