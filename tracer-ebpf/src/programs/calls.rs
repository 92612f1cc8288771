//! Syscalls. The entry fills the task's capture, and the exit completes it and sends one record.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use rtrace_ebpf::{
    control::{option, role, stage},
    piece::{self, Site, phase},
    plan::{CallPlan, NUMBERS, Plans, is_error, plan_flag, register},
    record::{Call, call_flag, kind},
};

use super::{address, tally};
use crate::kernel::{
    arrivals,
    capture::{CallBody, Capture},
    maps::{control, count, count_lost, plans},
    memory::{Address, at_most, clear, now},
    pristine,
    reader::TaskReader,
    runtimes::tasks,
    settings::{fresh, on},
    shortcuts, stack_changes,
    state::{self, TrackedTask, progress},
    targets,
    task::KernelTask,
};

/// The syscall number in the registers outside a syscall, and after `sigreturn`.
pub const NO_CALL: u32 = u32::MAX;
/// Plan flags of syscalls whose user stack is gone by the exit.
const LEAVES_STACK: u8 = plan_flag::EXECS | plan_flag::LEAVES;
/// In `PlanRun::cold`: a shortcut has put the plan off.
const DEFERRED: u8 = 2;
const EFAULT: i64 = 14;
/// Offsets in the perf events of `raw_syscalls`.
const NUMBER_FIELD: u32 = 8;
const RESULT_FIELD: u32 = 16;

#[btf_tracepoint(function = "sys_enter")]
fn call_enter(context: BtfTracePointContext) -> i32 {
    enter(address(&context, 0), context.arg::<u64>(1) as u32);
    0
}

#[btf_tracepoint(function = "sys_exit")]
fn call_exit(context: BtfTracePointContext) -> i32 {
    exit(address(&context, 0), context.arg(1));
    0
}

/// Like `call_enter`, but attached to the tracepoint's perf event, where programs are not
/// preempted. It must return 1, or the kernel hides the hit from every other perf event on the
/// tracepoint.
#[unsafe(no_mangle)]
#[unsafe(link_section = "tracepoint")]
extern "C" fn call_enter_event(fields: Address) -> u32 {
    let number = fields.load::<u64>(NUMBER_FIELD) as u32;
    enter(KernelTask::current().registers(), number);
    1
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "tracepoint")]
extern "C" fn call_exit_event(fields: Address) -> u32 {
    exit(KernelTask::current().registers(), fields.load(RESULT_FIELD));
    1
}

#[inline(always)]
pub fn plan_of(plans: &Plans, compat: bool, number: u32) -> &CallPlan {
    let row = at_most(number.into(), NUMBERS as u64) + u64::from(compat) * (NUMBERS as u64 + 1);
    // SAFETY: `row` is less than `2 * (NUMBERS + 1)`, and the two tables are contiguous.
    unsafe { &*plans.calls.as_ptr().cast::<CallPlan>().add(row as usize) }
}

#[inline(always)]
fn is_ending() -> bool {
    control().is_some_and(|control| control.stage == stage::ENDING)
}

#[inline(always)]
fn enter(registers: Address, number: u32) -> Option<()> {
    let task = KernelTask::current();
    let plans = plans()?;
    let plan = plan_of(plans, task.is_compat(), number);
    if plan.flags & (plan_flag::WANTED | plan_flag::EXECS) == 0 {
        return None;
    }
    let state = match state::of(task) {
        Some(state) if state.role == role::TRACED => state,
        other => admit(task, other, plan)?,
    };
    if plan.flags & plan_flag::WANTED == 0 {
        // A successful exec returns as `execve`, which may be traced even though this syscall is
        // not.
        (state.plan, state.progress) = (*plan, progress::IN_DROPPED_CALL);
        return None;
    }
    if is_ending() {
        return None;
    }
    if on(option::BY_CGROUP) && has_left(task, state) {
        return None;
    }
    if state.progress == progress::IN_CALL {
        count_lost(kind::CALL);
        count(|counters| &mut counters.unreturned);
    }
    state.plan = *plan;
    if shortcuts::drops(task, registers, plan) {
        (state.capture.header.code, state.progress) = (number, progress::IN_DROPPED_CALL);
        return None;
    }
    let time = now();
    begin(&mut state.capture, task, registers, number, plan, time);
    tasks::add_to_call::<false>(task, &mut state.capture);
    if config!(measured) != 0 {
        // SAFETY: `Spent` is plain integers.
        unsafe { clear(&mut state.spent) };
    }
    if arrivals::are_wanted() && plan.flags & plan_flag::READS != 0 {
        arrivals::note_receive_queue(state);
    }
    let capture = &mut state.capture;
    if shortcuts::defers(task, registers, plan) {
        capture.run.cold = DEFERRED;
    } else if plan.entry != 0 {
        // A `PART` that is sent before the call ends needs a time too.
        capture.header.time = time;
        TaskReader::<false> { task, capture }.run(plans, plan.entry, phase::ENTRY);
    }
    if on(option::STACKS) && plan.flags & LEAVES_STACK != 0 && state.capture.run.dropped == 0 {
        state.capture.header.time = time;
        stack_changes::of_caller(&state.capture.header);
    }
    state.progress = match state.capture.run.dropped {
        0 => progress::IN_CALL,
        _ => progress::IN_DROPPED_CALL,
    };
    Some(())
}

