//! Finds the functions that `--func` names.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use super::{
    file::ProbedFile,
    refusal::{RefusalCause, RefusedProbe},
};
use rtrace_capture::ebpf::UprobePlan;
use rtrace_kernel::perf::matches_glob;
use rtrace_stacks::elf::demangle;

/// An argument of `--func`: `[MODULE:]NAME`.
#[derive(Clone, Copy)]
pub struct FunctionPattern<'a> {
    pub module: Option<&'a str>,
    pub name: &'a str,
}

pub struct FoundFunction {
    pub name: Arc<str>,
    pub(crate) code: Range<u64>,
    is_ifunc: bool,
}

impl<'a> FunctionPattern<'a> {
    pub fn parse(text: &'a str) -> Self {
        let (module, name) = match text.split_once(':') {
            Some((module, name)) if !name.starts_with(':') => (Some(module), name),
            _ => (None, text),
        };
        // Drop a trailing parameter list, since names are matched without one. Go's parentheses, as
        // in `(*T).Method`, are never at the end.
        let bare = name
            .strip_suffix(')')
            .and_then(|it| it.rsplit_once('('))
            .map(|(bare, _)| bare);
        Self {
            module,
            name: bare.filter(|it| !it.ends_with("operator")).unwrap_or(name),
        }
    }

    /// Whether the pattern applies to the file with this name. `libc`, `libc.so.6` and a path to it
    /// all name the same file.
    pub fn covers(&self, file: &str) -> bool {
        self.module
            .and_then(|module| module.rsplit('/').next())
            .is_none_or(|module| {
                ["", ".so*", ".*.so*", "-?.*"]
                    .iter()
                    .any(|rest| matches_glob(&format!("{module}{rest}"), file))
            })
    }

    /// Whether the pattern matches a demangled name. A pattern with `::` may omit outer namespaces.
    fn matches(&self, name: &str) -> bool {
        matches_glob(self.name, name)
            || self.name.contains("::")
                && name
                    .match_indices("::")
                    .any(|(at, _)| matches_glob(self.name, &name[at + 2..]))
    }
}

/// False for PLT stubs, and for the fragments that a compiler splits off a function.
fn is_whole_function(name: &[u8]) -> bool {
    !name.is_empty()
        && [&b"@plt"[..], b".cold", b".part."]
            .iter()
            .all(|mark| memchr::memmem::find(name, mark).is_none())
}

impl ProbedFile {
    pub fn function_names(&self) -> impl Iterator<Item = Arc<str>> {
        self.symbols()
            .functions()
            .filter(|(name, ..)| is_whole_function(name))
            .map(|(name, ..)| demangle(name))
    }

    /// The functions that match `pattern`. A function with aliases appears once, under its shortest
    /// matching name.
    pub(crate) fn matching(&self, pattern: FunctionPattern<'_>) -> Vec<FoundFunction> {
        if !pattern.covers(&self.name) {
            return Vec::new();
        }
        // Demangling every name is slow. The pattern's last word also appears in the mangled name,
        // so filter by that first.
        let words = pattern
            .name
            .split(|it: char| !it.is_alphanumeric() && it != '_');
        let word = words
            .filter(|_| !pattern.name.contains("operator") && !pattern.name.contains('<'))
            .rfind(|word| !word.is_empty())
            .unwrap_or_default();
        let mut found = BTreeMap::<u64, FoundFunction>::new();
        for (mangled, code, is_ifunc) in self.symbols().functions() {
            if memchr::memmem::find(mangled, word.as_bytes()).is_none()
                || !is_whole_function(mangled)
            {
                continue;
            }
            let name = demangle(mangled);
            let is_shorter = |known: &FoundFunction| name.len() < known.name.len();
            // Ignore the suffix that a compiler gives to its clones of a function.
            let copied = [".constprop", ".isra", ".lto_priv", ".llvm.", " [clone"]
                .iter()
                .find_map(|mark| Some(name.split_once(mark)?.0));
            if (pattern.matches(copied.unwrap_or(&name)) || mangled == pattern.name.as_bytes())
                && found.get(&code.start).is_none_or(is_shorter)
            {
                found.insert(
                    code.start,
                    FoundFunction {
                        name,
                        code,
                        is_ifunc,
                    },
                );
            }
        }
        found.into_values().collect()
    }

    pub(crate) fn plan_function(
        &self,
        function: &FoundFunction,
        most_bytes: usize,
    ) -> Result<UprobePlan, RefusedProbe> {
        let name = &function.name;
        if function.is_ifunc {
            return Err(RefusedProbe::new(name, RefusalCause::Ifunc));
        }
        self.plan_calls(name, function.code.clone(), most_bytes)
    }
}
