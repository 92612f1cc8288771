//! Finds evidence that a function still returns its result. An optimiser drops a result that no
//! caller uses, and DWARF goes on declaring it.

use std::{collections::BTreeSet, ops::Range};

use iced_x86::{Decoder, DecoderOptions, InstructionInfoFactory, Mnemonic, OpAccess, Register};

use super::{
    code::{Body, Code},
    instruction::{Flow, Instruction},
    machine::Machine,
    references::ReferenceKind,
};

/// How many callers are examined, and how many instructions after each call.
const MOST_CALLERS: usize = 16;
const MOST_INSTRUCTIONS: usize = 16;
/// The bit of `rax` or `x0` in [`Instruction::writes`].
const RESULT: u32 = 1;

impl Code<'_> {
    /// Whether some caller reads the result register just after it has called `function`.
    pub fn is_result_used(self, function: Range<u64>) -> bool {
        let start = function.start;
        // GCC lets a caller keep a value of its own in a register that the callee leaves alone.
        let sets_result = |it: Instruction| it.writes & RESULT != 0 || it.flow == Flow::Call(None);
        let calls_out =
            |it: Instruction| matches!(it.flow, Flow::Call(Some(to)) if self.is_plt_stub(to));
        let may_set = |body: Body| body.sweep(start).any(|it| sets_result(it) || calls_out(it));
        if !self.body(function).is_some_and(may_set) {
            return false;
        }
        let calls = self.references(ReferenceKind::Branch).to(start..start + 1);
        let callers = calls
            .take(MOST_CALLERS)
            .filter_map(|it| self.function_around(it));
        let callers = BTreeSet::from_iter(callers.map(|it| (it.start, it.end)));
        let mut bodies = callers
            .into_iter()
            .filter_map(|(start, end)| self.body(start..end));
        bodies.any(|body| {
            let calls = body.sweep(body.range.start);
            let calls = calls.filter(|it| it.flow == Flow::Call(Some(start)));
            calls
                .take(MOST_CALLERS)
                .any(|call| self.reads_result(&body, call.end()))
        })
    }

    fn reads_result(self, caller: &Body, after_call: u64) -> bool {
        for it in caller.sweep(after_call).take(MOST_INSTRUCTIONS) {
            let bytes = self
                .file
                .read_loaded(it.address, it.len.into())
                .unwrap_or_default();
            let reads = match self.machine() {
                Machine::X86 => x86_reads_result(&bytes),
                Machine::Arm64 => arm64_reads_result(&bytes),
            };
            if reads || it.writes & RESULT != 0 || !matches!(it.flow, Flow::Next | Flow::Branch(..))
            {
                return reads;
            }
        }
        false
    }
}

/// Only instructions that need the value count. `push rax` and `or eax, -1` do not.
fn x86_reads_result(bytes: &[u8]) -> bool {
    use Mnemonic::*;

    let it = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
    let mut factory = InstructionInfoFactory::new();
    let mut used = factory.info(&it).used_registers().iter();
    matches!(
        it.mnemonic(),
        Mov | Movzx | Movsx | Movsxd | Cdqe | Lea | Test | Cmp | Add | Sub | Imul | Shr | Sar | Shl
    ) && used.any(|it| {
        it.register().full_register() == Register::RAX
            && matches!(it.access(), OpAccess::Read | OpAccess::ReadWrite)
    })
}

fn arm64_reads_result(bytes: &[u8]) -> bool {
    let Ok(word) = bytes.try_into().map(u32::from_le_bytes) else {
        return false;
    };
    // Each class of instruction, as a mask and its bits, with the register fields that it reads.
    let classes: [(u32, u32, &[u32]); 6] = [
        // `cbz`, `cbnz`, `tbz` and `tbnz`.
        (0x7c00_0000, 0x3400_0000, &[0]),
        // Addition, subtraction and comparison with a constant, and bit field moves.
        (0x1f80_0000, 0x1100_0000, &[5]),
        (0x5f80_0000, 0x1300_0000, &[5]),
        // Arithmetic and logic on two registers, which includes `mov`.
        (0x1e00_0000, 0x0a00_0000, &[5, 16]),
        // `str` and `ldr`.
        (0x3fc0_0000, 0x3900_0000, &[0, 5]),
        (0x3fc0_0000, 0x3940_0000, &[5]),
    ];
    classes.iter().any(|(mask, bits, fields)| {
        word & mask == *bits && fields.iter().any(|from| word >> from & 31 == 0)
    })
}
