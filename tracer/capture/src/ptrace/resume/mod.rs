//! Resumes a syscall that was interrupted only because its task is traced, so that the program gets
//! the result that it would have had untraced.
//!
//! The kernel discards a signal that a program ignores, unless the program is traced: then the
//! signal wakes it like any other. Attaching wakes it too. The kernel restarts most syscalls
//! transparently, but some fail with `EINTR`, restart their timeout, or return a short count.
//!
//! A syscall that has made no progress is repeated with the same arguments, and rtrace interrupts
//! it when its original timeout expires. After a short count, the *remainder* is requested by a
//! second syscall, made from a [`Detour`]. Neither method leaves anything to undo if rtrace is
//! killed. If a signal handler runs or the process is stopped first, the syscall
//! [returns](ResumedCall::abandon) the result that the kernel gave it.

mod call;
mod owed;
mod remainders;
mod timeouts;

use self::{
    call::NormalizedCall,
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
/// How often to repeat a syscall whose timeout cannot be read. Each repeat restarts the timeout.
const BLIND_RESTARTS: u32 = 16;

/// Whether `result` is an `ERESTART*` code: the kernel restarts the syscall unless a handler runs.
pub fn is_restart_code(result: i64) -> bool {
    matches!(result, -516 | -514..=-512)
}

/// An interrupted syscall that is being resumed. The program has not yet seen a result.
pub struct ResumedCall {
    /// The syscall as the program made it.
    pub entry: CallEntry,
    /// The result that the program gets if the syscall makes no more progress.
    pub result: i64,
    /// The time of the latest exit stop.
    pub returned: Nanos,
    /// When the original timeout expires, and rtrace must interrupt the syscall.
    pub deadline: Option<Nanos>,
    /// The task has entered the kernel again to continue the syscall.
    pub is_in_progress: bool,
    method: ResumeMethod,
    /// When the syscall's timeout started.
    began: Nanos,
    done: u64,
    /// The number of restarts since the syscall last made progress.
    restarts: u32,
}

enum ResumeMethod {
    /// The kernel restarts the syscall by itself.
    ByKernel,
    Again,
    /// A second syscall requests the remainder. The number is its count, if another may follow it.
    Remainder(Detour, Option<u64>),
}

pub enum Outcome {
    Returns(i64),
    Resumed(Box<ResumedCall>),
}

impl ResumedCall {
    /// Tries to resume a syscall that was entered at `began`, and has just returned `result`
    /// because its task was woken.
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
            method: ResumeMethod::ByKernel,
            began,
            done: u64::try_from(result).unwrap_or(0),
            restarts: 0,
        };
        call.resume(task, false)
    }

    /// Whether `entry` is the restart or the remainder of this syscall.
    pub fn is_continued_by(&self, entry: &CallEntry) -> bool {
        let expected = match &self.method {
            ResumeMethod::Remainder(detour, _) => &detour.call,
            ResumeMethod::ByKernel | ResumeMethod::Again => &self.entry,
        };
        (entry.ip, entry.sp) == (expected.ip, expected.sp)
            && (entry.number == expected.number
                || name_of(entry.is_compat, entry.number) == "restart_syscall")
    }

    /// Handles the exit stop of the restart or the remainder. `was_woken` says whether ptrace may
    /// have interrupted that syscall too.
    pub fn after_exit(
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
        let ResumeMethod::Remainder(detour, step) =
            std::mem::replace(&mut self.method, ResumeMethod::ByKernel)
        else {
            // A repeated `connect` that times out gives `EALREADY`, where the first gives
            // `EINPROGRESS`.
            if result == i64::from(-libc::EALREADY)
                && NormalizedCall::of(task, &self.entry).name == "connect"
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

    /// Sets up the restart or the remainder, or lets the syscall return. The task's registers must
    /// be those of the program's own syscall, with `self.result` as the result.
    fn resume(mut self, task: &TaskIdentity, has_progressed: bool) -> Outcome {
        let call = NormalizedCall::of(task, &self.entry);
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
        // With `MSG_PEEK` a syscall returns the same bytes each time, which is not progress.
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
        let method = match remainder {
            Some(rest) => Detour::begin(call.task, &self.entry, self.done, (rest.args, &rest.data))
                .map(|detour| ResumeMethod::Remainder(detour, rest.step)),
            None if is_restart_code(result) => Some(ResumeMethod::ByKernel),
            None => start_call(call.task, &self.entry)
                .ok()
                .map(|()| ResumeMethod::Again),
        };
        match method {
            Some(method) => Outcome::Resumed(Box::new(Self { method, ..self })),
            None => Outcome::Returns(result),
        }
    }

    fn end(self, task: StoppedTask, result: i64) -> Outcome {
        _ = end_call(task, &self.entry, result);
        Outcome::Returns(result)
    }

    pub fn has_remainder(&self) -> bool {
        matches!(self.method, ResumeMethod::Remainder(..))
    }

    /// Whether the kernel would resume the syscall correctly without rtrace's help.
    pub fn needs_no_help(&self) -> bool {
        matches!(self.method, ResumeMethod::ByKernel) && self.deadline.is_none()
    }

    /// Cancels the resumption, so the syscall returns `self.result`. The task must not have entered
    /// the kernel again.
    pub fn abandon(self, task: StoppedTask) {
        match self.method {
            ResumeMethod::ByKernel => {}
            ResumeMethod::Again => _ = end_call(task, &self.entry, self.result),
            ResumeMethod::Remainder(detour, _) => detour.end(task, &self.entry, self.result),
        }
    }
}
