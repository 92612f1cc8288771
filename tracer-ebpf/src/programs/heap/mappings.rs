//! `mmap`, `munmap` and `mremap`. Any range of pages can be unmapped, so every change is sent, and
//! the loader works out what is left. A change is sent only once its call has succeeded.

use rtrace_ebpf::{
    control::option,
    heap::{flag, operation, value},
    record::Header,
    uprobe::UprobeSpec,
};

use super::samples::{read, send_mapping, send_release};
use crate::kernel::{
    mappings, replaced_returns,
    settings::on,
    state::{Allocating, BlockCall, MappingCall},
    task::KernelTask,
    user_values,
};

const MAP_SHARED: u64 = 0x1;
const MAP_FIXED: u64 = 0x10;
const MAP_ANONYMOUS: u64 = 0x20;
const MREMAP_DONTUNMAP: u64 = 0x4;

#[inline(always)]
pub fn entered(
    header: &Header,
    inside: &mut Allocating,
    spec: &UprobeSpec,
    sp: u64,
    operation: u64,
) {
    // What an allocator maps for itself is counted as its blocks.
    let is_callers_own = !is_inside(&inside.block, spec, sp);
    let (call, flags) = (&mut inside.mapping, read(spec, value::MAP_FLAGS));
    (call.sp, call.entered) = (sp, header.time);
    call.size = read(spec, value::SIZE);
    call.old_address = read(spec, value::ADDRESS);
    call.old_size = read(spec, value::OLD_SIZE);
    call.is_remap = (operation == operation::REMAP).into();
    call.flags = if is_callers_own { flag::MAPPING } else { 0 };
    if operation == operation::REMAP && flags & MREMAP_DONTUNMAP != 0 {
        call.old_size = 0;
    }
    if operation != operation::MAP {
        return;
    }
    if !is_callers_own || flags & MAP_ANONYMOUS == 0 || read(spec, value::PROTECTION) == 0 {
        // A file or a reservation is not counted, but with `MAP_FIXED` it replaces what was there.
        call.flags = 0;
        if flags & MAP_FIXED == 0 {
            call.sp = 0;
        }
    } else if flags & MAP_SHARED != 0 {
        call.flags |= flag::SHARED;
    }
}

#[inline(always)]
pub fn returned(header: &mut Header, call: &mut MappingCall, result: u64) {
    call.sp = 0;
    // `munmap` returns an `int`, so only the low half tells -1.
    if result as u32 == u32::MAX {
        return;
    }
    if call.old_size != 0 {
        let pages = whole_pages(call.old_size);
        send_release(header, call.old_address, pages, call.entered);
    }
    if call.size == 0 {
        return;
    }
    if call.flags == 0 || call.is_remap != 0 && !is_anonymous(result) {
        return send_release(header, result, whole_pages(call.size), 0);
    }
    send_mapping(header, result, call.size, call.flags);
}

/// Whether the mapping call that is beginning comes from the allocator's `call`.
#[inline(always)]
fn is_inside(call: &BlockCall, spec: &UprobeSpec, sp: u64) -> bool {
    if !on(option::SESSIONS) || sp >= call.sp || call.returns_to == 0 {
        return sp < call.sp;
    }
    // The allocator's call may have returned unseen. It has not if its return address is still on
    // the stack, and the allocator's own file is what calls here.
    let caller = user_values::return_address(KernelTask::current());
    replaced_returns::return_address_at(call.sp) == call.returns_to
        && caller.wrapping_sub(read(spec, value::CODE_START)) < read(spec, value::CODE_SIZE)
}

#[inline(always)]
fn whole_pages(size: u64) -> u64 {
    let rest = (1 << setting!(page_shift)) - 1;
    size.wrapping_add(rest) & !rest
}

#[inline(never)]
fn is_anonymous(address: u64) -> bool {
    let mapping = mappings::find(KernelTask::current(), address);
    !mapping.is_null() && mapping.follow(at!(vma_file)).is_null()
}
