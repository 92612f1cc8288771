//! Decodes arm64, and says which of its instructions may carry a breakpoint.
//!
//! A few bits give each instruction's class, and whole classes are allowed. The kernel simulates
//! branches, `adr` and `adrp`, and single-steps a copy of the rest. Left out on purpose: literal
//! loads; exclusive loads and stores, which would retry for ever if a trap came between them;
//! branches with pointer authentication, such as `retaa`; calls; system instructions; SVE; SME; and
//! the instructions that copy or fill memory in several steps.

use super::instruction::{
    Condition, Flow, Instruction, MemoryOperand, RegisterNumber, TrackedOperation,
};

pub const SP: RegisterNumber = 31;
pub const FP: RegisterNumber = 29;
pub const LINK: RegisterNumber = 30;

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn is(self, mask: u32, bits: u32) -> bool {
        self.0 & mask == bits
    }

    fn field(self, from: u32, bits: u32) -> u32 {
        self.0 >> from & ((1 << bits) - 1)
    }

    fn bit(self, at: u32) -> bool {
        self.field(at, 1) != 0
    }

    fn signed(self, from: u32, bits: u32) -> i64 {
        ((self.0 << (32 - bits - from)).cast_signed() >> (32 - bits)).into()
    }

    fn register(self, from: u32) -> RegisterNumber {
        self.field(from, 5) as u8
    }

    /// The `writes` mask for the register field at bit `from`, where 31 means the zero register.
    fn written(self, from: u32) -> u32 {
        1 << self.register(from) & !(1 << SP)
    }
}

pub fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    address.is_multiple_of(4).then_some(())?;
    let word = Word(u32::from_le_bytes(*bytes.first_chunk()?));
    let mut it = Instruction::unknown(address, 4);
    match word.field(25, 4) {
        0b0000 if word.is(0xffff_0000, 0) => it.flow = Flow::Trap,
        // SME.
        0b0000 if word.bit(31) => {}
        0b0000 | 0b0001 | 0b0011 => return None,
        // SVE, where only `addvl` and `addpl` write to `sp`.
        0b0010 if word.is(0xffa0_f000, 0x0420_5000) => it.writes = 1 << word.register(0),
        0b0010 => (it.writes, it.sets_flags) = (word.written(0), true),
        0b1000 | 0b1001 => data_processing_immediate(word, &mut it),
        0b1010 | 0b1011 => branch_or_system(word, &mut it),
        0b0101 | 0b1101 => data_processing_register(word, &mut it),
        0b0111 | 0b1111 => {
            // Conversions and moves from a vector to a general register.
            if word.is(0x5f20_fc00, 0x1e20_0000)
                || word.is(0x5f20_0000, 0x1e00_0000)
                || word.is(0xbfe0_ec00, 0x0e00_2c00)
            {
                it.writes = word.written(0);
            }
            (it.takes_breakpoint, it.is_skippable, it.sets_flags) = (true, true, true);
        }
        _ => load_or_store(word, &mut it),
    }
    Some(it)
}

fn data_processing_immediate(word: Word, it: &mut Instruction) {
    let (to, from) = (word.register(0), word.register(5));
    (it.takes_breakpoint, it.is_skippable, it.writes) = (true, true, word.written(0));
    match word.field(23, 3) {
        0b000 | 0b001 if to != SP => {
            let distance = word.signed(5, 19) << 2 | i64::from(word.field(29, 2));
            let address = match word.bit(31) {
                true => (it.address & !0xfff).wrapping_add_signed(distance << 12),
                false => it.address.wrapping_add_signed(distance),
            };
            it.operation = TrackedOperation::Address { to, address };
        }
        0b010 => {
            let amount = i64::from(word.field(10, 12) << (12 * word.field(22, 1)));
            it.sets_flags = word.bit(29);
            if !it.sets_flags {
                it.writes = 1 << to;
            }
            if it.sets_flags && to == SP && word.bit(30) {
                it.operation = TrackedOperation::Compare {
                    register: from,
                    with: amount.cast_unsigned(),
                };
            } else if !it.sets_flags && word.bit(31) {
                it.operation = TrackedOperation::Offset {
                    to,
                    from,
                    by: if word.bit(30) { -amount } else { amount },
                };
            }
        }
        0b100 if word.field(29, 2) == 0b11 => it.sets_flags = true,
        0b011 | 0b100 => it.writes = 1 << to,
        _ => {}
    }
}

