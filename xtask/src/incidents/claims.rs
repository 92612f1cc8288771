//! Checks what a request or a party is said to have been doing: its socket or file, its kind of
//! time, and its place in the code. An error says why the claim is false.

use super::answer::{Activity, Cause, Frame, Kind, remote_port};
use super::plan::{DELAY, FETCH, Flow, Reason, Server};
use super::truth::{Step, Truth};
use anyhow::{Result, ensure};
use std::time::Duration;

/// A cause of this length is major: it is taken to be about the step's action. A shorter one may be
/// about the code around the action, which also runs and waits.
pub const MAJOR: Duration = DELAY.checked_div(2).unwrap();
/// Where event loops and schedulers wait. No request's time is spent there.
const POLLERS: [&str; 4] = [
    "uv__io_poll",
    "epoll_",
    "runtime.futex",
    "runtime.epollwait",
];

pub fn check_activity(
    truth: &Truth,
    step: &Step,
    activity: &Activity,
    is_major: bool,
) -> Result<()> {
    let Activity { kind, call, .. } = activity;
    check_reason(truth, step, activity, is_major)?;
    if activity.is_suspended() {
        ensure!(
            step.server.has_tasks(),
            "its server has no tasks to suspend"
        );
        ensure!(
            !(is_major && step.blocks_others()),
            "it kept its thread, and was not suspended"
        );
    }
    // These two waits are real, and are outside the action.
    let is_major = is_major && !activity.is_queued() && !awaits_worker(step, activity);
    if *kind == Kind::Blocked {
        check_object(step, &activity.object, is_major)?;
    }
    if is_major && *kind == Kind::Running {
        ensure!(step.action.computes, "it waited, and did not run");
    }
    if is_major && *kind == Kind::Blocked && !may_interrupt(step, activity) {
        ensure!(!step.action.computes, "it computed, and was not blocked");
        let expected = step.action.syscalls;
        let is_known = !(expected.is_empty() || call.is_empty() || step.server.shares_threads());
        ensure!(
            !is_known || expected.contains(&call.as_str()),
            "it did not wait in {call}"
        );
    }
    // A handler that waits can lose its CPU anywhere, and wait for Python's lock anywhere.
    let is_in_action = match kind {
        Kind::WaitingForCpu => step.action.computes,
        _ => !(may_be_gil(step, activity) && step.calls.is_some()),
    };
    check_place(truth, step, activity, is_major && is_in_action)
}

fn check_reason(truth: &Truth, step: &Step, activity: &Activity, is_major: bool) -> Result<()> {
    let Some(reason) = activity.reason else {
        return Ok(());
    };
    let is_planted = truth.incident.reason() == Some(reason);
    let is_possible = match reason {
        Reason::Gil => step.server.has_gil(),
        Reason::Monitor => step.server == Server::Jvm && (is_planted || !is_major),
        Reason::Gc | Reason::Throttled => is_planted || !is_major,
        Reason::RowLock => is_planted && step.flow == Flow::Planted,
        // Its length is checked against the clocks.
        Reason::Queue => true,
    };
    ensure!(is_possible, "no {reason:?} held it up");
    ensure!(
        matches!(reason, Reason::Monitor | Reason::RowLock | Reason::Queue)
            || activity.frames.is_empty(),
        "{reason:?} is charged to the line that it interrupted"
    );
    Ok(())
}

/// Whether a handler may wait in this way though it computes. V8's collector waits for its helpers.
pub fn may_interrupt(step: &Step, activity: &Activity) -> bool {
    may_be_gil(step, activity)
        || activity.reason == Some(Reason::Gc)
        || awaits_worker(step, activity)
}

/// Whether this can be the handler's wait for the worker thread that does its action.
fn awaits_worker(step: &Step, activity: &Activity) -> bool {
    let is_in_action = |it: &Frame| it.symbol.rsplit('.').next() == Some(step.action.functions[0]);
    let is_parked = step.server == Server::Jvm
        && activity.kind == Kind::Blocked
        && matches!(activity.call.as_str(), "" | "futex");
    step.is_handed_over()
        && (activity.is_suspended() || is_parked)
        && !activity.frames.iter().any(is_in_action)
}

fn may_be_gil(step: &Step, activity: &Activity) -> bool {
    step.server.has_gil() && (activity.call == "futex" || activity.reason == Some(Reason::Gil))
}

fn check_object(step: &Step, object: &str, is_major: bool) -> Result<()> {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|it| object.starts_with(it));
    let is_right = if starts(&["TCP", "UDP"]) {
        step.calls.is_some() && remote_port(object) == step.calls
    } else if starts(&["/"]) {
        !is_major || step.action.file.is_some_and(|file| object.ends_with(file))
    } else {
        let is_loops = starts(&["pipe:", "UNIX", "anon_inode:[eventfd]"]);
        !(is_major && is_loops && step.calls.is_some())
    };
    ensure!(is_right, "it did not wait on {object}");
    Ok(())
}

/// The name of the innermost function from tests/incidents, without its class or package.
pub fn own_function<'a>(truth: &Truth, frames: &'a [Frame]) -> Option<&'a str> {
    // Go's library has a server.go too, and a Java frame may have no file.
    let is_own = |frame: &&Frame| {
        (truth.source_files.contains(&frame.file) && !frame.symbol.starts_with("net/http."))
            || frame.symbol.starts_with("Server.")
    };
    frames.iter().find(is_own)?.symbol.rsplit('.').next()
}

fn check_place(truth: &Truth, step: &Step, activity: &Activity, is_in_action: bool) -> Result<()> {
    let expected = step.action.functions;
    match own_function(truth, &activity.frames) {
        Some(function) if !expected.contains(&function) => {
            let routes = truth.incident.routes();
            let actions = routes.iter().map(|it| it.1.1).chain([FETCH]);
            let is_anothers = actions
                .flat_map(|it| it.functions)
                .any(|it| *it == function);
            ensure!(
                !is_anothers,
                "it was never in {function}, which another request ran"
            );
            ensure!(
                !is_in_action,
                "the time went in {}, and not in {function}",
                expected[0]
            );
        }
        None if is_in_action && activity.is_whole_stack && !activity.frames.is_empty() => ensure!(
            !step.server.has_named_handlers(),
            "the time went in {}, which is not in the stack",
            expected[0]
        ),
        _ => {}
    }
    Ok(())
}

/// A request that waits in an event loop is on no thread, so the loop's stack is not its stack. The
/// loop's time may be spread over many causes, so they are summed.
pub fn check_time_in_the_loop(truth: &Truth, step: &Step, causes: &[Cause]) -> Result<()> {
    let mut sum = Duration::ZERO;
    for Cause { time, activity, .. } in causes {
        if let Some(Frame { symbol, .. }) = activity.frames.first()
            && step.server.shares_threads()
            && activity.kind != Kind::WaitingForCpu
            && own_function(truth, &activity.frames).is_none()
            && (!(step.action.computes || activity.is_suspended())
                || POLLERS.iter().any(|it| symbol.contains(it)))
        {
            sum += *time;
            ensure!(
                sum < MAJOR,
                "{symbol} is where its thread was, and not the request"
            );
        }
    }
    Ok(())
}
