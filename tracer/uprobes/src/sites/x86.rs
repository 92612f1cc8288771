//! Decodes x86-64, and says which of its instructions may carry a breakpoint.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register,
};

use super::instruction::{
    Condition, Flow, Instruction, MemoryOperand, RegisterNumber, TrackedOperation,
};

pub const SP: RegisterNumber = 4;
pub const FP: RegisterNumber = 5;
/// The general registers, indexed by their number in the instruction encoding.
pub const NAMES: [&str; 16] = [
    "rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13",
    "r14", "r15",
];

pub fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    let it = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
    (!it.is_invalid()).then_some(())?;
    let mut factory = InstructionInfoFactory::new();
    let info = factory.info(&it);
    let is_write = |access| {
        !matches!(
            access,
            OpAccess::None | OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess
        )
    };
    let written = info
        .used_registers()
        .iter()
        .filter(|used| is_write(used.access()));
    let mut accesses = info.used_memory().iter();
    let memory = accesses
        .find(|used| {
            used.access() != OpAccess::NoMemAccess
                && !matches!(used.segment(), Register::FS | Register::GS)
        })
        .map(|used| MemoryOperand {
            base: number(used.base()),
            index: number(used.index()),
            displacement: used.displacement().cast_signed(),
            size: used.memory_size().size().clamp(1, 255) as u8,
            is_pc_relative: it.is_ip_rel_memory_operand() && used.base() == Register::None,
            is_store: is_write(used.access()),
        });
    let flow = flow(&it);
    Some(Instruction {
        flow,
        operation: operation(&it),
        memory,
        writes: written
            .filter_map(|used| number(used.register()))
            .fold(0, |mask, number| mask | 1 << number),
        sets_flags: it.rflags_modified() != 0,
        takes_breakpoint: takes_breakpoint(bytes.get(..it.len())?),
        is_emulated: matches!(flow, Flow::Jump(_) | Flow::Branch(..) | Flow::Call(Some(_)))
            || it.code() == iced_x86::Code::Push_r64,
        is_skippable: it.flow_control() == FlowControl::Next
            && !it.is_privileged()
            && !it.is_string_instruction()
            // After a load of `ss`, the CPU delays the next debug trap.
            && it.op0_register() != Register::SS,
        is_nop: it.mnemonic() == Mnemonic::Nop,
        ..Instruction::unknown(address, it.len() as u8)
    })
}

fn number(register: Register) -> Option<RegisterNumber> {
    register
        .is_gpr()
        .then(|| register.full_register().number() as u8)
}

fn flow(it: &iced_x86::Instruction) -> Flow {
    let target = (it.op0_kind() == OpKind::NearBranch64).then(|| it.near_branch64());
    match (it.mnemonic(), it.flow_control(), target) {
        (Mnemonic::Ret, ..) => Flow::Return(None),
        (Mnemonic::Call, ..) => Flow::Call(target),
        (Mnemonic::Jmp, _, Some(target)) => Flow::Jump(target),
        (Mnemonic::Jmp, ..) => Flow::IndirectJump(number(it.op0_register())),
        (Mnemonic::Ja | Mnemonic::Jae, _, Some(target)) => Flow::Branch(target, Condition::Above),
        (Mnemonic::Jbe | Mnemonic::Jb, _, Some(target)) => {
            Flow::Branch(target, Condition::NotAbove)
        }
        (_, _, Some(target)) => Flow::Branch(target, Condition::Other),
        (Mnemonic::Syscall | Mnemonic::Sysenter | Mnemonic::Int, ..) => Flow::Syscall,
        (Mnemonic::Hlt, ..)
        | (_, FlowControl::Exception | FlowControl::Interrupt | FlowControl::Return, _) => {
            Flow::Trap
        }
        _ => Flow::Next,
    }
}

fn operation(it: &iced_x86::Instruction) -> TrackedOperation {
    let moves_sp = |from, by| TrackedOperation::Offset { to: SP, from, by };
    match it.mnemonic() {
        Mnemonic::Leave => moves_sp(FP, 8),
        Mnemonic::Push | Mnemonic::Pushfq | Mnemonic::Pop | Mnemonic::Popfq
            if it.op0_register() != Register::RSP =>
        {
            moves_sp(SP, it.stack_pointer_increment().into())
        }
        Mnemonic::Mov if it.op0_kind() == OpKind::Memory => it
            .try_immediate(1)
            .map_or(TrackedOperation::Other, TrackedOperation::StoreConstant),
        Mnemonic::Cdqe => TrackedOperation::Extend {
            to: 0,
            from: 0,
            is_signed: true,
        },
        _ => operation_on_register(it).unwrap_or(TrackedOperation::Other),
    }
}

