//! The program that runs at every uprobe: function calls, allocator calls and USDT probes.

use core::ffi::c_void;

use aya_ebpf::{
    EbpfContext, bindings::BPF_F_NO_PREALLOC, helpers::generated::bpf_get_attach_cookie,
    macros::map, maps::HashMap, programs::ProbeContext,
};
use rtrace_ebpf::{
    control::{self, option, stage},
    record::{Header, kind},
    uprobe::{
        ARGUMENTS, CallKey, FunctionCall, IN_USER_CODE, MORE_ARGUMENTS, MoreArguments,
        STRING_LIMIT, TEXT_LIMIT, UNREADABLE, UprobeCookie, UprobeSpec, VALUES, ending, link_flag,
        role, source,
    },
};

use super::{heap, tally};
use crate::kernel::{
    maps::{control, count_lost, entry},
    memory::{GO_ON, add_atomically, at_most, cpu, now, opaque, repeat},
    own_stack::keep_to_the_tasks_stack,
    returning,
    rings::OutputRing,
    settings::on,
    stack_changes, state,
    task::{KernelTask, visible_id},
    user_values,
};

/// Room for a string: the limit, one more byte to show that it was truncated, and the NUL.
const STRING_ROOM: u32 = STRING_LIMIT + 2;
const TEXT_ROOM: usize = (TEXT_LIMIT + STRING_ROOM).next_multiple_of(8) as usize;

#[repr(C)]
struct CallRecord {
    header: Header,
    call: FunctionCall,
    text: [u8; TEXT_ROOM],
}

impl CallRecord {
    #[inline(always)]
    fn more_arguments(&mut self) -> *mut MoreArguments {
        self.text.as_mut_ptr().cast()
    }
}

#[map]
pub(super) static UPROBE_SPECS: HashMap<u32, UprobeSpec> =
    HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

#[map]
static OPEN_CALLS: HashMap<CallKey, CallRecord> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

/// The pids of the processes that have uprobe-multi links.
#[map]
pub(super) static BATCHED: HashMap<u32, u8> = HashMap::with_max_entries(1024, BPF_F_NO_PREALLOC);

/// The program is sleepable so that it can fault in pages. Being sleepable also keeps it from being
/// freed while it runs, which before Linux 6.13 could happen to a non-sleepable uprobe program.
///
/// aya's `uprobe` attribute is not used, because it would discard the result.
#[unsafe(no_mangle)]
#[unsafe(link_section = "uprobe.s")]
extern "C" fn uprobe_hit(registers: *mut c_void) -> u32 {
    keep_to_the_tasks_stack();
    let context = ProbeContext::new(registers);
    // SAFETY: the context is this program's own, and any 64 bits are a valid `UprobeCookie`.
    let cookie: UprobeCookie =
        unsafe { core::mem::transmute(bpf_get_attach_cookie(context.as_ptr())) };
    let outcome = hit(&context, cookie);
    if outcome.is_some() && on(option::RETURNS) && cookie.flags & link_flag::AT_RETURN != 0 {
        returning::carry_out_return(registers, cookie.flags & link_flag::BATCHED != 0);
    }
    // To a session, 1 means that the return is not wanted. Any other link needs 0.
    let skips_return = cookie.flags & link_flag::SESSION != 0 && outcome != Some(true);
    opaque(skips_return.into()) as u32 & 1
}

/// Returns whether an allocator's return must be seen. `None` if the hit is not for this link.
#[inline(always)]
fn hit(context: &ProbeContext, cookie: UprobeCookie) -> Option<bool> {
    let role = u16::from(cookie.role);
    let task = KernelTask::current();
    let kind = match role {
        ..role::STATIC => kind::FUNCTION,
        role::STATIC => kind::PROBE,
        _ => kind::HEAP,
    };
    if state::of(task).is_none() {
        adopt(task, cookie.pid);
    }
    let is_for = |pid| cookie.pid == 0 || pid == cookie.pid;
    let state = state::traced(task, kind).filter(|state| is_for(state.identity().pid))?;
    if cookie.flags & link_flag::ALSO_BATCHED != 0
        && entry(&BATCHED, &state.identity().pid).is_some()
    {
        return None;
    }
    let spec = entry(&UPROBE_SPECS, &cookie.number.into())?;
    add_atomically(&mut spec.hits, 1);
    // SAFETY: `CallRecord` is plain integers, and this is the only borrow, because a task's uprobes
    // never interrupt one another.
    let record: &mut CallRecord = unsafe { state.capture.lend_end() };
    record.header = state.header(task, now(), kind, 0, cookie.number.into());
    if on(option::HEAP) && kind == kind::HEAP {
        let is_session = on(option::SESSIONS) && cookie.flags & link_flag::SESSION != 0;
        let moment = heap::Moment::of(context, role, is_session);
        return Some(heap::hit(
            &mut record.header,
            &mut state.allocating,
            spec,
            moment,
        ));
    }
    on(option::FUNCTIONS).then_some(())?;
    if kind == kind::PROBE {
        read_arguments(record, spec);
        (record.header.flags, record.call.position) = (IN_USER_CODE, cpu().into());
        send(record, true);
    } else {
        pair(record, spec, role);
    }
    Some(false)
}

/// Starts tracing a thread of the probed process that has no state. Either the kernel could not
/// allocate one, or it skipped the fork program because another task was preempted while running
/// it.
#[inline(always)]
pub(super) fn adopt(task: KernelTask, probed_pid: u32) {
    let is_running = control().is_some_and(|control| control.stage == stage::RUNNING);
    let is_probed =
        visible_id(task.leader()) == probed_pid || probed_pid == 0 && on(option::FOLLOW);
    if is_running && on(option::THREADS) && is_probed {
        state::assign(task, control::role::TRACED, false);
    }
}

