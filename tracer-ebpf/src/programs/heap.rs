//! The probes of `--heap`. This file has the `malloc` family, and passes on the other hits.

mod mappings;
mod pymalloc;
mod samples;

use rtrace_ebpf::{
    heap::{operation, value},
    record::Header,
    uprobe::{UprobeSpec, role},
};

use self::samples::{forget, hold, read, release, sample, send_release};
use crate::kernel::{
    state::{Allocating, BlockCall, ResizeCall},
    task::KernelTask,
    user_values,
};

#[inline(always)]
pub fn hit(header: &mut Header, inside: &mut Allocating, spec: &UprobeSpec, role: u16) {
    let task = KernelTask::current();
    let sp: u64 = task.registers().read(at!(regs_sp));
    let is_exit = role >= role::ALLOCATED;
    let mut result = user_values::result(task);
    if inside.resize.sp != 0 && sp >= inside.resize.sp {
        let has_failed = is_exit && sp == inside.resize.sp && result == 0;
        end_resize(header, &mut inside.resize, has_failed);
    }
    if is_exit && sp == inside.mapping.sp {
        mappings::returned(header, &mut inside.mapping, result);
    } else if is_exit && sp == inside.block.sp {
        if role == role::ZEROING {
            // `memset`'s pointer and fill byte are in the registers that held `calloc`'s count and
            // size.
            result = match read(spec, value::SIZE) as u32 {
                0 => read(spec, value::COUNT),
                _ => 0,
            };
        }
        allocated(header, &mut inside.block, result);
    } else if !is_exit {
        match read(spec, value::OPERATION) {
            operation::BLOCK => entered(header, inside, spec, sp),
            operation @ ..=operation::REMAP => {
                mappings::entered(header, inside, spec, sp, operation);
            }
            operation => _ = pymalloc::hit(header, &mut inside.last_pooled, spec, operation),
        }
    }
}

#[inline(always)]
fn entered(header: &mut Header, inside: &mut Allocating, spec: &UprobeSpec, sp: u64) {
    let size = read(spec, value::SIZE);
    let address = read(spec, value::ADDRESS);
    // A block is forgotten at the entry, because another thread may get its address before this
    // call returns.
    if address != 0 && size == 0 {
        release(header, address);
    } else if address != 0 && forget(header, address) {
        inside.resize = ResizeCall {
            sp,
            address,
            entered: header.time,
        };
    }
    if size != 0 {
        inside.block.sp = sp;
        inside.block.size = size.wrapping_mul(read(spec, value::COUNT));
        inside.block.stored_at = read(spec, value::STORED_AT);
    }
}

/// Frees the block that `realloc` was given, unless the call failed and so left it as it was.
#[inline(always)]
fn end_resize(header: &mut Header, call: &mut ResizeCall, has_failed: bool) {
    call.sp = 0;
    if has_failed {
        hold(header, call.address);
    } else {
        send_release(header, call.address, 0, call.entered);
    }
}

#[inline(always)]
fn allocated(header: &mut Header, call: &mut BlockCall, result: u64) -> Option<()> {
    call.sp = 0;
    let address = match call.stored_at {
        0 => result,
        place => user_values::word_at(place, 8).filter(|_| result as u32 == 0)?,
    };
    (address != 0).then_some(())?;
    // An earlier block at this address was freed by a function that has no probe.
    release(header, address);
    sample(header, address, call.size, 0);
    Some(())
}