fn operation_on_register(it: &iced_x86::Instruction) -> Option<TrackedOperation> {
    let (to, from) = (number(it.op0_register())?, number(it.op1_register()));
    let is_wide = it.op0_register().is_gpr64();
    let immediate = (it.op_count() == 2)
        .then(|| it.try_immediate(1).ok())
        .flatten();
    let is_signed = matches!(it.mnemonic(), Mnemonic::Movsx | Mnemonic::Movsxd);
    let add = |left, right, shift| TrackedOperation::Add {
        to,
        left,
        right,
        shift,
        is_signed: false,
    };
    let offset = |from, by: u64| TrackedOperation::Offset {
        to,
        from,
        by: by.cast_signed(),
    };
    Some(match (it.mnemonic(), from, immediate) {
        (Mnemonic::Cmp, _, Some(with)) => TrackedOperation::Compare { register: to, with },
        (Mnemonic::Mov, _, Some(value)) => TrackedOperation::Constant { to, value },
        (Mnemonic::Mov, Some(from), _) if is_wide => offset(from, 0),
        (Mnemonic::Mov | Mnemonic::Movzx | Mnemonic::Movsx | Mnemonic::Movsxd, ..) => match from {
            Some(from) => TrackedOperation::Extend {
                to,
                from,
                is_signed,
            },
            None => TrackedOperation::Load { to, is_signed },
        },
        _ if !is_wide => return None,
        (Mnemonic::Add, _, Some(by)) => offset(to, by),
        (Mnemonic::Sub, _, Some(by)) => offset(to, by.wrapping_neg()),
        (Mnemonic::Add, Some(from), _) => add(to, from, 0),
        (Mnemonic::Lea, ..) if it.is_ip_rel_memory_operand() => TrackedOperation::Address {
            to,
            address: it.ip_rel_memory_address(),
        },
        (Mnemonic::Lea, ..) => match (number(it.memory_base())?, number(it.memory_index())) {
            (base, None) => offset(base, it.memory_displacement64()),
            (base, Some(index)) if it.memory_displacement64() == 0 => {
                add(base, index, it.memory_index_scale().ilog2() as u8)
            }
            _ => return None,
        },
        (_, Some(from), _) if it.condition_code() != iced_x86::ConditionCode::None => {
            TrackedOperation::Select {
                to,
                from: [to, from],
            }
        }
        _ => return None,
    })
}

/// Whether the instruction with these bytes is on the allow-list for breakpoints.
///
/// The kernel emulates jumps, `push` and `nop`, and single-steps a copy of anything else. It tells
/// them apart by the opcode byte alone, so the list goes by that byte too. Left out on purpose:
///
/// - VEX, EVEX, XOP and APX encodings. Older kernels mistake `vpor` for a `jmp`, and skip it.
/// - `xchg %rax,%r8`, which has the opcode of `nop`.
/// - `lock`, and segment prefixes other than `fs` and `gs`. The kernel refuses them, and does so
///   silently if the file is mapped after the probe is attached.
/// - Long nops. From Linux 6.18 one may become a `call`, which writes below the stack pointer.
/// - `pushf`, `popf` and loads of `ss`, which see or disturb the single step; string instructions,
///   of which a single step runs only one iteration; syscalls and traps.
/// - Division and x87, which would give the address of the copy to a signal handler.
fn takes_breakpoint(bytes: &[u8]) -> bool {
    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    let count = bytes
        .iter()
        .take_while(|byte| matches!(byte, 0x64..=0x66 | 0xf2 | 0xf3))
        .count();
    let (prefixes, rest) = bytes.split_at(count);
    let opcode = match rest {
        [0x40..=0x4f, opcode @ ..] => opcode,
        _ => rest,
    };
    let has_repeat = prefixes.iter().any(|byte| *byte >= 0xf2);
    // `bnd` and `repz` mean nothing before a branch.
    let is_bare_branch = matches!(prefixes, [] | [0xf2 | 0xf3]);
    let extension = |modrm: &u8| modrm >> 3 & 7;
    match opcode {
        _ if bytes == [0x90] || bytes == ENDBR64 => true,
        [0x70..=0x7f | 0xc3 | 0xe8 | 0xe9 | 0xeb, ..] | [0x0f, 0x80..=0x8f, ..] => is_bare_branch,
        [0xff, modrm, ..] if extension(modrm) == 4 => is_bare_branch,
        // SSE, whose prefixes are part of the opcode, and `popcnt`, `tzcnt` and `lzcnt`.
        [
            0x0f,
            0x10..=0x17
            | 0x28..=0x2f
            | 0x50..=0x76
            | 0x7e
            | 0x7f
            | 0xb8
            | 0xbc
            | 0xbd
            | 0xd1..=0xf6
            | 0xf8..=0xfe,
            ..,
        ] => true,
        _ if has_repeat => false,
        // `cmov`, `set`, `bt`, `imul`, `movzx`, `movsx` and `bswap`.
        [
            0x0f,
            0x40..=0x4f
            | 0x90..=0x9f
            | 0xa3
            | 0xaf
            | 0xb6
            | 0xb7
            | 0xba
            | 0xbe
            | 0xbf
            | 0xc8..=0xcf,
            ..,
        ] => true,
        // Arithmetic from `add` to `cmp`. The gaps in that range are prefixes and the escape byte.
        [first @ ..=0x3f, ..] => first & 7 < 6,
        [0x50..=0x5f | 0x68 | 0x6a, ..] => prefixes.is_empty(),
        // Moves, arithmetic with a constant, `test`, `xchg`, `lea` and shifts.
        [
            0x63
            | 0x69
            | 0x6b
            | 0x80
            | 0x81
            | 0x83..=0x8b
            | 0x8d
            | 0x98
            | 0x99
            | 0xa8
            | 0xa9
            | 0xb0..=0xc1
            | 0xd0..=0xd3,
            ..,
        ] => true,
        [0xc6 | 0xc7, modrm, ..] => extension(modrm) == 0,
        [0xf6 | 0xf7, modrm, ..] => matches!(extension(modrm), 0 | 2..=5),
        [0xfe | 0xff, modrm, ..] => matches!(extension(modrm), 0 | 1 | 6),
        _ => false,
    }
}
