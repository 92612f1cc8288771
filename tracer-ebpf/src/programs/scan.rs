//! Scans: task iterators that the loader runs. One starts following the targets, and the other
//! reports syscalls in progress. People often attach to see a hang, and without that second scan a
//! syscall would be sent only when it returns.

use aya_ebpf::{macros::map, maps::Array};
use rtrace_ebpf::{
    control::{Control, option, role, stage},
    piece::{self, phase},
    plan::plan_flag,
    record::{Call, call_flag, kind, wait_flag},
};

use super::{calls, waits};
use crate::kernel::{
    capture::Capture,
    maps::{CHOSEN, control, count, counters, entry, plans},
    memory::{Address, now},
    reader::TaskReader,
    rings::OutputRing,
    runtimes::tasks,
    settings::{fresh, on},
    snapshot,
    state::{self, TrackedTask, progress},
    targets,
    task::{KernelTask, level, namespace, visible_id},
};

/// The buffer for a scan's record. One is enough, since the loader runs one scan at a time.
#[map]
static SCAN_SCRATCH: Array<Capture> = Array::with_max_entries(1, 0);

/// The kernel's `bpf_iter__task`.
#[repr(C)]
struct TaskVisit {
    meta: Address,
    /// Null in the final call, after all tasks have been visited.
    task: Address,
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn scan_targets(visit: &TaskVisit) -> i32 {
    if !visit.task.is_null() {
        adopt_if_target(KernelTask(visit.task));
    }
    0
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter.s/task")]
extern "C" fn scan_calls(visit: &TaskVisit) -> i32 {
    if !visit.task.is_null() {
        report(KernelTask(visit.task));
    }
    0
}

#[inline(always)]
fn adopt_if_target(task: KernelTask) -> Option<()> {
    let counters = counters()?;
    if counters.namespace == 0 {
        // A scan runs in the loader's own thread.
        let loader = KernelTask::current().0;
        counters.namespace_level = level(loader).into();
        counters.namespace = namespace(loader).0;
        log!("the loader is {} pid namespaces deep", counters.namespace_level => u64);
    }
    if state::is_stateless(task) && !task.is_exiting() {
        state::assign(task, role::TRACED, false);
    }
    let role = state::of(task).map_or(role::NONE, |state| state.role);
    if state::is_followed(role) || state::is_stateless(task) {
        if !task.is_exiting() {
            count(|counters| &mut counters.scanned);
        }
        return None;
    }
    if role != role::NONE || task.is_exiting() || task.is_kernel_thread() {
        return None;
    }
    if control()?.stage == stage::ATTACHING {
        let leader = task.leader();
        let named = if on(option::THREADS) { leader } else { task.0 };
        if let Some(role) = entry(&CHOSEN, &visible_id(named)) {
            state::assign(task, *role, false);
            return None;
        }
        if on(option::BY_NAME) {
            targets::consider_name(task, leader.plus(at!(task_comm)), false);
            targets::consider_name(task, task.0.plus(at!(task_comm)), false);
        }
    }
    targets::consider(task);
    Some(())
}

#[inline(always)]
fn report(task: KernelTask) -> Option<()> {
    let state = state::of(task).filter(|state| state.role == role::TRACED)?;
    let control = control()?;
    if on(option::WAITS)
        && control.stage == stage::ENDING
        && state.wait.left != 0
        && !task.is_on_cpu()
    {
        OutputRing::local().send(
            &waits::wait_record(state, task, now(), wait_flag::UNFINISHED),
            false,
        );
    }
    let was_waiting = state.wait.left != 0 && state.wait_flags & wait_flag::BEGAN_EARLIER != 0;
    if on(option::STACKS) && control.stage == stage::ATTACHING && was_waiting {
        snapshot::of_sleeper(task, &state.header(task, now(), kind::WAIT, 0, 0));
    }
    // SAFETY: only scans use this buffer, and the loader runs one scan at a time.
    let capture = unsafe { &mut *SCAN_SCRATCH.get_ptr_mut(0)? };
    if control.stage == stage::ATTACHING && was_waiting {
        tasks::send_sleeper(task, state, capture, now());
    }
    let plans = plans()?;
    let entered = fresh(&state.capture.body::<Call>().entered);
    let progress = fresh(&state.progress);
    let first = if progress == progress::IN_CALL {
        copy_call(capture, state, control, entered)?
    } else {
        // A syscall whose entry was not seen can be in progress only if it began before the trace.
        if progress != progress::BETWEEN_CALLS
            || control.stage == stage::RUNNING
            || !is_asleep(task)
        {
            return None;
        }
        let registers = task.registers();
        let number = registers.load::<u32>(at!(regs_number));
        let plan = calls::plan_of(plans, task.is_compat(), number);
        if number == calls::NO_CALL || plan.flags & plan_flag::WANTED == 0 || state.has_called != 0
        {
            return None;
        }
        capture.header.task = *state.identity();
        calls::begin(capture, task, registers, number, plan, 0);
        tasks::add_to_call::<true>(task, capture);
        plan.entry
    };
    task.copy_comm(&mut capture.header.task);
    capture.header.time = now();
    // The call has not returned, so its memory is still as at the entry.
    TaskReader::<true> { task, capture }.run(plans, first, phase::ENTRY);
    if control.stage == stage::ENDING {
        capture.header.flags |= call_flag::DETACHED;
        if config!(measured) != 0 && progress == progress::IN_CALL {
            capture.push(piece::kind::SPENT, config!(measured), state.spent);
        }
    } else {
        capture.header.kind = kind::BLOCKED;
    }
    capture.header.time = now();
    let has_stack =
        on(option::STACKS) || on(option::BLOCKED_STACKS) && capture.header.kind == kind::BLOCKED;
    if has_stack && capture.run.dropped == 0 {
        snapshot::of_sleeper(task, &capture.header);
    }
    // Take the time, then check that the syscall is still in progress. If so, its own record will
    // sort after this one.
    capture.header.time = now();
    let is_same = fresh(&state.progress) == progress
        && fresh(&state.capture.body::<Call>().entered) == entered
        && (progress == progress::IN_CALL || fresh(&state.has_called) == 0);
    if is_same && capture.run.dropped == 0 {
        capture.send();
    }
    Some(())
}

#[inline(always)]
fn is_asleep(task: KernelTask) -> bool {
    // A stopped task has left its syscall, though its registers still hold the number.
    const STOPPED: u32 = 0x4 | 0x8;
    task.sleep_state() != 0 && task.sleep_state() & STOPPED == 0 && !task.is_io_worker()
}

/// Copies the syscall's record if it began in the period that this scan covers. Returns the first
/// step of the plan to run again, or 0 if every read at the entry succeeded.
#[inline(always)]
fn copy_call(
    capture: &mut Capture,
    state: &TrackedTask,
    control: &Control,
    entered: u64,
) -> Option<u16> {
    if entered <= control.since || entered > control.until {
        return None;
    }
    capture.copy_from(&state.capture);
    if capture.run.cold == 0 {
        return Some(0);
    }
    calls::reset_registers(capture);
    Some(state.plan.entry)
}
