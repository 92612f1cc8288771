//! A row of the table: everything that rtrace knows about one syscall.

use rtrace_ebpf::plan::plan_flag;

use super::{
    Classes,
    indirect::Indirect,
    types::{Field, Returns, Type},
};
use rtrace_model::{Abi, Notation, Transfer};

#[derive(Debug)]
pub struct SyscallRow {
    pub name: &'static str,
    pub classes: Classes,
    pub(super) args: &'static [Field],
    pub(super) returns: Returns,
    /// Bits of [`plan_flag`].
    pub(super) plan_flags: u8,
    pub(super) transfer: Option<Transfer>,
    pub(super) on_i386: Option<Indirect>,
}

pub const fn call(name: &'static str, classes: u32, args: &'static [Field]) -> SyscallRow {
    SyscallRow {
        name,
        classes: Classes(classes),
        args,
        returns: Returns::Number(Notation::Signed),
        plan_flags: 0,
        transfer: None,
        on_i386: None,
    }
}

impl SyscallRow {
    pub(super) const fn returns(mut self, returns: Returns) -> Self {
        self.returns = returns;
        self
    }

    /// Marks the syscall as returning a file descriptor.
    pub(super) const fn opens(self) -> Self {
        self.returns(Returns::Descriptor)
    }

    pub(super) const fn reads(mut self) -> Self {
        self.transfer = Some(Transfer::Reads);
        self.plan_flags |= plan_flag::READS;
        self
    }

    pub(super) const fn writes(mut self) -> Self {
        self.transfer = Some(Transfer::Writes);
        self
    }

    pub(super) const fn marked(mut self, plan_flags: u8) -> Self {
        self.plan_flags |= plan_flags;
        self
    }

    pub(super) const fn on_i386(mut self, indirect: Indirect) -> Self {
        self.on_i386 = Some(indirect);
        self
    }

    pub(super) fn indirect(&self, abi: Abi) -> Option<Indirect> {
        self.on_i386.filter(|_| abi == Abi::I386)
    }

    /// The number of registers that hold the syscall's arguments.
    pub(super) fn registers(&self, abi: Abi) -> usize {
        registers(self.args, 0, abi).min(6)
    }
}

/// Pairs each argument with its register. Registers are assigned in order from `next`, except where
/// a field names its own.
#[inline]
pub fn with_registers(
    fields: &'static [Field],
    mut next: usize,
    abi: Abi,
) -> impl Iterator<Item = (&'static Field, usize)> {
    fields.iter().map(move |field| {
        let register = field
            .offset
            .map_or(next, |offsets| offsets[abi as usize].into());
        next = register + field.ty.registers(abi);
        (field, register)
    })
}

fn registers(fields: &'static [Field], first: usize, abi: Abi) -> usize {
    let end = |(field, register): (&Field, usize)| match field.ty {
        Type::Switch(switch) => {
            let cases = switch
                .cases
                .iter()
                .map(|case| case.fields)
                .chain([switch.otherwise]);
            cases
                .map(|fields| registers(fields, register, abi))
                .max()
                .unwrap_or(register)
        }
        _ => register + field.ty.registers(abi),
    };
    with_registers(fields, first, abi)
        .map(end)
        .max()
        .unwrap_or(first)
}
