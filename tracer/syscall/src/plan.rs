//! Compiles rows into capture plans: the steps that say what to copy of each syscall's arguments.

use rtrace_ebpf::{
    piece::CHUNK,
    plan::{BYTE_BUDGET, CallPlan, NUMBERS, Plans, STEPS, op, plan_flag, register},
};
use zerocopy::FromZeros;

use crate::{
    class::{Classes, FILE},
    compiler::{Compiler, Register},
    indirect::{self, Indirect, IndirectSource, Moved},
    phase::CallPhase,
    row::{SyscallRow, with_registers},
    table::{by_name, lookup},
    types::{Pointee, Returns, Type},
};
use rtrace_model::{Abi, Detail, FdSet, limits};

type Wanted<'a> = &'a dyn Fn(Option<&SyscallRow>) -> bool;

/// Compiles the plans for this machine's ABIs. `wanted` says whether to trace a syscall, and is
/// called with `None` for the numbers that have no row.
pub fn plans(detail: &Detail, wanted: Wanted) -> Box<Plans> {
    plans_for(Abi::NATIVE, detail, wanted)
}

/// Gives the native ABI's plans the [`shortcut`](rtrace_ebpf::plan::shortcut) that `choose` returns
/// for each syscall's name.
pub fn add_shortcuts(plans: &mut Plans, choose: impl Fn(&str) -> Option<u16>) {
    for (number, plan) in (0..).zip(&mut plans.calls[0][..NUMBERS]) {
        let row = lookup(Abi::NATIVE, number);
        plan.shortcut = row.and_then(|row| choose(row.name)).unwrap_or(0);
    }
}

pub(super) fn plans_for(native: Abi, detail: &Detail, wanted: Wanted) -> Box<Plans> {
    let mut plans = Plans::new_box_zeroed().expect("out of memory for the syscall capture plans");
    let mut compiler = Compiler::new(detail);
    let flags = if wanted(None) { plan_flag::WANTED } else { 0 };
    let abis = [(Some(native), 0), (native.compat(), plan_flag::INT_RESULT)];
    for (calls, (abi, width)) in plans.calls.iter_mut().zip(abis) {
        calls.fill(CallPlan {
            entry: 0,
            exit: 0,
            args: 6,
            flags: flags | width,
            shortcut: 0,
        });
        let Some(abi) = abi else { continue };
        compiler.abi = abi;
        for (number, plan) in calls.iter_mut().enumerate().take(NUMBERS) {
            if let Some(row) = lookup(abi, number as u32) {
                *plan = compiler.plan(row, wanted);
                plan.flags |= width;
            }
        }
    }
    let steps = compiler.finish();
    assert!(
        steps.len() <= STEPS,
        "the syscall table compiles to {} steps, but there is room for only {STEPS}",
        steps.len()
    );
    plans.steps[..steps.len()].copy_from_slice(&steps);
    let shown = detail.exec_strings() * (detail.bytes() + 1);
    if detail.bytes() != 0 {
        plans.exec_chunks = shown.min(BYTE_BUDGET as usize).div_ceil(CHUNK) as u64;
    }
    plans
}

