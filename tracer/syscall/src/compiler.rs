//! An assembler for plans: steps, registers, jumps and loops. The methods that emit steps for a
//! value by its type are in `walk/`.
//!
//! Each construct removes its own steps if its body turns out to be empty, so a plan does not
//! compute values that no copy needs.

use rtrace_ebpf::plan::{IS_SOCKET, Step, op, register, step_flag};
use zerocopy::FromZeros;

use crate::phase::CallPhase;
use rtrace_model::{Abi, Detail};

pub type Register = u8;

/// A jump whose target is yet to be set.
#[must_use]
pub struct Jump(usize);

pub struct Compiler<'a> {
    pub abi: Abi,
    pub detail: &'a Detail,
    /// Whether the program for the syscall's entry or for its exit is being compiled.
    pub phase: CallPhase,
    /// Whether [`Self::DUMP_LIMIT`], instead of `-s`, limits how much of the syscall's data is
    /// copied.
    pub(super) dumping: bool,
    /// If the next descriptor to be described is a socket, [`Self::DUMP_LIMIT`] is raised to this.
    pub(super) socket_limit: usize,
    steps: Vec<Step>,
    /// The flags that each new step gets.
    flags: u8,
    free: Register,
}

impl<'a> Compiler<'a> {
    pub(super) const SELECTOR: Register = register::FREE;
    pub(super) const DUMP_LIMIT: Register = register::FREE + 1;
    /// The register in which the entry's program saves a buffer's size for the exit's program.
    pub const ROOM: Register = register::FREE + 2;

    pub(super) fn new(detail: &'a Detail) -> Self {
        Self {
            abi: Abi::NATIVE,
            detail,
            phase: CallPhase::Entry,
            dumping: false,
            socket_limit: 0,
            steps: vec![Step::new_zeroed()],
            flags: 0,
            free: Self::ROOM + 1,
        }
    }

    pub(super) fn finish(self) -> Vec<Step> {
        self.steps
    }

    /// Compiles one program, and returns its first step, or 0 if it has none.
    pub(super) fn program(&mut self, phase: CallPhase, body: impl FnOnce(&mut Self)) -> u16 {
        let start = self.here();
        self.phase = phase;
        self.scoped(body);
        let end = self.here();
        let jumps_to_end = |step: &Step| {
            (op::JUMP_IF_EQUAL..=op::JUMP_UNLESS_BELOW).contains(&step.op)
                && step.target as usize == end
        };
        if end == start {
            return 0;
        } else if self.steps[start..].iter().any(jumps_to_end) {
            self.emit(op::STOP, 0, 0, 0);
        } else {
            self.steps[end - 1].flags |= step_flag::LAST;
        }
        start as u16
    }

    pub fn here(&self) -> usize {
        self.steps.len()
    }

    pub fn rewind(&mut self, to: usize) {
        self.steps.truncate(to);
    }

    pub fn emit(&mut self, op: u8, x: Register, y: Register, value: u64) {
        self.steps.push(Step {
            op,
            flags: self.flags,
            x,
            y,
            target: 0,
            value,
        });
    }

    /// Emits `body`, then frees the registers that it allocated. If `body` only jumped and computed
    /// values in those registers, its steps are removed.
    pub fn scoped(&mut self, body: impl FnOnce(&mut Self)) {
        let (free, start) = (self.free, self.here());
        body(self);
        self.free = free;
        let idle = |step: &Step| match step.op {
            op::LOAD..=op::MIN => step.x >= free,
            op => (op::JUMP_IF_EQUAL..=op::JUMP_UNLESS_BELOW).contains(&op),
        };
        if self.steps[start..].iter().all(idle) {
            self.rewind(start);
        }
    }

    /// Gives the steps of `body` a [`step_flag`].
    pub fn flagged(&mut self, flag: u8, body: impl FnOnce(&mut Self)) {
        let outer = self.flags;
        self.flags |= flag;
        body(self);
        self.flags = outer;
    }

