//! A binary as one process has it mapped, and the addresses that its symbols have there.

use std::{ops::Range, os::unix::fs::FileExt, rc::Rc};

use super::binary::Binary;
use crate::{live::LiveThread, runtimes::interface::MappedLibrary};
use rtrace_kernel::mappings::MappedCode;
use rtrace_model::Pid;

pub struct MappedFile {
    pub mapped: MappedCode,
    pub binary: Rc<Binary>,
}

impl MappedLibrary for MappedFile {
    fn file_name(&self) -> &str {
        &self.binary.module.name
    }

    fn start(&self) -> u64 {
        self.mapped.range.start
    }

    fn symbol(&self, name: &'static str, family: &[Pid]) -> Option<Range<u64>> {
        let linked = self.binary.symbol(name, &self.mapped, family)?;
        let bias = self.bias(family)?;
        Some(linked.start.wrapping_add(bias)..linked.end.wrapping_add(bias))
    }

    fn contents(&self, name: &'static str, family: &[Pid]) -> Option<Vec<u8>> {
        let linked = self.binary.symbol(name, &self.mapped, family)?;
        let elf = self.binary.elf(&self.mapped, family)?;
        elf.read_loaded(linked.start, (linked.end - linked.start).min(64 << 10))
    }

    fn read(&self, offset: u64, len: usize, family: &[Pid]) -> Option<Vec<u8>> {
        let (elf, mut bytes) = (self.binary.elf(&self.mapped, family)?, vec![0; len]);
        let len = elf.file.read_at(&mut bytes, offset).ok()?;
        bytes.truncate(len);
        Some(bytes)
    }
}

impl MappedFile {
    /// Whether the anonymous memory that replaced this file's mapping at `address` is a copy of the
    /// file. Programs make such copies to put their code on huge pages.
    pub fn is_copied_at(&self, address: u64, family: &[Pid], thread: Option<LiveThread>) -> bool {
        let Some(elf) = self.binary.elf(&self.mapped, family) else {
            return false;
        };
        let offset = address
            .wrapping_sub(self.mapped.range.start)
            .wrapping_add(self.mapped.offset);
        let linked = elf.segments.address(offset);
        let Some(code) = linked.and_then(|linked| elf.read_loaded(linked, 64)) else {
            return false;
        };
        match thread.and_then(|thread| thread.read(address, code.len())) {
            Some(copy) => code.starts_with(&copy),
            // The memory cannot be read. Assume a copy only for the main program: a library may
            // have been unloaded, and its addresses reused.
            None => elf.is_program,
        }
    }

    /// The load bias: what the loader added to every link-time address in the file.
    fn bias(&self, family: &[Pid]) -> Option<u64> {
        let elf = self.binary.elf(&self.mapped, family)?;
        elf.segments.bias(&self.mapped.range, self.mapped.offset)
    }
}