impl Compiler<'_> {
    fn plan(&mut self, row: &'static SyscallRow, wanted: Wanted) -> CallPlan {
        let args = row.registers(self.abi) as u8;
        let mut plan = CallPlan {
            entry: 0,
            exit: 0,
            args,
            flags: row.plan_flags,
            shortcut: 0,
        };
        let mut any = wanted(Some(row));
        if let Some(Indirect::Multiplexed(_, calls)) = row.indirect(self.abi) {
            plan.flags |= plan_flag::MULTIPLEXES;
            any |= calls
                .iter()
                .filter_map(|call| by_name(call.0))
                .any(|real| wanted(Some(real)));
        }
        if any {
            plan.flags |= plan_flag::WANTED;
            plan.entry = self.program(CallPhase::Entry, |compiler| compiler.any_call(row, wanted));
            plan.exit = self.program(CallPhase::Exit, |compiler| compiler.any_call(row, wanted));
        }
        plan
    }

    fn any_call(&mut self, row: &'static SyscallRow, wanted: Wanted) {
        let (mask, calls) = match row.indirect(self.abi) {
            None => return self.call(row),
            Some(Indirect::Block) => {
                self.unpack(row, IndirectSource::Block, 0);
                return self.call(row);
            }
            Some(Indirect::Multiplexed(mask, calls)) => (mask, calls),
        };
        // Unpacking the real syscall's arguments overwrites the selector, so save it for the exit.
        if self.phase == CallPhase::Entry {
            self.emit(op::SET, Self::SELECTOR, 0, 0);
            self.emit(op::AND, Self::SELECTOR, register::ZERO, mask.into());
        }
        let mut ends = Vec::new();
        for (&(name, source), selector) in calls.iter().zip(1..) {
            if let Some(real) = by_name(name).filter(|real| wanted(Some(real))) {
                self.unless(
                    op::JUMP_UNLESS_EQUAL,
                    Self::SELECTOR,
                    selector,
                    |compiler| {
                        let start = compiler.here();
                        compiler.unpack(real, source, 1);
                        compiler.call(real);
                        if compiler.here() > start || compiler.phase == CallPhase::Entry {
                            ends.push(compiler.jump());
                        }
                    },
                );
            } else if by_name(name).is_some() && wanted(Some(row)) && self.phase == CallPhase::Entry
            {
                self.unless(
                    op::JUMP_UNLESS_EQUAL,
                    Self::SELECTOR,
                    selector,
                    Self::drop_call,
                );
            }
        }
        if !wanted(Some(row)) && self.phase == CallPhase::Entry {
            self.drop_call();
        }
        ends.into_iter().for_each(|end| self.land(end));
    }

    /// Emits the steps that load an indirect syscall's real arguments into their registers.
    fn unpack(&mut self, row: &SyscallRow, source: IndirectSource, block: Register) {
        if self.phase == CallPhase::Exit
            || self.detail.capture_nothing && self.detail.only_descriptors.is_none()
        {
            return;
        }
        self.scoped(|compiler| match source {
            IndirectSource::Block => {
                let (count, words) = (row.registers(compiler.abi), compiler.duplicate(block));
                compiler.copy_fixed(words, 4 * count);
                (0..count).for_each(|arg| compiler.load_into(arg as Register, words, 4 * arg, 4));
            }
            IndirectSource::Moved(moves) => {
                compiler.copy_fixed(indirect::WORDS, indirect::words_len(moves));
                let fetch = |&moved: &Moved| match moved {
                    Moved::Register(register) => compiler.duplicate(register),
                    Moved::Word(word) => compiler.load(indirect::WORDS, 4 * usize::from(word), 4),
                };
                let values: Vec<_> = moves.iter().map(fetch).collect();
                values
                    .into_iter()
                    .zip(0..)
                    .for_each(|(value, arg)| compiler.emit(op::SET, arg, value, 0));
            }
        });
    }

    fn call(&mut self, row: &'static SyscallRow) {
        let detail = self.detail;
        // `describe_cwd` means `-P`, which also selects syscalls on descriptors outside the set.
        if let (Some(set), CallPhase::Entry, false) =
            (&detail.only_descriptors, self.phase, detail.describe_cwd)
        {
            self.drop_unless_in(row, set);
        }
        if detail.capture_nothing {
            return;
        }
        let has_base = row
            .args
            .iter()
            .any(|arg| matches!(arg.ty, Type::Descriptor { base: true }));
        if detail.describe_cwd
            && self.phase == CallPhase::Entry
            && row.classes.intersects(Classes(FILE))
            && !has_base
        {
            self.scoped(|compiler| {
                let cwd = compiler.constant(libc::AT_FDCWD as u64);
                compiler.emit(op::DESCRIBE, cwd, 0, 0);
            });
        }
        let dumped = row
            .transfer
            .map(|transfer| detail.dumped(transfer))
            .filter(|set| !set.is_empty());
        let start = self.here();
        if let Some(set) = dumped {
            self.emit(
                op::SET,
                Self::DUMP_LIMIT,
                register::ZERO,
                limits::BUFFER as u64,
            );
            self.unless_in(0, set, |compiler| {
                compiler.emit(
                    op::SET,
                    Self::DUMP_LIMIT,
                    register::ZERO,
                    detail.bytes() as u64,
                );
            });
        }
        let has_payload =
            row.transfer.is_some() && dumped.is_none() && detail.socket_limit > detail.bytes();
        self.socket_limit = 0;
        if has_payload && self.phase == CallPhase::Entry {
            self.emit(
                op::SET,
                Self::DUMP_LIMIT,
                register::ZERO,
                detail.bytes() as u64,
            );
            self.socket_limit = detail.socket_limit;
        }
        self.dumping = dumped.is_some() || has_payload;
        let body = self.here();
        self.arguments(row.args, 0);
        self.returned(row.returns);
        if self.here() == body {
            self.rewind(start);
        }
    }

    /// Emits steps that drop the syscall unless its file descriptor is in `set`. This applies only
    /// if the syscall has exactly one descriptor, passed as an argument, and returns none.
    fn drop_unless_in(&mut self, row: &'static SyscallRow, set: &FdSet) {
        let is_plain = |ty: &Type| match ty {
            Type::Pointer(_, target) => matches!(target, Pointee::Bytes(..) | Pointee::String(_)),
            _ => matches!(ty, Type::Number(..)),
        };
        let mut others =
            with_registers(row.args, 0, self.abi).filter(|(arg, _)| !is_plain(&arg.ty));
        let opens = matches!(row.returns, Returns::Descriptor);
        if let (Some((arg, register)), None, false) = (others.next(), others.next(), opens)
            && matches!(arg.ty, Type::Descriptor { base: false })
        {
            self.unless_in(register as Register, set, Self::drop_call);
        }
    }

    /// Emits `body` so that it runs if the descriptor in `fd` is not in `set`. Emits nothing if the
    /// set is too large to test.
    fn unless_in(&mut self, fd: Register, set: &FdSet, body: impl FnOnce(&mut Self)) {
        if set.listed.len() > limits::TESTED_DESCRIPTORS {
            return;
        }
        self.scoped(|compiler| {
            let fd = compiler.low_half(fd);
            let test = |listed: &rtrace_model::Fd| {
                compiler.jump_if(op::JUMP_IF_EQUAL, fd, (listed.0 as u32).into())
            };
            let mut skips: Vec<_> = set.listed.iter().map(test).collect();
            if set.inverted {
                let unlisted = compiler.jump();
                skips.drain(..).for_each(|listed| compiler.land(listed));
                skips.push(unlisted);
            }
            body(compiler);
            skips.into_iter().for_each(|skip| compiler.land(skip));
        });
    }
}
