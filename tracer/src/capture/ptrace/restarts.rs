//! ptrace wakes a sleeping task when we attach, and for a signal that the task ignores. The kernel
//! then starts most calls again, but has a few fail with `EINTR`, which untraced they would not.
//! Those that have no timeout are started again here. With one, that would lengthen the wait.

use super::{
    calls::{CallInProgress, sleeping_call},
    rules::name_of,
    task::TaskIdentity,
};
use crate::kernel::ptrace::{
    CallEntry, RESTART_UNLESS_HANDLED, StoppedTask, restart_after_attach, set_result,
};

fn waits_without_end(entry: &CallEntry) -> bool {
    match name_of(entry.is_compat, entry.number) {
        "epoll_wait" | "epoll_pwait" => (entry.args[3] as i32) < 0,
        "rt_sigtimedwait" | "rt_sigtimedwait_time64" => entry.args[2] == 0,
        "epoll_pwait2" | "semtimedop" | "semtimedop_time64" => entry.args[3] == 0,
        "io_getevents" => entry.args[4] == 0,
        name => name == "semop",
    }
}

/// At a call's exit. Returns the result as it now stands.
pub fn mend_result(call: &CallInProgress, task: &TaskIdentity, result: i64) -> i64 {
    let is_mended = result == i64::from(-libc::EINTR)
        && call.injected.result.is_none()
        && waits_without_end(&call.entry)
        && task.ignores_all_pending()
        && set_result(task.stopped(), RESTART_UNLESS_HANDLED).is_ok();
    if is_mended {
        RESTART_UNLESS_HANDLED
    } else {
        result
    }
}

/// At the stop that attaching has asked for.
pub fn mend_attach(task: StoppedTask, sleeping: &CallEntry) {
    if waits_without_end(sleeping) {
        _ = restart_after_attach(task, sleeping);
    }
}

/// At the stop for a signal, in a task that does not stop at its calls.
pub fn mend_signal(task: &TaskIdentity, signal: i32) {
    if let Some(call) = sleeping_call(task.stopped().0)
        && waits_without_end(&call)
        && task.ignores(signal)
        && task.ignores_all_pending()
    {
        _ = restart_after_attach(task.stopped(), &call);
    }
}
