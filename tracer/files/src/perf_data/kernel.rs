//! Finds the kernel's symbols for a `perf.data`, which holds none. The running kernel's symbols are
//! right only if it is the same build, and after they are relocated to the recorded boot's
//! addresses (KASLR).

use std::{fmt::Write, fs, ops::Range, path::Path};

use anyhow::{Context, Result};
use memchr::memmem;
use rustc_hash::FxHashMap;
use zerocopy::FromBytes;

use rtrace_kernel::{perf::bindings as sys, symbols};
use rtrace_model::Notice;
use rtrace_stacks::Symbolizer;

/// What the file says of its kernel.
#[derive(Default)]
pub struct RecordedKernel {
    pub build_id: Vec<u8>,
    pub release: String,
    /// A reference symbol's name and its address when the file was recorded, for relocation.
    pub anchor: Option<(String, u64)>,
    /// Each module's address range, and its name in brackets.
    modules: Vec<(Range<u64>, String)>,
}

impl RecordedKernel {
    /// Takes the body of one of perf's `MMAP` or `MMAP2` records for the kernel or a module.
    pub fn observe(&mut self, kind: u32, body: &[u8]) -> Option<()> {
        let ([_, start, len, offset], _) = <[u64; 4]>::read_from_prefix(body).ok()?;
        let name = body.get(
            if kind == sys::PERF_RECORD_MMAP {
                32
            } else {
                64
            }..,
        )?;
        let name = str::from_utf8(&name[..memchr::memchr(0, name)?]).ok()?;
        match name.strip_prefix("[kernel.kallsyms]") {
            Some(anchor) => self.anchor = Some((anchor.into(), offset)),
            None => {
                let file = name
                    .rsplit('/')
                    .next()?
                    .split_once(".ko")
                    .map(|(stem, _)| format!("[{stem}]"));
                let name = file.or_else(|| name.starts_with('[').then(|| name.into()))?;
                self.modules
                    .push((start..start.checked_add(len)?, name.replace('-', "_")));
            }
        }
        Some(())
    }

    pub fn load_symbols(&self, symbolizer: &mut Symbolizer, given: Option<&Path>) -> Result<()> {
        symbolizer.use_kallsyms(self.symbols(given)?.as_bytes())?;
        self.modules
            .iter()
            .for_each(|(code, name)| symbolizer.add_kernel_module(code.clone(), name));
        Ok(())
    }

    /// The text of `kallsyms` at the time of recording. Empty, with a notice, if it is unavailable.
    fn symbols(&self, given: Option<&Path>) -> Result<String> {
        let (text, loaded) = match (given, given.is_none().then(|| self.running()).flatten()) {
            (Some(path), _) => (
                Some(
                    fs::read_to_string(path)
                        .with_context(|| format!("cannot read {}", path.display()))?,
                ),
                None,
            ),
            (None, Some(text)) => (Some(text), symbols::modules().ok()),
            (None, None) => (self.cached(), None),
        };
        Ok(text.and_then(|text| self.relocate(text, loaded.as_deref())).unwrap_or_else(|| {
            Notice::new("no_kernel_symbols", "kernel frames have no names: the file is from another kernel, or the addresses in \
                 /proc/kallsyms are hidden").remedy("--kallsyms FILE, with a copy of /proc/kallsyms made as root on the recorded machine").raise();
            String::new()
        }))
    }

    fn running(&self) -> Option<String> {
        let is_same = match fs::read("/sys/kernel/notes") {
            Ok(notes) if !self.build_id.is_empty() => {
                memmem::find(&notes, &self.build_id).is_some()
            }
            _ => rustix::system::uname().release().to_bytes() == self.release.as_bytes(),
        };
        is_same.then(|| symbols::kallsyms().and_then(std::io::read_to_string).ok())?
    }

    /// `perf record` and `perf archive` leave a copy in perf's build-id cache.
    fn cached(&self) -> Option<String> {
        let id: String = self.build_id.iter().map(|it| format!("{it:02x}")).collect();
        let folder = std::env::home_dir()?.join(".debug/[kernel.kallsyms]");
        fs::read_to_string(folder.join(id).join("kallsyms")).ok()
    }

    /// Moves the symbols in `text` to their recorded addresses. `loaded` is `/proc/modules`, if
    /// `text` is from the running kernel.
    fn relocate(&self, text: String, loaded: Option<&str>) -> Option<String> {
        let Some((anchor, was)) = &self.anchor else {
            return Some(text);
        };
        fn parse(line: &str) -> Option<(u64, &str)> {
            let (address, rest) = line.split_once(' ')?;
            Some((u64::from_str_radix(address, 16).ok()?, rest))
        }
        let mut symbols = text.lines().filter_map(parse);
        let (is, _) =
            symbols.find(|(address, rest)| *address != 0 && rest.get(2..) == Some(anchor))?;
        // Each module's shift is known only for the running kernel. Otherwise modules' symbols are
        // kept only if nothing has moved.
        let shift_of = |line: &str| {
            let mut words = line.split(' ');
            let (name, address) = (
                format!("[{}]", words.next()?),
                words.nth(4)?.strip_prefix("0x")?,
            );
            let (code, _) = self.modules.iter().find(|it| it.1 == name)?;
            Some((
                name,
                code.start
                    .wrapping_sub(u64::from_str_radix(address, 16).ok()?),
            ))
        };
        let shifts: FxHashMap<_, _> = loaded
            .into_iter()
            .flat_map(str::lines)
            .filter_map(shift_of)
            .collect();
        if is == *was && shifts.values().all(|shift| *shift == 0) {
            return Some(text);
        }
        let mut moved = String::new();
        for (address, rest) in text.lines().filter_map(parse) {
            let shift = match rest.split_once('\t') {
                Some((_, module)) => shifts.get(module).copied(),
                None => Some(was.wrapping_sub(is)),
            };
            if let Some(shift) = shift {
                _ = writeln!(moved, "{:x} {rest}", address.wrapping_add(shift));
            }
        }
        Some(moved)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_boots_symbols_are_moved_each_with_its_module() {
        let recorded = RecordedKernel {
            anchor: Some(("_text".into(), 0x9000)),
            modules: vec![(0x5000..0x6000, "[nf]".into())],
            ..RecordedKernel::default()
        };
        let now = "1000 T _text\n1040 T panic\n7000 t hook\t[nf]\n";
        assert_eq!(
            recorded.relocate(now.into(), None).unwrap(),
            "9000 T _text\n9040 T panic\n"
        );
        let loaded = Some("nf 4096 0 - Live 0x6f00\n");
        assert!(
            recorded
                .relocate(now.into(), loaded)
                .unwrap()
                .ends_with("5100 t hook\t[nf]\n")
        );
        assert_eq!(recorded.relocate("0000 T _text\n".into(), None), None);
    }
}