fn data_processing_register(word: Word, it: &mut Instruction) {
    let (to, left, right) = (word.register(0), word.register(5), word.register(16));
    (it.takes_breakpoint, it.is_skippable) = (true, true);
    (it.writes, it.sets_flags) = (word.written(0), word.bit(29));
    let add = |shift: u32, is_signed| TrackedOperation::Add {
        to,
        left,
        right,
        shift: shift as u8,
        is_signed,
    };
    if word.is(0x3fe0_0000, 0x0b20_0000) {
        it.writes = 1 << to;
    }
    it.operation = match word {
        _ if to == SP || right == SP => TrackedOperation::Other,
        _ if word.is(0xffe0_ffe0, 0xaa00_03e0) => TrackedOperation::Offset {
            to,
            from: right,
            by: 0,
        },
        _ if word.is(0xffe0_ffe0, 0x2a00_03e0) => TrackedOperation::Extend {
            to,
            from: right,
            is_signed: false,
        },
        _ if word.is(0xffe0_0000, 0x8b20_0000) => add(word.field(10, 3), word.bit(15)),
        _ if left == SP => TrackedOperation::Other,
        _ if word.is(0xffe0_0000, 0x8b00_0000) => add(word.field(10, 6), false),
        _ if word.is(0xffe0_0c00, 0x9a80_0000) => TrackedOperation::Select {
            to,
            from: [left, right],
        },
        _ => TrackedOperation::Other,
    };
}

fn branch_or_system(word: Word, it: &mut Instruction) {
    const NOP: u32 = 0xd503_201f;
    let address = it.address;
    let target = |from, bits| address.wrapping_add_signed(4 * word.signed(from, bits));
    let condition = match word.field(0, 4) {
        0b1000 | 0b0010 => Condition::Above,
        0b1001 | 0b0011 => Condition::NotAbove,
        _ => Condition::Other,
    };
    (it.flow, it.takes_breakpoint) = match word {
        _ if word.is(0xfc00_0000, 0x1400_0000) => (Flow::Jump(target(0, 26)), true),
        _ if word.is(0xfc00_0000, 0x9400_0000) => (Flow::Call(Some(target(0, 26))), false),
        // The conditions `al` and `nv` always hold. Bit 4 makes it `bc`, which older kernels misread.
        _ if word.is(0xff00_000e, 0x5400_000e) => (Flow::Jump(target(5, 19)), false),
        _ if word.is(0xff00_0000, 0x5400_0000) => {
            (Flow::Branch(target(5, 19), condition), !word.bit(4))
        }
        _ if word.is(0x7e00_0000, 0x3400_0000) => {
            (Flow::Branch(target(5, 19), Condition::Other), true)
        }
        _ if word.is(0x7e00_0000, 0x3600_0000) => {
            (Flow::Branch(target(5, 14), Condition::Other), true)
        }
        _ if word.is(0x7e00_0000, 0x7400_0000) => {
            (Flow::Branch(target(5, 9), Condition::Other), false)
        }
        _ if word.is(0xffff_fc1f, 0xd65f_0000) => (Flow::Return(Some(word.register(5))), true),
        _ if word.is(0xffff_fc1f, 0xd61f_0000) => {
            (Flow::IndirectJump(Some(word.register(5))), true)
        }
        // Returns, indirect jumps and calls with pointer authentication, and plain indirect calls.
        _ if word.is(0xffe0_0000, 0xd640_0000) || word.is(0xffc0_001f, 0x5500_001f) => {
            (Flow::Return(Some(LINK)), false)
        }
        _ if word.is(0xfee0_0000, 0xd600_0000) => {
            (Flow::IndirectJump(Some(word.register(5))), false)
        }
        _ if word.is(0xfee0_0000, 0xd620_0000) => (Flow::Call(None), false),
        _ if word.is(0xffe0_001f, 0xd400_0001) => (Flow::Syscall, false),
        // `nop`, `bti`, `paciasp` and `pacibsp`, which begin many functions.
        _ if word.0 == NOP
            || word.is(0xffff_ff3f, 0xd503_241f)
            || word.is(0xffff_ffbf, 0xd503_233f) =>
        {
            (Flow::Next, true)
        }
        _ if word.is(0xffc0_0000, 0xd500_0000) => {
            let is_barrier = word.is(0xffff_f01f, 0xd503_301f);
            let is_read = word.bit(21);
            (it.is_skippable, it.writes) = (
                is_barrier || is_read,
                if is_read { word.written(0) } else { 0 },
            );
            // Only reads of the thread pointer, `fpcr` and `fpsr` are known to work under a
            // breakpoint.
            (
                Flow::Next,
                word.is(0xffff_ffe0, 0xd53b_d040) || word.is(0xffff_ffc0, 0xd53b_4400),
            )
        }
        _ => (Flow::Trap, false),
    };
    it.is_nop = word.0 == NOP;
}