/// Starts tracing a task in one of three cases: this is the launched command's exec, the task has
/// come to match a target, or its state could not be allocated earlier.
#[inline(always)]
fn admit(
    task: KernelTask,
    state: Option<&'static mut TrackedTask>,
    plan: &CallPlan,
) -> Option<&'static mut TrackedTask> {
    match state {
        Some(state) if state.role == role::LAUNCHED && plan.flags & plan_flag::EXECS != 0 => {
            state.role = role::TRACED;
            return Some(state);
        }
        Some(state) if state.role != role::NONE => return None,
        None if state::is_stateless(task) => state::assign(task, role::TRACED, false),
        _ if on(option::EVERYTHING | option::BY_CGROUP) => targets::consider(task),
        _ => return None,
    }
    if plan.flags & plan_flag::WANTED == 0 {
        return None;
    }
    state::traced(task, kind::CALL)
}

/// Stops following a task that has moved out of the cgroups that made it a target.
#[inline(always)]
fn has_left(task: KernelTask, state: &mut TrackedTask) -> bool {
    let left = state.by_cgroup != 0 && state.has_moved(task) && !targets::is_in_cgroup(task);
    if left {
        state.role = role::NONE;
        count(|counters| &mut counters.ended);
    }
    left
}

/// Starts a call's record from the registers. `entered` is 0 if the entry was not seen.
#[inline(always)]
pub fn begin(
    capture: &mut Capture,
    task: KernelTask,
    registers: Address,
    number: u32,
    plan: &CallPlan,
    entered: u64,
) {
    let body: &mut CallBody = capture.body();
    body.call.entered = entered;
    let mut flags = u16::from(plan.args) & call_flag::ARGS;
    macro_rules! copy {
        ($width:ty: $($index:literal $offset:ident)*) => {
            $(body.args[$index] = registers.load::<$width>(at!($offset)).into();)*
        };
    }
    if task.is_compat() {
        copy!(u32: 0 compat_arg0 1 compat_arg1 2 compat_arg2 3 compat_arg3 4 compat_arg4 5 compat_arg5);
        flags |= call_flag::COMPAT;
    } else {
        copy!(u64: 0 arg0 1 arg1 2 arg2 3 arg3 4 arg4 5 arg5);
    }
    capture.header.kind = kind::CALL;
    capture.header.flags = flags;
    capture.header.code = number;
    capture.begin(size_of::<Call>() as u32 + u32::from(plan.args) * 8);
    capture.run.cold = 0;
    capture.run.dropped = 0;
    let sp = registers.load(at!(regs_sp));
    capture.run.registers[usize::from(register::SP)] = sp;
    reset_registers(capture);
    if on(option::SITE) {
        let ip = registers.load(at!(regs_ip));
        capture.run.phase = phase::ENTRY;
        capture.push(piece::kind::SITE, 0, Site { ip, sp });
    }
}

/// Restores the plan's registers to their values at the syscall's entry.
#[inline(always)]
pub fn reset_registers(capture: &mut Capture) {
    for index in 0..6 {
        capture.run.registers[index] = fresh(&capture.body::<CallBody>().args[index]);
    }
    capture.run.registers[usize::from(register::RESULT)] = 0;
}

#[inline(always)]
fn exit(registers: Address, result: i64) -> Option<()> {
    let task = KernelTask::current();
    let plans = plans()?;
    let number = registers.load::<u32>(at!(regs_number));
    let plan = plan_of(plans, task.is_compat(), number);
    // sigreturn and exec rewrite the number, so it can rule a call out, but not identify it.
    if plan.flags & (plan_flag::WANTED | plan_flag::EXECS) == 0 && number != NO_CALL {
        return None;
    }
    let state = state::of(task).filter(|state| state.role == role::TRACED)?;
    let is_first = core::mem::replace(&mut state.has_called, 1) == 0;
    let is_paired = pair(state, number)?;
    let time = now();
    if !is_paired {
        let is_newborn =
            is_first && result == 0 && plan.flags & (plan_flag::SPAWNS | plan_flag::EXECS) != 0;
        if plan.flags & plan_flag::WANTED == 0 || number == NO_CALL || is_newborn || is_ending() {
            return None;
        }
        // seccomp refused the call, or it began before the trace did.
        state.plan = *plan;
        begin(&mut state.capture, task, registers, number, plan, 0);
        tasks::add_to_call::<false>(task, &mut state.capture);
        state.capture.run.cold = 1;
    }
    let capture = &mut state.capture;
    let result = match state.plan.flags & plan_flag::INT_RESULT {
        0 => result,
        _ => (result as i32).into(),
    };
    capture.body::<Call>().result = result;
    capture.header.time = time;
    task.copy_comm(&mut capture.header.task);
    if is_interruption(result) && task.is_doomed() {
        capture.header.flags |= call_flag::UNFINISHED;
    } else if !is_wanted(capture.body(), time) {
        return None;
    } else if on(option::TALLY) && tally::add(state) {
        if on(option::TALLY_ONLY) {
            return None;
        }
        state.capture.header.flags |= call_flag::TALLIED;
    }
    complete(task, state, plans)
}

