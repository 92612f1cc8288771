//! Gives a call the result that it would have had, when ptrace has woken its task for nothing.
//!
//! The kernel discards a signal that a program ignores, unless the program is traced: then the
//! signal wakes it like any other. So does attaching. Most calls start again by themselves, but some
//! fail with `EINTR`, begin their timeout afresh, or return a part of their count.
//!
//! Such a call is resumed. One that has done nothing is made again with the same arguments, and
//! rtrace interrupts it when its first timeout is over. The rest of one that has done a part is made
//! from a [`Detour`]. Neither leaves anything for rtrace to undo, should it be killed. If a handler
//! runs or the process is stopped first, the call [ends](ResumedCall::abandon) as the kernel had it.

mod operation;
mod owed;
mod remainders;
mod timeouts;

use self::{
    operation::Operation,
    remainders::{peeks, remainder_of},
    timeouts::{Timeout, timeout_of},
};
pub use self::{
    owed::OwedError,
    remainders::{Shortness, shortness},
};
use super::{rules::name_of, task::TaskIdentity};
use rtrace_kernel::ptrace::{CallEntry, Detour, StoppedTask, end_call, start_call};
use rtrace_model::Nanos;

pub const INTERRUPTED: i64 = -libc::EINTR as i64;
/// How often a call is made again if its timeout cannot be read, since each time lengthens it.
const BLIND_RESTARTS: u32 = 16;

/// Whether the kernel makes a call with this result again, unless a handler runs.
pub fn is_restart_code(result: i64) -> bool {
    matches!(result, -516 | -514..=-512)
}

/// A call that has returned to the kernel's exit, and not yet to the program.
pub struct ResumedCall {
    /// As the program made it.
    pub entry: CallEntry,
    /// What the program gets if the call goes no further.
    pub result: i64,
    /// When it last returned.
    pub returned: Nanos,
    /// When to interrupt it, because its timeout is over.
    pub deadline: Option<Nanos>,
    /// The task has entered the kernel again.
    pub is_in_progress: bool,
    way: Way,
    /// When its timeout began to run.
    began: Nanos,
    done: u64,
    /// Since its latest progress.
    restarts: u32,
}

enum Way {
    /// The kernel makes it again.
    ByKernel,
    Again,
    /// With the count that completes this step, if another may follow.
    Remainder(Detour, Option<u64>),
}

pub enum Outcome {
    Returns(i64),
    Resumed(Box<ResumedCall>),
}

impl ResumedCall {
    /// For a call that `began` then, and has just returned `result` because its task was woken.
    pub fn begin(
        task: &TaskIdentity,
        entry: &CallEntry,
        result: i64,
        (began, now): (Nanos, Nanos),
    ) -> Outcome {
        let call = Self {
            entry: *entry,
            result,
            returned: now,
            deadline: None,
            is_in_progress: false,
            way: Way::ByKernel,
            began,
            done: u64::try_from(result).unwrap_or(0),
            restarts: 0,
        };
        call.resume(task, false)
    }

    /// Whether `entry` is the task going on with this call.
    pub fn is_continued_by(&self, entry: &CallEntry) -> bool {
        let expected = match &self.way {
            Way::Remainder(detour, _) => &detour.call,
            Way::ByKernel | Way::Again => &self.entry,
        };
        (entry.ip, entry.sp) == (expected.ip, expected.sp)
            && (entry.number == expected.number
                || name_of(entry.is_compat, entry.number) == "restart_syscall")
    }