fn load_or_store(word: Word, it: &mut Instruction) {
    let (data, base, is_vector) = (word.register(0), word.register(5), word.bit(26));
    let general = |from| if is_vector { 0 } else { word.written(from) };
    let mut memory = MemoryOperand {
        base: Some(base),
        index: None,
        displacement: 0,
        size: 1 << word.field(30, 2),
        is_pc_relative: false,
        is_store: !word.bit(22),
    };
    let mut moves_base = None;
    (it.takes_breakpoint, it.is_skippable) = (true, true);
    if word.is(0x3b00_0000, 0x1800_0000) {
        // A PC-relative literal load.
        memory = MemoryOperand {
            base: None,
            displacement: it
                .address
                .wrapping_add_signed(4 * word.signed(5, 19))
                .cast_signed(),
            size: 4
                << if is_vector {
                    word.field(30, 2)
                } else {
                    word.field(30, 1)
                },
            is_pc_relative: true,
            is_store: false,
            ..memory
        };
        (it.takes_breakpoint, it.writes) = (false, general(0));
    } else if word.is(0x3a00_0000, 0x2800_0000) {
        // A pair of registers. Size code 1 is `ldpsw`, or `stgp`, whose offset is in units of 16
        // bytes.
        let size = match (is_vector, word.field(30, 2)) {
            (true, size) => 4 << size,
            (false, 1) if memory.is_store => 16,
            (false, size) => 4 << (size >> 1),
        };
        (memory.size, memory.displacement) = (2 * size, word.signed(15, 7) * i64::from(size));
        moves_base = word.bit(23).then_some(word.bit(24));
        it.writes = if memory.is_store {
            0
        } else {
            general(0) | general(10)
        };
    } else if word.is(0x3b00_0000, 0x3900_0000)
        || word.is(0x3b20_0000, 0x3800_0000)
        || word.is(0x3b20_0c00, 0x3820_0800)
    {
        // One register.
        let is_signed = !is_vector && word.bit(23);
        memory.is_store &= !is_signed;
        if is_vector && word.bit(23) {
            memory.size = 16;
        }
        if word.bit(24) {
            memory.displacement = i64::from(word.field(10, 12)) * i64::from(memory.size);
        } else if word.bit(21) {
            memory.index = Some(word.register(16)).filter(|index| *index != SP);
        } else {
            memory.displacement = word.signed(12, 9);
            moves_base = word.bit(10).then_some(word.bit(11));
        }
        let is_prefetch = is_signed && memory.size == 8;
        if is_prefetch {
            return;
        }
        if !memory.is_store && general(0) != 0 {
            (it.writes, it.operation) = (
                general(0),
                TrackedOperation::Load {
                    to: data,
                    is_signed,
                },
            );
        }
    } else if word.is(0x3f80_0000, 0x0880_0000)
        || word.is(0x3f20_0c00, 0x3820_0000) && !word.is(0x8000, 0x8000)
    {
        // Ordered and atomic accesses that need no loop.
        (it.writes, memory.is_store) = (word.written(0) | word.written(16), true);
    } else if word.is(0xbe00_0000, 0x0c00_0000) {
        // A multi-vector load or store, which may update its base register.
        it.writes = u32::from(word.bit(23)) << base;
    } else {
        it.writes = word.written(0) | word.written(5) | word.written(10) | word.written(16);
        // Stores of memory tags can move `sp`.
        it.writes |= u32::from(word.is(0xff20_0400, 0xd920_0400)) << base;
        (it.takes_breakpoint, it.is_skippable) = (false, false);
        return;
    }
    if let Some(is_before) = moves_base {
        it.writes |= 1 << base;
        it.operation = TrackedOperation::Offset {
            to: base,
            from: base,
            by: memory.displacement,
        };
        if !is_before {
            memory.displacement = 0;
        }
    }
    it.memory = Some(memory);
}
