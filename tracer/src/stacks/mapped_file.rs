//! A binary as one process has it mapped, and the addresses that its symbols have there.

use std::{ops::Range, rc::Rc};

use super::binary::Binary;
use crate::{kernel::mappings::MappedCode, model::Pid};

pub struct MappedFile {
    pub mapped: MappedCode,
    pub binary: Rc<Binary>,
}

impl MappedFile {
    /// Where the function or variable of this name lies in the process. `family` is the process
    /// and its ancestors.
    pub fn symbol(&self, name: &'static str, family: &[Pid]) -> Option<Range<u64>> {
        let linked = self.binary.symbol(name, &self.mapped, family)?;
        let bias = self.bias(family)?;
        Some(linked.start.wrapping_add(bias)..linked.end.wrapping_add(bias))
    }

    /// What the loader added to every address in the file.
    pub fn bias(&self, family: &[Pid]) -> Option<u64> {
        let elf = self.binary.elf(&self.mapped, family)?;
        elf.segments.bias(&self.mapped.range, self.mapped.offset)
    }
}
