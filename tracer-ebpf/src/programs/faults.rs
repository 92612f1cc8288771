//! Page faults. The software perf events `minor-faults` and `major-faults` fire when one completes.
//! On x86-64 a tracepoint gives its start and its kind of access. On arm64 the perf event
//! `page-faults` gives the start, and the instruction tells the access.

use aya_ebpf::{
    EbpfContext,
    helpers::generated::{bpf_get_attach_cookie, bpf_get_prandom_u32, bpf_probe_read_user},
    macros::{btf_tracepoint, map, perf_event},
    maps::PerCpuArray,
    programs::{BtfTracePointContext, PerfEventContext},
};
use rtrace_ebpf::{
    arm64_access::access_of,
    control::{option, role},
    offsets::ABSENT,
    piece,
    record::{Fault, fault_flag, kind},
};

use crate::kernel::{
    capture::Capture,
    files, mappings,
    memory::{Address, now},
    overflow,
    rings::OutputRing,
    settings::on,
    snapshot,
    state::{self, AnonymousMapping},
    task::KernelTask,
};

const SPECIAL_NAME: u32 = 32;
/// With `FEW_FAULT_STACKS`, this many of a task's first quick faults all have stacks.
const FIRST_QUICK_FAULTS: u16 = 1024;
/// Bits of the error code of a page fault on x86-64.
const X86_64_WRITE: u64 = 1 << 1;
const X86_64_FETCH: u64 = 1 << 4;
const ARM64_COMPAT_MODE: u64 = 0x10;
/// How far below the stack pointer a push, or a function that calls no other, may reach.
const BELOW_STACK_POINTER: u64 = 512;
/// A thread pointer further than this from the stack pointer is not at the end of the same stack.
const LARGEST_STACK: u64 = 1 << 30;

/// The buffer for a fault's record, since the task's own capture may hold the syscall that faulted.
/// These programs are never preempted or re-entered, so one per CPU is enough.
#[map]
static FAULT_SCRATCH: PerCpuArray<Capture> = PerCpuArray::with_max_entries(1, 0);

#[btf_tracepoint(function = "page_fault_user")]
fn fault_in_user(context: BtfTracePointContext) -> i32 {
    begin_x86_64(context.arg(2));
    0
}

#[btf_tracepoint(function = "page_fault_kernel")]
fn fault_in_kernel(context: BtfTracePointContext) -> i32 {
    // Such a fault is never handled. It may be an eBPF program's, in the middle of a real one.
    if KernelTask::current()
        .0
        .load::<u32>(at!(task_faults_disabled))
        == 0
    {
        begin_x86_64(context.arg(2));
    }
    0
}

#[inline(always)]
fn begin_x86_64(error_code: u64) {
    if let Some(state) = state::of(KernelTask::current()).filter(|it| it.role == role::TRACED) {
        state.fault_began = now();
        state.fault_access = if error_code & X86_64_FETCH != 0 {
            fault_flag::EXECUTE
        } else if error_code & X86_64_WRITE != 0 {
            fault_flag::WRITE
        } else {
            fault_flag::READ
        };
    }
}

/// The `ACCESS` bits for a fault at `address` on arm64.
#[inline(always)]
fn arm64_access(context: &PerfEventContext, address: u64) -> u16 {
    let ip = overflow::ip(context);
    if address == ip {
        return fault_flag::EXECUTE;
    }
    if overflow::arm64_state(context) & ARM64_COMPAT_MODE != 0 {
        return 0;
    }
    let mut instruction = 0_u32;
    if ip >> 63 != 0 {
        instruction = Address(ip).read(0);
    } else {
        // SAFETY: the destination has four bytes, and the helper zeroes it if the source is bad.
        unsafe { bpf_probe_read_user((&raw mut instruction).cast(), 4, ip as *const _) };
    }
    access_of(instruction)
}

#[perf_event]
fn fault_begin(_: PerfEventContext) -> u32 {
    if let Some(state) = state::of(KernelTask::current()).filter(|state| state.role == role::TRACED)
    {
        state.fault_began = now();
    }
    0
}

/// The link's cookie is `fault_flag::MAJOR` for the event of major faults, and otherwise 0.
#[perf_event]
fn fault_end(context: PerfEventContext) -> u32 {
    // SAFETY: the context is this program's own.
    let cookie = unsafe { bpf_get_attach_cookie(context.as_ptr()) };
    complete(&context, cookie as u16 & fault_flag::MAJOR);
    0
}

