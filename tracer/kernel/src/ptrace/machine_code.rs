//! The instructions of a [detour](super::detour), on each architecture.
//!
//! The code makes the syscall `rest`, whose registers are already set. It then adds `done` to the
//! result, counting an error as 0, restores the registers of `original`, and jumps to the address
//! that `original` returns to.

use super::task::CallEntry;

#[cfg(target_arch = "x86_64")]
pub fn detour(rest: &CallEntry, original: &CallEntry, done: u64) -> Option<Vec<u8>> {
    const CX: u8 = 1;
    const SP: u8 = 4;
    // The syscall instruction, the prefix for 64-bit operands, and the argument registers' numbers.
    let (call, wide, registers): (_, &[u8], _) = match original.is_compat {
        true => ([0xcd, 0x80], &[], [3, 1, 2, 6, 7, 5]),
        false => ([0x0f, 0x05], &[0x48], [7, 6, 2, 10, 8, 9]),
    };
    let mov = |register: u8, value: u64| match original.is_compat {
        true => [&[0xb8 | register][..], &(value as u32).to_le_bytes()].concat(),
        false => [
            &[0x48 | register >> 3, 0xb8 | register & 7][..],
            &value.to_le_bytes(),
        ]
        .concat(),
    };
    let mut code = call.to_vec();
    // test ax, ax; jns +2; xor eax, eax
    code.extend([wide, &[0x85, 0xc0, 0x79, 0x02, 0x31, 0xc0]].concat());
    // add ax, done
    code.extend([wide, &[0x05], &i32::try_from(done).ok()?.to_le_bytes()].concat());
    let values = original.args.into_iter().zip(rest.args);
    for (register, (value, changed)) in registers
        .into_iter()
        .zip(values)
        .chain([(SP, (original.sp, rest.sp))])
    {
        if value != changed {
            code.extend(mov(register, value));
        }
    }
    if original.is_compat {
        // jmp, relative to its own end
        let end = rest.ip - call.len() as u64 + code.len() as u64 + 5;
        code.push(0xe9);
        code.extend((original.ip.wrapping_sub(end) as u32).to_le_bytes());
    } else {
        // notrack jmp rcx. `syscall` itself leaves that address in rcx.
        code.extend(mov(CX, original.ip));
        code.extend([0x3e, 0xff, 0xe1]);
    }
    Some(code)
}

/// Returns `None` if the return address is too far for a direct branch. An indirect branch is not
/// possible, because no register is free to hold the address.
#[cfg(target_arch = "aarch64")]
pub fn detour(rest: &CallEntry, original: &CallEntry, done: u64) -> Option<Vec<u8>> {
    const SVC: u32 = 0xd400_0001;
    /// `bic x0, x0, x0, asr #63`
    const ERROR_TO_ZERO: u32 = 0x8aa0_fc00;
    /// `add x0, x0, x1`
    const ADD: u32 = 0x8b01_0000;
    /// `mov sp, x1`
    const SET_SP: u32 = 0x9100_003f;
    const LOAD_LITERAL: u32 = 0x5800_0000;
    const BRANCH: u32 = 0x1400_0000;
    const REACH: i64 = 1 << 27;

    // Each entry is a register, a value to load into it, and optionally an instruction that uses
    // it.
    let mut loads = vec![(1, done, Some(ADD))];
    if rest.sp != original.sp {
        loads.push((1, original.sp, Some(SET_SP)));
    }
    let changed = (1..6).filter(|&index| index == 1 || rest.args[index] != original.args[index]);
    loads.extend(changed.map(|index| (index as u32, original.args[index], None)));
    let count = 3 + loads.len() + loads.iter().filter(|load| load.2.is_some()).count();
    let first_literal = count.next_multiple_of(2);
    let mut words = vec![SVC, ERROR_TO_ZERO];
    for (index, &(register, _, then)) in loads.iter().enumerate() {
        let ahead = (first_literal + 2 * index - words.len()) as u32;
        words.push(LOAD_LITERAL | ahead << 5 | register);
        words.extend(then);
    }
    // `rest.ip` is the address of the second instruction.
    let branch_at = rest.ip + 4 * (words.len() as u64 - 1);
    let distance = original.ip.wrapping_sub(branch_at).cast_signed();
    (-REACH..REACH).contains(&distance).then_some(())?;
    words.push(BRANCH | (distance >> 2) as u32 & 0x03ff_ffff);
    words.resize(first_literal, 0);
    let literals = loads.iter().flat_map(|load| load.1.to_le_bytes());
    Some(
        words
            .into_iter()
            .flat_map(u32::to_le_bytes)
            .chain(literals)
            .collect(),
    )
}
