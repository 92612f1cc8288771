//! The kernel's symbols for a `perf.data`, which holds none. The running kernel's are right only if
//! it is the same build, and only once they are moved to where that boot had them.

use std::{fmt::Write, fs, path::Path};

use anyhow::{Context, Result};
use memchr::memmem;

use crate::failure::warn;

/// What the file says of its kernel.
#[derive(Default)]
pub struct RecordedKernel {
    pub build_id: Vec<u8>,
    pub release: String,
    /// A symbol's name, and the address that it had.
    pub anchor: Option<(String, u64)>,
}

impl RecordedKernel {
    /// Notes the anchor, if this is the body of perf's `MMAP` or `MMAP2` record for the kernel.
    pub fn observe(&mut self, body: &[u8]) -> Option<()> {
        const NAME: &[u8] = b"[kernel.kallsyms]";
        let address = u64::from_le_bytes(*body.get(24..)?.first_chunk()?);
        let name = &body[memmem::find(body, NAME)? + NAME.len()..];
        let name = str::from_utf8(&name[..memchr::memchr(0, name)?]).ok()?;
        self.anchor = Some((name.into(), address));
        Some(())
    }

    /// The text of `kallsyms` as it was; empty, with a warning, if that cannot be had.
    pub fn symbols(&self, given: Option<&Path>) -> Result<String> {
        let text = match given {
            Some(path) => Some(
                fs::read_to_string(path)
                    .with_context(|| format!("cannot read {}", path.display()))?,
            ),
            None => self.running().or_else(|| self.cached()),
        };
        Ok(text.and_then(|text| self.relocate(text)).unwrap_or_else(|| {
            warn(
                "kernel frames have no names: the file is of another kernel, or the addresses in \
                 /proc/kallsyms are hidden; try: --kallsyms FILE, with a copy that root made there",
            );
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
        is_same.then(|| fs::read_to_string("/proc/kallsyms").ok())?
    }

    /// `perf record` and `perf archive` leave a copy in perf's build-id cache.
    fn cached(&self) -> Option<String> {
        let id: String = self.build_id.iter().map(|it| format!("{it:02x}")).collect();
        let folder = std::env::home_dir()?.join(".debug/[kernel.kallsyms]");
        fs::read_to_string(folder.join(id).join("kallsyms")).ok()
    }

    fn relocate(&self, text: String) -> Option<String> {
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
        if is == *was {
            return Some(text);
        }
        // Modules, whose lines name them after a tab, were each loaded somewhere else.
        let core = text
            .lines()
            .filter(|line| !line.contains('\t'))
            .filter_map(parse);
        Some(core.fold(String::new(), |mut moved, (address, rest)| {
            _ = writeln!(
                moved,
                "{:x} {rest}",
                address.wrapping_sub(is).wrapping_add(*was)
            );
            moved
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_boots_symbols_are_moved_and_its_modules_dropped() {
        let recorded = RecordedKernel {
            anchor: Some(("_text".into(), 0x9000)),
            ..RecordedKernel::default()
        };
        let now = "1000 T _text\n1040 T panic\n7000 t hook\t[nf]\n";
        assert_eq!(
            recorded.relocate(now.into()).unwrap(),
            "9000 T _text\n9040 T panic\n"
        );
        assert_eq!(recorded.relocate("0000 T _text\n".into()), None);
    }
}