#[inline(always)]
fn pair(record: &mut CallRecord, spec: &UprobeSpec, role: u16) -> Option<()> {
    let (task, ids) = (KernelTask::current(), &record.header.task);
    let mut key = CallKey {
        pid: ids.pid,
        number: record.header.code,
        owner: ids.tid.into(),
        position: task.registers().read(at!(regs_sp)),
    };
    let is_go = spec.goroutine.source != source::CONSTANT;
    if is_go {
        // Go's `g` struct begins with the stack's low and high bounds. Stacks move, so the position
        // is taken relative to the high bound.
        key.owner = task.registers().read(spec.goroutine.register);
        key.position = key
            .position
            .wrapping_sub(user_values::word_at(key.owner.wrapping_add(8), 8)?);
    }
    let open = entry(&OPEN_CALLS, &key);
    if role != role::ENTRY {
        finish(open?, &record.header, spec, role);
        return OPEN_CALLS.remove(key).ok();
    }
    if let Some(left) = open {
        (spec.loops == 0).then_some(())?;
        (left.header.time, left.header.flags) = (record.header.time - 1, ending::NEVER);
        send(left, false);
    }
    read_arguments(record, spec);
    (record.call.entered, record.call.position) = (record.header.time, key.position);
    record.call.returns_to = user_values::return_address(task);
    if OPEN_CALLS.insert(key, &*record, 0).is_err() {
        count_lost(kind::FUNCTION);
    } else if on(option::NESTING) && !is_go {
        record.header.kind = kind::FUNCTION_ENTRY;
        offer(record);
    }
    Some(())
}

#[inline(always)]
fn finish(record: &mut CallRecord, now: &Header, spec: &UprobeSpec, role: u16) {
    record.header = *now;
    let took = now.time - record.call.entered;
    if role == role::TAIL_CALL {
        record.header.flags = ending::TAIL_CALL;
    }
    if took < config!(shortest) {
        return;
    }
    if on(option::TALLY) && role == role::RETURN && tally::count(now, took, 0, IN_USER_CODE) {
        if on(option::TALLY_ONLY) {
            return;
        }
        record.header.flags = ending::TALLIED;
    }
    read_value(record, spec, ARGUMENTS as u64);
    send(record, true);
}

#[inline(always)]
fn send(record: &CallRecord, has_stack: bool) {
    if has_stack && on(option::STACKS) {
        stack_changes::of_caller(&record.header);
    }
    if !offer(record) {
        count_lost(record.header.kind);
    }
}

#[inline(never)]
fn offer(record: &CallRecord) -> bool {
    let len = (size_of::<CallRecord>() - TEXT_ROOM) as u64
        + at_most(record.call.text_len.into(), TEXT_ROOM as u64);
    let ring = OutputRing::local();
    ring.offer(&record.header, len, ring.is_filling())
}

#[inline(always)]
fn read_arguments(record: &mut CallRecord, spec: &UprobeSpec) {
    extern "C" fn read_one(index: u32, (record, spec): &mut (&mut CallRecord, &UprobeSpec)) -> u64 {
        // The result's place is between the two groups of arguments.
        let index = u64::from(index);
        read_value(record, spec, index + index / ARGUMENTS as u64);
        GO_ON
    }
    (record.call.unread, record.call.text_len) = (0, 0);
    let mut count = ARGUMENTS;
    if spec.has_more_arguments != 0 {
        count += MORE_ARGUMENTS;
        record.call.text_len = size_of::<MoreArguments>() as u16;
        // SAFETY: `text` is aligned to 8 bytes and longer than `MoreArguments`, which is integers.
        let more = unsafe { &mut *record.more_arguments() };
        (more.unread, more.unused) = (0, [0; 3]);
    }
    repeat(count as u32, read_one, &mut (record, spec));
}

#[inline(never)]
fn read_value(record: &mut CallRecord, spec: &UprobeSpec, index: u64) -> bool {
    let bounded = |index: u64, len: usize| at_most(opaque(index), len as u64 - 1) as usize;
    // SAFETY: `bounded` limits the index to the array's last element.
    let from = unsafe { spec.values.get_unchecked(bounded(index, spec.values.len())) };
    let read = user_values::value(KernelTask::current(), from);
    let (word, start) = (read.unwrap_or(0), record.call.text_len);
    let mut string = [start, UNREADABLE];
    if from.string_limit != 0 && word != 0 && u32::from(start) <= TEXT_LIMIT {
        let to = record
            .text
            .as_mut_ptr()
            .wrapping_add(at_most(start.into(), TEXT_LIMIT.into()) as usize);
        let room = at_most(u64::from(from.string_limit) + 2, STRING_ROOM.into());
        if let Some(len) = user_values::string(word, to, room as u32) {
            string[1] = len as u16;
            record.call.text_len = start.wrapping_add(len as u16);
        }
    }
    // SAFETY: `bounded` limits each index to its array's last element. `text` is aligned to 8
    // bytes, and `read_arguments` has reserved its start if `index` is past `VALUES`.
    unsafe {
        if index < VALUES as u64 {
            let (call, index) = (&mut record.call, bounded(index, VALUES));
            *call.values.get_unchecked_mut(index) = word;
            *call.strings.get_unchecked_mut(index) = string;
            call.unread |= u16::from(read.is_none()) << index;
        } else {
            let index = bounded(index - VALUES as u64, MORE_ARGUMENTS);
            let more = &mut *record.more_arguments();
            *more.values.get_unchecked_mut(index) = word;
            *more.strings.get_unchecked_mut(index) = string;
            more.unread |= u16::from(read.is_none()) << index;
        }
    }
    read.is_some()
}