#[inline(always)]
fn complete(context: &PerfEventContext, flags: u16) -> Option<()> {
    let task = KernelTask::current();
    let state = state::traced(task, kind::FAULT)?;
    // SAFETY: the value is per-CPU, and these programs are never preempted or re-entered.
    let capture = unsafe { &mut *FAULT_SCRATCH.get_ptr_mut(0)? };
    if flags == fault_flag::MAJOR {
        state.spent.major_faults += 1;
    } else {
        state.spent.minor_faults += 1;
    }
    let address = overflow::address(context);
    capture.header = state.header(task, now(), kind::FAULT, flags, 0);
    *capture.body() = Fault {
        began: core::mem::take(&mut state.fault_began),
        address,
        ip: overflow::ip(context),
        offset: 0,
    };
    capture.begin(size_of::<Fault>() as u32);
    locate(task, address, capture, &mut state.last_fault);
    if capture.header.flags & !fault_flag::MAJOR == fault_flag::MAPPED
        && is_in_own_stack(task, address, &state.last_fault)
    {
        capture.header.flags |= fault_flag::THREAD_STACK;
    }
    capture.header.flags |= match on(option::ARM64) {
        true => arm64_access(context, address),
        false => core::mem::take(&mut state.fault_access),
    };
    if on(option::STACKS) && gets_stack(capture, &mut state.quick_faults) {
        snapshot::of_current(OutputRing::local(), &capture.header, context.as_ptr());
    }
    capture.send();
    Some(())
}

/// Whether `address` is in the stack of `task`, if a C library started that thread. Such a stack ends
/// at the thread pointer. A mapping that merely holds the stack pointer may be Go's whole heap.
#[inline(always)]
fn is_in_own_stack(task: KernelTask, address: u64, mapping: &AnonymousMapping) -> bool {
    let top: u64 = task.0.load(at!(task_thread_pointer));
    if top >= mapping.end || !(mapping.start..top).contains(&address) {
        return false;
    }
    let sp: u64 = task.registers().read(at!(regs_sp));
    // Go's own threads do not ask the kernel to clear a word at their exit.
    (mapping.start..top).contains(&sp)
        && top - sp <= LARGEST_STACK
        && address + BELOW_STACK_POINTER >= sp
        && task.0.read::<u64>(at!(task_cleared_tid)) != 0
        && task.leader() != task.0
}

#[inline(always)]
fn gets_stack(capture: &mut Capture, quick_faults: &mut u16) -> bool {
    let began = capture.body::<Fault>().began;
    if setting!(more_options) & option::more::FEW_FAULT_STACKS == 0
        || capture.header.flags & fault_flag::MAJOR != 0
        || capture.header.time.wrapping_sub(began) >= Fault::QUICK
    {
        return true;
    }
    *quick_faults = quick_faults.saturating_add(1);
    // SAFETY: the helper has no arguments.
    *quick_faults <= FIRST_QUICK_FAULTS || unsafe { bpf_get_prandom_u32() } % Fault::ONE_IN == 0
}

/// Adds the faulting address's mapping to the record. `last` saves the search for consecutive
/// faults in one anonymous mapping.
#[inline(always)]
fn locate(task: KernelTask, address: u64, capture: &mut Capture, last: &mut AnonymousMapping) {
    if at!(mm_changes) != ABSENT {
        let mm = task.0.follow(at!(task_mm));
        let changes = mm.read(at!(mm_changes));
        if (mm, changes) == (last.mm, last.changes) && (last.start..last.end).contains(&address) {
            capture.body::<Fault>().offset = address - last.start;
            capture.header.flags |= last.flags;
            return;
        }
        (last.mm, last.changes, last.end) = (mm, changes, 0);
    }
    let mapping = mappings::find(task, address);
    if !mapping.is_null() {
        name_mapping(task, mapping, capture, last);
    }
}

#[inline(always)]
fn name_mapping(
    task: KernelTask,
    mapping: Address,
    capture: &mut Capture,
    last: &mut AnonymousMapping,
) {
    let (start, end): (u64, u64) = (mapping.read(at!(vma_start)), mapping.read(at!(vma_end)));
    let fault: &mut Fault = capture.body();
    fault.offset = fault.address - start;
    let file = mapping.follow(at!(vma_file));
    if !file.is_null() {
        fault.offset += mapping.read::<u64>(at!(vma_page_offset)) << setting!(page_shift);
        files::describe_file(capture, task, file);
    } else if !mapping.follow(at!(vma_operations)).is_null() {
        // The private data of a special mapping is a `vm_special_mapping`, whose first field is the
        // name.
        let name = mapping.follow(at!(vma_private)).follow(0);
        let len = name.copy_string_to(capture.slot().bytes.as_mut_ptr(), SPECIAL_NAME);
        if len > 0 {
            capture.keep(piece::kind::STRING, 0, len as u32 - 1, false);
        }
        capture.header.flags |= fault_flag::SPECIAL;
    } else {
        let mm = task.0.follow(at!(task_mm));
        let mut flags = fault_flag::MAPPED;
        if start < mm.read(at!(mm_heap_end)) && end > mm.read(at!(mm_heap_start)) {
            flags |= fault_flag::HEAP;
        } else if (start..=end).contains(&mm.read(at!(mm_stack))) {
            flags |= fault_flag::STACK;
        }
        capture.header.flags |= flags;
        (last.start, last.end, last.flags) = (start, end, flags);
    }
    capture.header.flags |= fault_flag::MAPPED;
}
