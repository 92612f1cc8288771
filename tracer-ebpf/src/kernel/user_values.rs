//! Reads arguments and results at a uprobe. The uprobe program is sleepable, so it can fault in a
//! page that the task has not touched yet.

use core::ffi::c_void;

use aya_ebpf::helpers::generated as helpers;
use rtrace_ebpf::{
    control::option,
    uprobe::{ValueSource, addressing, source},
};

use super::{memory::at_most, settings::on, task::KernelTask};

/// The offset of `ax` in the `pt_regs` of x86-64. On arm64 the result is in the first register.
const X86_RESULT: u32 = 80;

#[inline(always)]
pub fn result(task: KernelTask) -> u64 {
    task.registers()
        .read(if on(option::ARM64) { 0 } else { X86_RESULT })
}

/// The return address. Valid only at a function's first instruction.
#[inline(always)]
pub fn return_address(task: KernelTask) -> u64 {
    if on(option::ARM64) {
        return task.registers().read(at!(regs_extra));
    }
    word_at(task.registers().read(at!(regs_sp)), 8).unwrap_or(0)
}

#[inline(always)]
pub fn word_at(address: u64, width: u8) -> Option<u64> {
    let mut word = 0_u64;
    let width = at_most(width.into(), 8) as u32;
    // SAFETY: `width` is at most the size of `word`, and the helper fails on a bad source.
    let error = unsafe {
        helpers::bpf_copy_from_user((&raw mut word).cast(), width, address as *const c_void)
    };
    (error == 0).then_some(word)
}

#[inline(always)]
pub fn value(task: KernelTask, from: &ValueSource) -> Option<u64> {
    if from.source == source::CONSTANT {
        return Some(from.displacement as u64);
    }
    let has = |bit: u8| from.addressing & bit != 0;
    let mut sum = from.displacement as u64;
    if !has(addressing::NO_BASE) {
        sum = sum.wrapping_add(task.registers().read(from.register));
    }
    if has(addressing::THREAD_LOCAL) {
        sum = sum.wrapping_add(task.0.read(at!(task_thread_pointer)));
    }
    if from.scale != 0 {
        let mut index: u64 = task.registers().read(from.index);
        if has(addressing::UNSIGNED_INDEX) {
            index = index as u32 as u64;
        } else if has(addressing::SIGNED_INDEX) {
            index = index as i32 as u64;
        }
        sum = sum.wrapping_add(index.wrapping_mul(from.scale.into()));
    }
    match from.source {
        source::REGISTER => Some(sum >> (from.shift & 63)),
        _ => word_at(sum, from.width),
    }
}

/// Copies a string of up to `room` bytes, including its NUL. Returns the length without the NUL.
#[inline(always)]
pub fn string(address: u64, to: *mut u8, room: u32) -> Option<u32> {
    word_at(address, 1)?;
    // SAFETY: the verifier bounds-checks the destination, and the helper fails on a bad source.
    let copy =
        || unsafe { helpers::bpf_probe_read_user_str(to.cast(), room, address as *const c_void) };
    let mut len = copy();
    if len < 0 {
        // The string continues into the next page. Fault that in, and try again.
        word_at(address.wrapping_add(room.into()) - 1, 1)?;
        len = copy();
    }
    (len >= 0).then_some((len as u32).saturating_sub(1))
}
