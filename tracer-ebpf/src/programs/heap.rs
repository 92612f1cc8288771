//! The probes of `--heap`. This file has the `malloc` family, and passes on the other hits.

mod mappings;
mod pymalloc;
mod samples;

use aya_ebpf::{EbpfContext, helpers::generated::bpf_get_func_ip, programs::ProbeContext};
use rtrace_ebpf::{
    heap::{operation, value},
    record::Header,
    uprobe::{UprobeSpec, role},
};

use self::samples::{
    forget, hold, is_sampled, read, release, send_release, send_sample, send_stack,
};
use crate::kernel::{
    replaced_returns,
    state::{Allocating, BlockCall, ResizeCall},
    task::KernelTask,
    user_values,
};

/// Where in its call a thread has hit a probe.
#[derive(Clone, Copy)]
pub struct Moment {
    role: u16,
    /// The stack pointer as it was at the function's entry, unless the probe is inside a function.
    sp: u64,
    /// The function's `ret` has no breakpoint, so its return is seen only if that is asked for.
    is_session: bool,
}

impl Moment {
    #[inline(always)]
    pub fn of(context: &ProbeContext, role: u16, is_session: bool) -> Self {
        let registers = KernelTask::current().registers();
        let sp: u64 = registers.read(at!(regs_sp));
        // SAFETY: the context is this program's own.
        let entry = || unsafe { bpf_get_func_ip(context.as_ptr()) };
        let has_returned = is_session && entry() != registers.read::<u64>(at!(regs_ip));
        Self {
            role: if has_returned { role::ALLOCATED } else { role },
            sp: if has_returned { sp - 8 } else { sp },
            is_session,
        }
    }
}

/// Returns whether a call has begun whose return must be seen.
#[inline(always)]
pub fn hit(header: &mut Header, inside: &mut Allocating, spec: &UprobeSpec, at: Moment) -> bool {
    let Moment { role, sp, .. } = at;
    let is_exit = role >= role::ALLOCATED;
    let mut result = user_values::result(KernelTask::current());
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
            operation::BLOCK => return entered(header, inside, spec, at),
            operation @ ..=operation::REMAP => {
                mappings::entered(header, inside, spec, sp, operation);
            }
            operation => _ = pymalloc::hit(header, &mut inside.last_pooled, spec, operation),
        }
    }
    false
}

/// Decides whether to sample the call. Returns whether its return must be seen.
#[inline(always)]
fn entered(header: &mut Header, inside: &mut Allocating, spec: &UprobeSpec, at: Moment) -> bool {
    let size = read(spec, value::SIZE);
    let address = read(spec, value::ADDRESS);
    // A block is forgotten at the entry, because another thread may get its address before this
    // call returns.
    if address != 0 && size == 0 {
        release(header, address);
    } else if address != 0 && forget(header, address) {
        inside.resize = ResizeCall {
            sp: at.sp,
            address,
            entered: header.time,
        };
    }
    if size == 0 {
        return false;
    }
    let call = &mut inside.block;
    (call.sp, call.sampled_at, call.returns_to) = (at.sp, 0, 0);
    call.size = size.wrapping_mul(read(spec, value::COUNT));
    if is_sampled(call.size) {
        call.stored_at = read(spec, value::STORED_AT);
        call.sampled_at = send_stack(header);
    }
    let needs_return = call.sampled_at != 0 || inside.resize.sp == at.sp;
    if at.is_session && !needs_return {
        call.returns_to = replaced_returns::return_address_at(at.sp);
    }
    needs_return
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
    (call.sampled_at != 0).then_some(())?;
    let address = match call.stored_at {
        0 => result,
        place => user_values::word_at(place, 8).filter(|_| result as u32 == 0)?,
    };
    (address != 0).then_some(())?;
    // An earlier block at this address was freed by a function that has no probe.
    release(header, address);
    send_sample(header, address, call.size, 0, call.sampled_at);
    Some(())
}