    /// At the exit of the call that went on with it. `was_woken` says whether ptrace may have
    /// interrupted that too.
    pub fn go_on(
        mut self,
        task: &TaskIdentity,
        result: i64,
        now: Nanos,
        was_woken: impl FnOnce() -> bool,
    ) -> Outcome {
        let (stopped, name) = (
            task.stopped(),
            name_of(self.entry.is_compat, self.entry.number),
        );
        (self.returned, self.is_in_progress) = (now, false);
        let Way::Remainder(detour, step) = std::mem::replace(&mut self.way, Way::ByKernel) else {
            // A second `connect` that times out reports that the first is still in progress.
            if result == i64::from(-libc::EALREADY)
                && Operation::of(task, &self.entry).name == "connect"
            {
                return self.end(stopped, (-libc::EINPROGRESS).into());
            }
            (self.result, self.done) = (result, u64::try_from(result).unwrap_or(0));
            let may_be_cut = result == INTERRUPTED
                || result >= 0 && shortness(name, &self.entry, self.done) != Shortness::Whole;
            return match is_restart_code(result) || may_be_cut && was_woken() {
                true => self.resume(task, result > 0),
                false => Outcome::Returns(result),
            };
        };
        let gained = u64::try_from(result).unwrap_or(0);
        self.done += gained;
        self.result = self.done.cast_signed();
        detour.end(stopped, &self.entry, self.result);
        let is_cut = match result {
            INTERRUPTED => was_woken(),
            0 => name == "io_uring_enter" && was_woken(),
            1.. => step == Some(gained) || was_woken(),
            _ => is_restart_code(result),
        };
        match is_cut {
            true => self.resume(task, gained > 0),
            false => Outcome::Returns(self.result),
        }
    }

    /// The task's registers are those of the program's call, with `self.result`.
    fn resume(mut self, task: &TaskIdentity, has_progressed: bool) -> Outcome {
        let call = Operation::of(task, &self.entry);
        let (now, result) = (self.returned, self.result);
        let remainder = match self.done {
            0 => None,
            done => match remainder_of(&call, done, has_progressed) {
                None => return Outcome::Returns(result),
                remainder => remainder.filter(|_| !peeks(&call)),
            },
        };
        let timeout = match timeout_of(&call, self.done, result == INTERRUPTED) {
            Some(timeout) => timeout,
            None if is_restart_code(result) => Timeout::Endless,
            None => return Outcome::Returns(result),
        };
        let is_first = self.restarts == 0;
        // A call that only peeks returns the same bytes each time, which is no progress.
        let has_progressed = remainder.is_some() && (has_progressed || is_first);
        self.restarts = if has_progressed {
            1
        } else {
            self.restarts.saturating_add(1)
        };
        self.deadline = None;
        match timeout {
            Timeout::After {
                length,
                result: timed_out,
                is_renewed,
            } => {
                if is_renewed && has_progressed {
                    self.began = now;
                }
                if now >= self.began + length {
                    return self.end(call.task, if result >= 0 { result } else { timed_out });
                }
                self.deadline = Some(self.began + length);
            }
            Timeout::Unknown if self.restarts > BLIND_RESTARTS => return Outcome::Returns(result),
            Timeout::Unknown | Timeout::Endless => {}
        }
        let way = match remainder {
            Some(rest) => Detour::begin(call.task, &self.entry, self.done, (rest.args, &rest.data))
                .map(|detour| Way::Remainder(detour, rest.step)),
            None if is_restart_code(result) => Some(Way::ByKernel),
            None => start_call(call.task, &self.entry).ok().map(|()| Way::Again),
        };
        match way {
            Some(way) => Outcome::Resumed(Box::new(Self { way, ..self })),
            None => Outcome::Returns(result),
        }
    }

    fn end(self, task: StoppedTask, result: i64) -> Outcome {
        _ = end_call(task, &self.entry, result);
        Outcome::Returns(result)
    }

    pub fn has_remainder(&self) -> bool {
        matches!(self.way, Way::Remainder(..))
    }

    /// Whether the kernel would do the same without rtrace's help.
    pub fn needs_no_help(&self) -> bool {
        matches!(self.way, Way::ByKernel) && self.deadline.is_none()
    }

    /// Before the task has entered the kernel again: lets the call return `self.result` after all.
    pub fn abandon(self, task: StoppedTask) {
        match self.way {
            Way::ByKernel => {}
            Way::Again => _ = end_call(task, &self.entry, self.result),
            Way::Remainder(detour, _) => detour.end(task, &self.entry, self.result),
        }
    }
}