    fn take_register(&mut self) -> Register {
        assert!(
            self.free < register::ZERO,
            "a syscall row nests too deeply: its plan has run out of registers"
        );
        self.free += 1;
        self.free - 1
    }

    /// A new register that holds `from` plus `offset`.
    pub fn sum(&mut self, from: Register, offset: u64) -> Register {
        let new = self.take_register();
        self.emit(op::SET, new, from, offset);
        new
    }

    /// A new register that holds `(from + round) >> shift`. The addition saturates.
    pub fn scaled_down(&mut self, from: Register, round: u64, shift: u32) -> Register {
        let scaled = self.duplicate(from);
        self.apply(op::MIN, scaled, u64::MAX - round);
        self.apply(op::ADD, scaled, round);
        self.apply(op::SHIFT_RIGHT, scaled, shift.into());
        scaled
    }

    pub fn duplicate(&mut self, from: Register) -> Register {
        self.sum(from, 0)
    }

    pub fn constant(&mut self, value: u64) -> Register {
        self.sum(register::ZERO, value)
    }

    /// Applies an arithmetic `op` to `x` and a constant.
    pub fn apply(&mut self, op: u8, x: Register, value: u64) {
        self.emit(op, x, register::ZERO, value);
    }

    pub fn low_half(&mut self, from: Register) -> Register {
        let new = self.duplicate(from);
        self.apply(op::AND, new, u32::MAX.into());
        new
    }

    pub fn load(&mut self, base: Register, offset: usize, width: usize) -> Register {
        let new = self.take_register();
        self.load_into(new, base, offset, width);
        new
    }

    pub fn load_into(&mut self, x: Register, base: Register, offset: usize, width: usize) {
        let (flags, target, value) = (self.flags, width as u32, offset as u64);
        self.steps.push(Step {
            op: op::LOAD,
            flags,
            x,
            y: base,
            target,
            value,
        });
    }

    /// Copies the number of bytes in the register `len`, up to a limit of `most`.
    pub fn copy(&mut self, address: Register, len: Register, most: usize) {
        if most > 0 {
            self.emit(op::BYTES, address, len, most as u64);
        }
    }

    pub fn copy_fixed(&mut self, address: Register, len: usize) {
        self.copy(address, register::ALL, len);
    }

    pub fn describe(&mut self, fd: Register) {
        if self.detail.describes() {
            let limit = std::mem::take(&mut self.socket_limit);
            let socket_kind = if limit == 0 { 0 } else { IS_SOCKET };
            self.describe_and_set(fd, socket_kind, Self::DUMP_LIMIT, limit as u64);
        }
    }

    /// Captures a description of the open file `fd`. If it is a socket of the kind `socket_kind`
    /// (`IS_SOCKET` or `IS_NETLINK`), also sets the register `y` to `value`.
    pub fn describe_and_set(&mut self, fd: Register, socket_kind: u32, y: Register, value: u64) {
        self.steps.push(Step {
            op: op::DESCRIBE,
            flags: self.flags,
            x: fd,
            y,
            target: socket_kind,
            value,
        });
    }

    pub(super) fn drop_call(&mut self) {
        self.emit(op::DROP, 0, 0, 0);
    }

    /// Emits the conditional jump `op`, which compares `x` with the register `y` plus `value`.
    pub fn jump_on(&mut self, op: u8, x: Register, y: Register, value: u64) -> Jump {
        self.emit(op, x, y, value);
        Jump(self.here() - 1)
    }

    pub fn jump_if(&mut self, op: u8, x: Register, value: u64) -> Jump {
        self.jump_on(op, x, register::ZERO, value)
    }

    pub fn jump(&mut self) -> Jump {
        self.jump_if(op::JUMP_IF_EQUAL, register::ZERO, 0)
    }

    /// Sets the target of `jump` to the next step that is emitted.
    pub fn land(&mut self, jump: Jump) {
        self.aim(jump, self.here());
    }

    pub fn aim(&mut self, jump: Jump, target: usize) {
        self.steps[jump.0].target = target as u32;
    }

