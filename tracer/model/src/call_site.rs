//! Picks the frame of a stack that is in the program's own code, and not in a library.

use std::sync::Arc;

use super::{Frame, Language, Nanos, Stack};

const SYSTEM_MODULES: [&str; 7] = [
    "libc.",
    "libc-",
    "libpthread",
    "ld-",
    "libstdc++",
    "libgcc",
    "[vdso]",
];
/// Runtimes whose native frames say nothing about the program that they run. A version may follow
/// the name.
const RUNTIME_MODULES: [&str; 15] = [
    "node",
    "nodejs",
    "libnode",
    "libuv",
    "python",
    "libpython",
    "java",
    "libjava",
    "libjli",
    "libnio",
    "libnet",
    "ruby",
    "libruby",
    "perl",
    "libperl",
];
/// Symbol prefixes of the C, C++, Rust and Go standard libraries, and of libuv, which may be linked
/// statically.
const SYSTEM_SYMBOLS: [&str; 25] = [
    "uv_",
    "_start",
    "_rt0_",
    "os/",
    "crypto/tls.",
    "database/sql.",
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
    /// The place where a thread waits or makes a syscall: the innermost frame of the program's own
    /// code, other than a script's top level, or failing that of an installed package, or of an interpreter's library. If the stack
    /// has frames of an interpreter or a virtual machine, only those are considered. A stack with
    /// only a runtime's native frames has no call site.
    pub fn of(stack: &Stack) -> Option<Self> {
        let first =
            |wanted: &dyn Fn(&Frame) -> bool| stack.frames().iter().position(|it| wanted(it));
        let index = first(&|it| it.language.is_some() && is_own(it) && !is_launcher(it))
            .or_else(|| first(&is_in_package))
            .or_else(|| first(&|it| it.language.is_some() && is_own(it)))
            .or_else(|| first(&|it| it.language.is_some()))
            .or_else(|| first(&is_own))?;
        Some(Self {
            stack: stack.clone(),
            index,
        })
    }

    /// Like [`Self::of`], for a CPU sample. Time in a runtime's own work, such as compiling
    /// a function, is put down to the function that ran, if that has a name.
    pub fn of_sample(stack: &Stack) -> Option<Self> {
        Self::of(stack).or_else(|| {
            let (index, leaf) = stack
                .frames()
                .iter()
                .enumerate()
                .find(|(_, it)| !it.kernel)?;
            let stack = stack.clone();
            leaf.symbol.is_some().then_some(Self { stack, index })
        })
    }

    /// The largest of the `sites` in the function that has most of `whole`, if a function does.
    pub fn main_one(sites: &[(Self, Nanos)], whole: Nanos) -> Option<&Self> {
        let has_most = |(site, _): &&(Self, Nanos)| {
            let function = site.function();
            let alike = sites.iter().filter(|(it, _)| it.function() == function);
            alike.map(|it| it.1).sum::<Nanos>().is_most_of(whole)
        };
        let largest = sites.iter().rev().filter(has_most).max_by_key(|it| it.1);
        largest.map(|(site, _)| site)
    }

    /// If this site is in an installed package, the line of the user's own script that led there.
    pub fn script(&self) -> Option<Self> {
        let is_script = |it: &Frame| {
            is_launcher(it) && is_own(it) && it.file.as_ref().is_some_and(|it| it.ends_with(".py"))
        };
        let index = self.stack.frames().iter().position(|it| is_script(it))?;
        let stack = self.stack.clone();
        is_in_package(self.frame()).then_some(Self { stack, index })
    }

    /// A value that is equal for call sites in the same function.
    pub fn function(&self) -> (Option<Arc<str>>, Option<Arc<str>>, Option<u64>) {
        let frame = self.frame();
        let start = frame
            .symbol_range
            .as_ref()
            .map_or(frame.offset, |it| it.start);
        let unnamed = frame.symbol.is_none().then_some(start);
        (frame.symbol.clone(), frame.file.clone(), unnamed)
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

fn is_in_package(frame: &Frame) -> bool {
    frame.language.is_some()
        && frame
            .file
            .as_ref()
            .is_some_and(|it| it.contains("-packages/") || it.contains("/node_modules/"))
}

/// Whether a frame is the top level of a Python file, which often only starts an installed program.
fn is_launcher(frame: &Frame) -> bool {
    frame.symbol.as_deref() == Some("<module>")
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
            let module = frame.module.as_ref().map_or("[", |it| &it.name);
            let stem = module
                .split(|it: char| it == '.' || it == '-' || it.is_ascii_digit())
                .next();
            // Generated code that has no name could belong to the runtime as well as to the program.
            let is_unknown = module.starts_with('[') && symbol.is_empty();
            let is_runtime = |it: &Language| starts(module, it.facts().runtime_modules);
            !frame.kernel
                && !is_unknown
                && !stem.is_some_and(|it| RUNTIME_MODULES.contains(&it))
                && !Language::ALL.iter().any(is_runtime)
                && !starts(module, &SYSTEM_MODULES)
                && !starts(symbol, &SYSTEM_SYMBOLS)
        }
    }
}
