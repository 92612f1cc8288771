//! Forks, execs and exits. Children are marked here, before they first run, so none is missed.

mod probes;

use aya_ebpf::{
    helpers::generated::bpf_probe_read_user,
    macros::{btf_tracepoint, map},
    maps::Array,
    programs::BtfTracePointContext,
};
use rtrace_ebpf::{
    control::{option, role},
    piece::{self, CHUNK, INTERPRETED, phase},
    record::{
        COMMAND_LINE_ROOM, CommandLine, CpuTime, Exit, Fork, Header, call_flag, cpu_time,
        exit_flag, kind,
    },
};

use super::{address, calls, task};
use crate::kernel::{
    capture::Capture,
    maps::{count, count_lost, count_skipped, plans},
    memory::{Address, DONE, GO_ON, at_most, now, repeat},
    rings::{FixedRecord, OutputRing},
    runtimes,
    settings::on,
    stack_changes,
    state::{self, TrackedTask, progress},
    targets,
    task::{KernelTask, visible_id},
};

/// Nearly all exec paths fit in this many bytes. Longer ones use a record with room for any path.
const SHORT_PATH: usize = 128;
/// Nearly all command lines fit in this many bytes. Longer ones use `COMMAND_LINE_ROOM`.
const SHORT_COMMAND_LINE: usize = 512;
const TASK_DEAD: u32 = 0x80;

/// The offset of a task's CPU time in `task_struct`.
#[map]
static RUNTIME_OFFSET: Array<u32> = Array::with_max_entries(1, 0);

/// Runs on `task_newtask` or on `sched_wakeup_new`. The first argument of both is the child.
#[btf_tracepoint(function = "task_newtask")]
fn task_fork(context: BtfTracePointContext) -> i32 {
    let (parent, child) = (KernelTask::current(), task(&context, 0));
    let is_thread = child.leader() == parent.leader();
    if on(option::ANY_STACKS) && !is_thread {
        runtimes::inherit(parent, child);
    }
    if runtimes::tasks::are_wanted() && !is_thread {
        runtimes::tasks::inherit(parent, child);
    }
    let state = state::of(parent);
    let (role, by_cgroup) = match &state {
        Some(state) => (state.role, state.by_cgroup != 0),
        None if state::is_stateless(parent) => (role::TRACED, false),
        None => (role::NONE, false),
    };
    let inherits = match role {
        role::TRACED if is_thread => on(option::THREADS),
        role::TRACED => on(option::FOLLOW),
        role::HIDDEN => is_thread,
        _ => role == role::HIDDEN_FAMILY,
    };
    // Take the time first, so that the fork sorts before every record of the child.
    let time = now();
    if inherits {
        state::assign(child, role, by_cgroup);
    } else {
        targets::consider(child);
    }
    if on(option::WAITS)
        && let Some(newborn) = state::of(child)
    {
        (newborn.wait_state, newborn.wait_flags) = (0, 0);
    }
    if let Some(state) = state::traced(parent, kind::FORK) {
        let record = FixedRecord {
            header: state.header(parent, time, kind::FORK, 0, 0),
            body: Fork {
                child_pid: visible_id(child.leader()),
                child_tid: visible_id(child.0),
            },
        };
        OutputRing::life().send(&record, false);
    }
    0
}

#[btf_tracepoint(function = "task_rename")]
fn task_rename(context: BtfTracePointContext) -> i32 {
    targets::consider_name(task(&context, 0), address(&context, 1), false);
    0
}

/// Reports an exec. If the program runs twice for the same exec, the second run does nothing.
#[btf_tracepoint(function = "sched_process_exec")]
fn task_exec(context: BtfTracePointContext) -> i32 {
    let (task, image) = (task(&context, 0), address(&context, 2));
    let path = image.follow(at!(exec_filename));
    if on(option::BY_NAME) {
        targets::consider_name(task, path, true);
    }
    if on(option::EVERYTHING | option::BY_CGROUP) {
        targets::consider(task);
    }
    // With no syscalls traced, a launched command's trace starts here.
    if let Some(state) = state::of(task).filter(|state| state.role == role::LAUNCHED) {
        state.role = role::TRACED;
    }
    let Some(state) = state::traced(task, kind::EXEC) else {
        return 0;
    };
    let execs = task.0.read(at!(task_execs));
    if core::mem::replace(&mut state.execs, execs) == execs {
        return 0;
    }
    let time = now();
    let former = state.identity().tid;
    state.capture.header.task.tid = state.identity().pid;
    if former != state.identity().tid {
        log!("thread {} took over its leader's id", former => u32);
    }
    if former != state.identity().tid || state.has_moved(task) {
        state.send_place(task, time);
    }
    send_exec(state.header(task, time, kind::EXEC, 0, former), path);
    if state.progress == progress::IN_CALL && state.capture.run.cold != 0 {
        state.capture.header.time = time;
        copy_new_image(&mut state.capture, task, image);
    }
    0
}