    /// Emits `body`, preceded by the conditional jump `op`, which compares `x` with `value` and
    /// skips it.
    pub fn unless(&mut self, op: u8, x: Register, value: u64, body: impl FnOnce(&mut Self)) {
        let skip = self.jump_if(op, x, value);
        body(self);
        if self.here() == skip.0 + 1 {
            self.rewind(skip.0)
        } else {
            self.land(skip)
        }
    }

    /// Copies an array of `count` elements, up to a limit of `most`, and emits a loop that runs
    /// `each` with the address of each element.
    pub fn array(
        &mut self,
        address: Register,
        count: Register,
        (size, most): (usize, usize),
        each: impl FnOnce(&mut Self, Register),
    ) {
        if most == 0 {
            return;
        }
        self.scoped(|compiler| {
            let len = compiler.duplicate(count);
            compiler.apply(op::MIN, len, most as u64);
            compiler.apply(op::MULTIPLY, len, size as u64);
            compiler.copy(address, len, most * size);

            compiler.walk(address, len, size, each);
        });
    }

    /// Emits a loop that runs `each` every `stride` bytes through the `len` bytes at `address`.
    pub fn walk(
        &mut self,
        address: Register,
        len: Register,
        stride: usize,
        each: impl FnOnce(&mut Self, Register),
    ) {
        self.scoped(|compiler| {
            let null = compiler.jump_if(op::JUMP_IF_EQUAL, address, 0);
            let (cursor, end) = (compiler.duplicate(address), compiler.duplicate(address));
            compiler.emit(op::ADD, end, len, 0);
            let empty = compiler.jump_on(op::JUMP_UNLESS_BELOW, cursor, end, 0);
            let top = compiler.here();
            compiler.scoped(|compiler| each(compiler, cursor));
            compiler.apply(op::ADD, cursor, stride as u64);
            let again = compiler.jump_on(op::JUMP_IF_BELOW, cursor, end, 0);
            compiler.aim(again, top);
            compiler.land(null);
            compiler.land(empty);
        });
    }

    /// Emits a loop that runs `each` with the address and length of each record in the `len` bytes
    /// at `address`, for at most `most` records. A record starts with its length, in `width` bytes,
    /// and is padded to a multiple of `width`. The loop ends at a record that is shorter than
    /// `least` or overruns the buffer.
    pub fn records(
        &mut self,
        address: Register,
        len: Register,
        (width, least): (usize, usize),
        most: usize,
        each: impl FnOnce(&mut Self, Register, Register),
    ) {
        self.scoped(|compiler| {
            // Most data is not a sequence of records, and these first three steps reject it.
            let mut exits = vec![compiler.jump_if(op::JUMP_IF_BELOW, len, least as u64)];
            let size = compiler.load(address, 0, width);
            exits.push(compiler.jump_on(op::JUMP_IF_BELOW, len, size, 0));
            let (cursor, left) = (compiler.duplicate(address), compiler.duplicate(len));
            let count = compiler.constant(most as u64);
            let top = compiler.here();
            exits.push(compiler.jump_if(op::JUMP_IF_BELOW, size, least as u64));
            compiler.scoped(|compiler| each(compiler, cursor, size));
            compiler.apply(op::ADD, size, width as u64 - 1);
            compiler.apply(op::AND, size, !(width as u64 - 1));
            exits.push(compiler.jump_on(op::JUMP_IF_BELOW, left, size, least as u64));
            compiler.emit(op::ADD, cursor, size, 0);
            compiler.emit(op::SUBTRACT, left, size, 0);
            compiler.apply(op::SUBTRACT, count, 1);
            exits.push(compiler.jump_if(op::JUMP_IF_EQUAL, count, 0));
            compiler.load_into(size, cursor, 0, width);
            let again = compiler.jump_on(op::JUMP_UNLESS_BELOW, left, size, 0);
            compiler.aim(again, top);
            exits.into_iter().for_each(|exit| compiler.land(exit));
        });
    }
}