/// Ends the syscall in progress, and returns whether this exit belongs to it. `None` if it does,
/// but the syscall was filtered out.
#[inline(always)]
fn pair(state: &mut TrackedTask, number: u32) -> Option<bool> {
    let was = core::mem::replace(&mut state.progress, progress::BETWEEN_CALLS);
    if was == progress::BETWEEN_CALLS {
        return Some(false);
    }
    if number == state.capture.header.code
        || number == NO_CALL
        || state.plan.flags & plan_flag::EXECS != 0
    {
        return (was == progress::IN_CALL).then_some(true);
    }
    if was == progress::IN_CALL {
        count_lost(kind::CALL);
        count(|counters| &mut counters.unreturned);
    }
    Some(false)
}

/// Whether the result is `EINTR`, or one of the kernel's `ERESTART*` codes.
#[inline(always)]
fn is_interruption(result: i64) -> bool {
    result == -4 || (-516..=-512).contains(&result)
}

/// Applies the filters on duration and result. The loader applies them again, so a doubtful call is
/// kept.
#[inline(always)]
fn is_wanted(call: &Call, time: u64) -> bool {
    let shortest = config!(shortest);
    if shortest != 0 && call.entered != 0 && time - call.entered < shortest {
        return false;
    }
    if on(option::HIDE_FAILED) && is_error(call.result) {
        return false;
    }
    if on(option::HIDE_SUCCESSFUL) && !is_error(call.result) {
        return false;
    }
    if config!(errors[0]) | config!(errors[1]) | config!(errors[2]) | config!(errors[3]) == 0 {
        return true;
    }
    let errno = call.result.wrapping_neg() as u64;
    errno >= 256 || config!(errors[errno as usize / 64 % 4]) >> (errno % 64) & 1 != 0
}

#[inline(always)]
fn complete(task: KernelTask, state: &mut TrackedTask, plans: &Plans) -> Option<()> {
    if state.has_moved(task) && !state.send_place(task, state.capture.header.time) {
        // Without its `Place` record, the syscall would be shown in the wrong container.
        count_lost(kind::CALL);
        return None;
    }
    if !(shortcuts::are_wanted() && state.capture.run.cold == DEFERRED && state.spent.blocked == 0)
    {
        finish_plan(task, state, plans);
    }
    if state.capture.run.dropped != 0 {
        return None;
    }
    if arrivals::are_wanted() && state.plan.flags & (plan_flag::READS | plan_flag::ACCEPTS) != 0 {
        arrivals::add_arrival(state);
    }
    let capture = &mut state.capture;
    // The stack is taken last, so that a filtered-out syscall costs no copy.
    if on(option::STACKS)
        && (state.plan.flags & LEAVES_STACK == 0 || capture.body::<Call>().entered == 0)
    {
        stack_changes::of_caller(&capture.header);
    }
    send(state);
    Some(())
}

/// Copies what is left to copy at a syscall's exit.
#[inline(always)]
fn finish_plan(task: KernelTask, state: &mut TrackedTask, plans: &Plans) {
    let capture = &mut state.capture;
    // The syscall has faulted in the pages that the entry could not read, so try again, unless an
    // exec has replaced the address space.
    let replaced = state.plan.flags & plan_flag::EXECS != 0 && capture.body::<Call>().result == 0;
    if on(option::STEPS) && capture.run.cold != 0 && !replaced {
        reset_registers(capture);
        capture.unread = 0;
        TaskReader::<false> { task, capture }.run(plans, state.plan.entry, phase::LATE);
        if capture.unread != 0 && capture.body::<Call>().result != -EFAULT {
            pristine::describe_mapping(capture, task);
        }
    }
    if capture.header.flags & call_flag::UNFINISHED == 0 && capture.run.dropped == 0 {
        capture.run.registers[usize::from(register::RESULT)] = capture.body::<Call>().result as u64;
        TaskReader::<false> { task, capture }.run(plans, state.plan.exit, phase::EXIT);
    }
}

/// Sends the task's syscall record, with a `Spent` piece if waits or faults were measured.
#[inline(always)]
pub fn send(state: &mut TrackedTask) {
    if config!(measured) != 0 && state.capture.body::<Call>().entered != 0 {
        state
            .capture
            .push(piece::kind::SPENT, config!(measured), state.spent);
    }
    state.capture.send();
}
