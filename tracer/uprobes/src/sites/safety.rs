//! Decides whether one of a function's instructions can take a breakpoint.

use std::ops::Range;

use super::{
    code::Code,
    instruction::{Flow, Instruction},
    walk::Walk,
};

impl Code<'_> {
    pub(super) fn is_site(self, walk: &Walk<'_>, address: u64) -> bool {
        walk.instructions.get(&address).is_some_and(|it| {
            // The kernel emulates a probed `call` without pushing to the shadow stack.
            let breaks_shadow_stack =
                matches!(it.flow, Flow::Call(_)) && self.layout().allows_shadow_stack;
            it.takes_breakpoint
                && !breaks_shadow_stack
                // The kernel would run the file's bytes, without the relocation.
                && !self.layout().is_patched(address..it.end())
                // A jump may lead into the middle of an instruction, as glibc's do to skip a `lock`
                // prefix.
                && walk.covering(address..address + 1).count() == 1
        })
    }
}

impl Walk<'_> {
    /// The reachable instructions that overlap `bytes`.
    pub(super) fn covering(&self, bytes: Range<u64>) -> impl Iterator<Item = &Instruction> {
        const LONGEST_INSTRUCTION: u64 = 15;
        let near = self
            .instructions
            .range(bytes.start.saturating_sub(LONGEST_INSTRUCTION)..bytes.end);
        near.map(|it| it.1).filter(move |it| it.end() > bytes.start)
    }
}
