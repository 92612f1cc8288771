//! Allocations, sampled by their size, and the freeing of those that were sampled.

use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC, helpers::generated::bpf_get_prandom_u32, macros::map,
    maps::HashMap,
};
use rtrace_ebpf::{
    control::option,
    record::{Header, kind},
    uprobe::{HeapChange, UprobeSpec, heap, role},
};

use crate::kernel::{
    maps::count_lost,
    memory::now,
    rings::{FixedRecord, OutputRing},
    settings::on,
    stack_changes,
    state::Allocating,
    task::KernelTask,
    user_values,
};

const MAP_FIXED: u64 = 0x10;
const MAP_ANONYMOUS: u64 = 0x20;

/// The process and the address of each sampled block that is not yet freed.
#[map]
static HELD_BLOCKS: HashMap<[u64; 2], u8> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

#[inline(always)]
pub fn hit(
    header: &mut Header,
    inside: &mut Allocating,
    spec: &UprobeSpec,
    role: u16,
) -> Option<()> {
    let task = KernelTask::current();
    let sp: u64 = task.registers().read(at!(regs_sp));
    let value = |index: usize| user_values::value(task, &spec.values[index]).unwrap_or(0);
    if role >= role::ALLOCATED {
        (sp == inside.sp).then_some(())?;
        inside.sp = 0;
        let result = match role {
            // `memset`'s pointer and fill byte are in the registers that held `calloc`'s count and
            // size.
            role::ZEROING => (value(heap::SIZE) as u32 == 0).then(|| value(heap::COUNT))?,
            _ => user_values::result(task),
        };
        return allocated(header, inside, result);
    }
    let (size, freed) = (
        value(heap::SIZE).wrapping_mul(value(heap::COUNT)),
        value(heap::FREED),
    );
    if role == role::MAP {
        // A `PROT_NONE` reservation or a `MAP_FIXED` remapping is not new memory.
        let is_new = value(heap::MAP_FLAGS) & (MAP_ANONYMOUS | MAP_FIXED) == MAP_ANONYMOUS
            && value(heap::PROTECTION) != 0;
        (is_new && sp >= inside.sp).then_some(())?;
    }
    // Report a free at its entry: another thread may get the same address before this call returns.
    let was_held = freed != 0 && HELD_BLOCKS.remove([header.task.pid.into(), freed]).is_ok();
    if was_held {
        send(header, freed, 0, 0);
    }
    if size != 0 {
        *inside = Allocating {
            sp,
            size,
            stored_at: value(heap::STORED_AT),
        };
    }
    Some(())
}

#[inline(always)]
fn allocated(header: &mut Header, call: &Allocating, result: u64) -> Option<()> {
    let address = match call.stored_at {
        0 => result,
        place => user_values::word_at(place, 8).filter(|_| result as u32 == 0)?,
    };
    // A block is sampled with probability size / `share`, and then counts as at least `share`
    // bytes.
    let share = config!(bytes_per_sample);
    // SAFETY: the helper takes no arguments and has no preconditions.
    let draw = (u64::from(unsafe { bpf_get_prandom_u32() }) * share) >> 32;
    (address != 0 && address != u64::MAX && draw < call.size).then_some(())?;
    if HELD_BLOCKS
        .insert([header.task.pid.into(), address], 0, 0)
        .is_err()
    {
        count_lost(kind::HEAP);
        return None;
    }
    header.time = now();
    if on(option::STACKS) {
        stack_changes::of_caller(header);
    }
    send(header, address, call.size, call.size.max(share));
    Some(())
}

#[inline(never)]
fn send(header: &Header, address: u64, size: u64, weight: u64) {
    let ring = OutputRing::local();
    ring.send(
        &FixedRecord {
            header: *header,
            body: HeapChange {
                address,
                size,
                weight,
            },
        },
        ring.is_filling(),
    );
}