#[inline(always)]
fn send_exec(header: Header, path: Address) {
    let mut record = FixedRecord {
        header,
        body: [0_u64; SHORT_PATH / 8],
    };
    if path.copy_string_to(record.body.as_mut_ptr().cast(), SHORT_PATH as u32) < SHORT_PATH as i64 {
        return OutputRing::life().send(&record, OutputRing::life().is_filling());
    }
    let sent = OutputRing::life().build(|long: &mut FixedRecord<[u8; CHUNK + 32]>| {
        long.header = record.header;
        path.copy_string_to(long.body.as_mut_ptr(), long.body.len() as u32);
    });
    if !sent {
        count_lost(kind::EXEC);
    }
}

/// Copies an exec's path, arguments and environment from the kernel's copies. The entry could not
/// read them, and the old address space is gone.
#[inline(always)]
fn copy_new_image(capture: &mut Capture, task: KernelTask, image: Address) {
    capture.run.phase = phase::LATE;
    capture.make_room();
    let path = image.follow(at!(exec_filename));
    let len = path.copy_string_to(capture.slot().bytes.as_mut_ptr(), CHUNK as u32);
    if len > 0 {
        capture.keep(piece::kind::EXEC_PATH, 0, len as u32 - 1, false);
    }
    let counts = u64::from(image.read::<u32>(at!(exec_argc)))
        | u64::from(image.read::<u32>(at!(exec_envc))) << 32;
    capture.push(piece::kind::EXEC_COUNTS, counts, ());
    let mm = task.0.follow(at!(task_mm));
    let is_script = image.follow(at!(exec_interpreter)) != path;
    let mark = if is_script { INTERPRETED } else { 0 };
    let arguments = (mm.read(at!(mm_arg_start)), mm.read(at!(mm_arg_end)));
    copy_block(capture, piece::kind::EXEC_ARGS, arguments, mark);
    if on(option::ENVIRONMENT) {
        let variables = (mm.read(at!(mm_env_start)), mm.read(at!(mm_env_end)));
        copy_block(capture, piece::kind::EXEC_ENV, variables, 0);
    }
}

/// A copy in progress of the new program's arguments or environment, whose strings are contiguous.
struct StringBlock<'a> {
    capture: &'a mut Capture,
    kind: u8,
    key: u64,
    start: u64,
    len: u64,
}

#[inline(always)]
fn copy_block(capture: &mut Capture, kind: u8, (start, end): (u64, u64), mark: u64) {
    let Some(plans) = plans() else { return };
    let len = end - start;
    let mut block = StringBlock {
        capture,
        kind,
        key: len | mark,
        start,
        len,
    };
    repeat(plans.exec_chunks as u32, copy_chunk, &mut block);
}

extern "C" fn copy_chunk(index: u32, block: &mut StringBlock<'_>) -> u64 {
    let done = u64::from(index) * CHUNK as u64;
    block.capture.make_room();
    let to = block.capture.slot().bytes.as_mut_ptr();
    let len = at_most(block.len - done, CHUNK as u64) as u32;
    // SAFETY: a slot has room for a chunk, and the helper fails on a bad source.
    if unsafe { bpf_probe_read_user(to.cast(), len, (block.start + done) as *const _) } != 0 {
        return DONE;
    }
    let continues = index != 0;
    let kind = if continues {
        piece::kind::EXEC_MORE
    } else {
        block.kind
    };
    block.capture.keep(kind, block.key + done, len, continues);
    if block.len - done > CHUNK as u64 {
        GO_ON
    } else {
        DONE
    }
}

/// Reports an exit. If the program runs twice for the same exit, the second run does nothing.
#[btf_tracepoint(function = "sched_process_exit")]
fn task_exit(context: BtfTracePointContext) -> i32 {
    let task = task(&context, 0);
    if (on(option::ANY_STACKS) || runtimes::tasks::are_wanted())
        && task
            .0
            .follow(at!(task_signal))
            .read::<u32>(at!(signal_live))
            == 0
    {
        runtimes::forget(task);
        if runtimes::tasks::are_wanted() {
            runtimes::tasks::forget(task);
        }
    }
    let Some(state) = state::of(task) else {
        if state::is_stateless(task) {
            count_skipped(kind::EXIT);
            count(|counters| &mut counters.ended);
            state::unmark_stateless(task);
        }
        return 0;
    };
    let role = core::mem::replace(&mut state.role, role::ENDED);
    if !state::is_followed(role) {
        return 0;
    }
    let time = now();
    if state.progress == progress::IN_CALL {
        state.progress = progress::BETWEEN_CALLS;
        state.capture.header.time = time - 1;
        state.capture.header.flags |= call_flag::UNFINISHED;
        task.copy_comm(&mut state.capture.header.task);
        calls::send(state);
    }
    send_exit(state, task, time);
    count(|counters| &mut counters.ended);
    0
}

