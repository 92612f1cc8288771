//! Finds the instructions in a C library with which a new process begins: those that follow its
//! syscalls for starting one. Some of these are in functions that have no symbol.

use memchr::memmem;

use super::{
    code::Code,
    instruction::{Flow, Instruction},
    machine::Machine,
};

/// The most instructions from the one that loads a syscall's number to the syscall.
const LONGEST_SETUP: usize = 12;

impl Code<'_> {
    /// The address after each syscall that can start a process, if it can take a breakpoint.
    pub fn birth_sites(self) -> Vec<u64> {
        let (Some(section), Some(text)) = (self.file.section(".text"), self.file.read(".text"))
        else {
            return Vec::new();
        };
        let loads = number_loads(self.machine());
        let found = loads.iter().flat_map(|load| memmem::find_iter(&text, load));
        let site = |offset| self.after_syscall(section.address.checked_add(offset as u64)?);
        Vec::from_iter(found.filter_map(site))
    }

    /// The address after the syscall that the code at `load` runs straight into.
    fn after_syscall(self, load: u64) -> Option<u64> {
        let body = self.body(self.unwind_entry(load)?.code.clone())?;
        body.is_boundary(load).then_some(())?;
        // The unwind entry may end before the syscall, since the child has no caller.
        let mut ahead = self.sweep(load).take(LONGEST_SETUP);
        ahead
            .find(|it| it.flow != Flow::Next)
            .filter(|it| it.flow == Flow::Syscall)?;
        let is_safe = |it: &Instruction| {
            it.takes_breakpoint
                && !matches!(it.flow, Flow::Call(_))
                && !self.layout().is_patched(it.address..it.end())
        };
        Some(ahead.next().filter(is_safe)?.address)
    }
}

/// The instructions that load the number of `clone`, `clone3`, `fork` or `vfork` for a syscall.
fn number_loads(machine: Machine) -> Vec<Vec<u8>> {
    const MOV_EAX: u8 = 0xb8;
    const MOV_X8: u32 = 0xd280_0008;
    match machine {
        Machine::X86 => [56_u32, 435, 57, 58]
            .map(|number| [&[MOV_EAX][..], &number.to_le_bytes()].concat())
            .into(),
        Machine::Arm64 => [220, 435]
            .map(|number: u32| (MOV_X8 | number << 5).to_le_bytes().into())
            .into(),
    }
}