#[inline(always)]
fn send_exit(state: &TrackedTask, task: KernelTask, time: u64) {
    let process = task.0.follow(at!(task_signal));
    let flags = match process.read::<u32>(at!(signal_live)) {
        0 => exit_flag::LAST,
        _ => 0,
    };
    let execing = process.follow(at!(signal_exec_task));
    let is_leader = state.identity().pid == state.identity().tid;
    let status = task.0.load(at!(task_exit_code));
    let record = FixedRecord {
        header: state.header(task, time, kind::EXIT, flags, status),
        body: Exit {
            successor: if is_leader { visible_id(execing) } else { 0 },
            reserved: 0,
        },
    };
    OutputRing::life().send(&record, OutputRing::life().is_filling());
}

/// Removes a task's state. That is safe here: the task will never run again, and every program that
/// looked up its state has finished.
#[btf_tracepoint(function = "sched_process_free")]
fn task_free(context: BtfTracePointContext) -> i32 {
    let task = task(&context, 0);
    state::forget(task);
    if on(option::STACKS) {
        stack_changes::forget(task);
    }
    0
}

/// Sends the new command line. This is attached after `task_exec`, which starts the trace of a
/// launched command.
#[btf_tracepoint(function = "sched_process_exec")]
fn exec_command_line(context: BtfTracePointContext) -> i32 {
    let task = task(&context, 0);
    let Some(state) = state::of(task).filter(|state| state.role == role::TRACED) else {
        return 0;
    };
    let mm = task.0.follow(at!(task_mm));
    let start: u64 = mm.read(at!(mm_arg_start));
    let len = mm.read::<u64>(at!(mm_arg_end)) - start;
    let header = state.header(task, now(), kind::COMMAND_LINE, 0, len as u32);
    if len <= SHORT_COMMAND_LINE as u64 {
        send_command_line::<SHORT_COMMAND_LINE>(&header, start, len);
    } else {
        send_command_line::<COMMAND_LINE_ROOM>(&header, start, len);
    }
    0
}

#[repr(C)]
struct CommandLineBody<const ROOM: usize> {
    fixed: CommandLine,
    words: [u8; ROOM],
}

/// A lost command line is not counted: the loader can see that an exec has none after it.
#[inline(always)]
fn send_command_line<const ROOM: usize>(header: &Header, start: u64, len: u64) {
    OutputRing::life().build(|record: &mut FixedRecord<CommandLineBody<ROOM>>| {
        record.header = *header;
        (record.body.fixed.parent, record.body.fixed.reserved) = (0, 0);
        let (to, len) = (record.body.words.as_mut_ptr(), at_most(len, ROOM as u64));
        // SAFETY: `len` is at most the size of `words`, and the helper fails on a bad source.
        if unsafe { bpf_probe_read_user(to.cast(), len as u32, start as *const _) } != 0 {
            record.header.code = 0;
        }
    });
}

#[btf_tracepoint(function = "sched_process_exit")]
fn exit_cpu_time(context: BtfTracePointContext) -> i32 {
    send_cpu_time(task(&context, 0), cpu_time::LAST);
    0
}

/// Sends a dead task's final CPU time. The kernel updates that only at a tick or a context switch,
/// so a short process may still show none at its exit.
#[btf_tracepoint(function = "sched_switch")]
fn switch_cpu_time(context: BtfTracePointContext) -> i32 {
    let leaving = task(&context, 1);
    if leaving.sleep_state() == TASK_DEAD {
        send_cpu_time(leaving, cpu_time::SETTLED);
    }
    0
}

#[inline(always)]
fn send_cpu_time(task: KernelTask, when: u16) -> Option<()> {
    // Only a task that has been followed has ids in its state.
    let state = state::of(task).filter(|state| state.identity().pid != 0)?;
    let record = FixedRecord {
        header: state.header(task, now(), kind::CPU_TIME, when, 0),
        body: CpuTime {
            nanos: task.0.read(*RUNTIME_OFFSET.get(0)?),
        },
    };
    let len = size_of_val(&record) as u64;
    OutputRing::life()
        .offer(&record.header, len, false)
        .then_some(())
}
