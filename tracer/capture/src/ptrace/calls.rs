//! One syscall from its entry stop to its exit stop: capturing its arguments, and injecting faults.

use std::{io, sync::PoisonError};

use rtrace_ebpf::{
    piece::{Site, kind as piece_kind, phase},
    plan::{CallPlan, PlanRun, plan_flag, register},
    record::{Call, call_flag, kind},
    runtimes::tasks::CurrentTask,
};
use rustc_hash::FxHashMap;
use zerocopy::{FromZeros, IntoBytes};

use super::{
    reader::{Pieces, TaskMemory, run_plan},
    record_queue::RecordQueue,
    rules::{Rules, abi_of, is_exec, name_of},
    snapshots::TakenSnapshot,
    task::TaskIdentity,
};
use crate::injection::Injection;
use rtrace_kernel::{
    ptrace::{CallEntry, StoppedTask, replace_call, set_result},
    status::text_of,
};
use rtrace_model::{Detail, Nanos, Tid};
use rtrace_syscall::{Decoder, RawCall};

pub struct CallInProgress {
    pub entry: CallEntry,
    pub name: &'static str,
    /// The time of the syscall's entry, or 0 if the syscall began before rtrace attached.
    pub entered: Nanos,
    pub is_shown: bool,
    /// A `BLOCKED` record has been sent for this syscall.
    pub is_overdue: bool,
    pub injected: Injection,
    pub snapshot: Option<TakenSnapshot>,
    /// For an exec: the path of the program, as the kernel will name it.
    pub program: Vec<u8>,
    flags: u16,
    plan: CallPlan,
    run: PlanRun,
    pieces: Pieces,
}

impl CallInProgress {
    /// Captures the entry, if the call is wanted and the task `is_shown`.
    pub fn begin(rules: &Rules, task: &TaskIdentity, entry: CallEntry, is_shown: bool) -> Self {
        let (plan, name) = (rules.plan(&entry), name_of(entry.is_compat, entry.number));
        let mut call = Self {
            entry,
            name,
            entered: Nanos(0),
            is_shown: is_shown && plan.flags & plan_flag::WANTED != 0,
            is_overdue: false,
            injected: Injection::default(),
            snapshot: None,
            program: if is_exec(name) {
                program_of(task.stopped(), name, &entry).unwrap_or_default()
            } else {
                Vec::new()
            },
            flags: u16::from(plan.args) | (u16::from(entry.is_compat) * call_flag::COMPAT),
            plan,
            run: PlanRun::new_zeroed(),
            pieces: Pieces::default(),
        };
        if call.is_shown {
            call.run.registers[..6].copy_from_slice(&entry.args);
            call.run.registers[usize::from(register::SP)] = entry.sp;
            if rules.sites {
                let site = Site {
                    ip: entry.ip,
                    sp: entry.sp,
                };
                call.pieces
                    .push(piece_kind::SITE, phase::ENTRY, 0, site.as_bytes());
            }
            call.capture(rules, task, plan.entry, phase::ENTRY);
        }
        call
    }

    pub fn add_current_task(&mut self, task: &CurrentTask) {
        self.pieces
            .push(piece_kind::CURRENT_TASK, phase::ENTRY, 0, task.as_bytes());
    }

    fn capture(&mut self, rules: &Rules, task: &TaskIdentity, first: u16, phase: u8) {
        run_plan(
            rules,
            (task.pid(), task.stopped()),
            (first, phase),
            &mut self.run,
            &mut self.pieces,
        );
        self.is_shown &= self.run.dropped == 0;
    }

    /// Chooses the injection for this syscall, if any. `counts` holds how often the task has made
    /// each syscall, by name.
    pub fn choose_injection(
        &mut self,
        rules: &Rules,
        counts: &mut FxHashMap<&'static str, u64>,
    ) -> Option<Injection> {
        let raw = RawCall {
            abi: abi_of(self.entry.is_compat)
                .filter(|_| self.is_shown && !rules.injections.calls.is_empty())?,
            number: self.entry.number,
            args: self.entry.args,
            result: None,
            pieces: &self.pieces.bytes,
        };
        let name = match self.plan.flags & plan_flag::MULTIPLEXES {
            0 => self.name,
            _ => Decoder::new(Detail::default()).call(&raw).known_as?,
        };
        let injections = rules.injections.calls.get(name)?;
        if let Some(picks) = &rules.injections.picks {
            picks.lock().unwrap_or_else(PoisonError::into_inner)(&raw).then_some(())?;
        }
        let count = counts.entry(name).or_default();
        *count += 1;
        let due = injections.iter().filter(|it| it.when.include(*count));
        due.copied().reduce(Injection::and)
    }

    /// Suppresses the syscall if the injection forces a result, and flags the record as injected.
    /// The caller must deliver the injection's signal and apply its delays.
    pub fn inject(&mut self, task: StoppedTask, injection: Injection) -> io::Result<()> {
        self.injected = injection;
        let mut replaced = Ok(());
        if let Some(result) = injection.result {
            let abi = abi_of(self.entry.is_compat);
            let stand_in = injection.stand_in.zip(abi).and_then(|(name, abi)| {
                (0..1024).find(|&number| {
                    rtrace_syscall::lookup(abi, number).is_some_and(|row| row.name == name)
                })
            });
            // Set the result at the entry too, in case rtrace is gone before the exit stop.
            replaced = replace_call(task, stand_in.map_or(-1, u32::cast_signed))
                .and_then(|()| set_result(task, result));
            self.injected.result = replaced.is_ok().then_some(result);
        }
        let is_delayed = injection.delay_enter.or(injection.delay_exit).is_some();
        self.flags |= (u16::from(self.injected.result.is_some()) * call_flag::INJECTED)
            | (u16::from(is_delayed) * call_flag::DELAYED)
            | (u16::from(injection.signals != 0) * call_flag::SIGNALLED);
        replaced
    }

    /// Makes the syscall fail with `ENOSYS`, without flagging the record as injected.
    pub fn refuse(&mut self, task: StoppedTask) {
        let flags = self.flags;
        _ = self.inject(
            task,
            Injection {
                result: Some((-libc::ENOSYS).into()),
                ..Injection::default()
            },
        );
        self.flags = flags;
    }

    pub fn finish(
        &mut self,
        rules: &Rules,
        task: &mut TaskIdentity,
        result: i64,
        now: Nanos,
        queue: &RecordQueue,
    ) {
        let result = self
            .injected
            .result
            .filter(|&forced| set_result(task.stopped(), forced).is_ok())
            .unwrap_or(result);
        let result = self.entry.result_of(result);
        if self.is_shown {
            self.run.registers[usize::from(register::RESULT)] = result as u64;
            self.capture(rules, task, self.plan.exit, phase::EXIT);
            self.send(task, (kind::CALL, 0), result, now, queue);
        }
    }

    /// Sends what has been captured so far as a record of `kind`, with `flags` added.
    pub fn send(
        &self,
        task: &mut TaskIdentity,
        (kind, flags): (u16, u16),
        result: i64,
        now: Nanos,
        queue: &RecordQueue,
    ) {
        if !self.is_shown {
            return;
        }
        let header = task.header(now, kind, self.flags | flags, self.entry.number);
        if let Some(snapshot) = &self.snapshot {
            snapshot.send(header, queue);
        }
        let call = Call {
            entered: self.entered.0,
            result,
        };
        let args = &self.entry.args[..usize::from(self.plan.args).min(6)];
        queue.send(
            header,
            &[call.as_bytes(), args.as_bytes(), &self.pieces.bytes].concat(),
        );
    }
}

fn program_of(task: StoppedTask, name: &str, entry: &CallEntry) -> Option<Vec<u8>> {
    let is_relative_to_fd = name == "execveat";
    let path = TaskMemory::new(task).path(entry.args[usize::from(is_relative_to_fd)])?;
    let fd = entry.args[0] as i32;
    if !is_relative_to_fd || fd == libc::AT_FDCWD || path.starts_with(b"/") {
        return Some(path);
    }
    let slash = if path.is_empty() { "" } else { "/" };
    Some([format!("/dev/fd/{fd}{slash}").as_bytes(), &path].concat())
}

/// The syscall in which a task is sleeping, from `/proc`. `/proc` does not give the ABI.
pub fn sleeping_call(tid: Tid) -> Option<CallEntry> {
    let text = text_of(tid, "syscall");
    let (number, rest) = text.split_once(' ')?;
    let words = rest
        .split_whitespace()
        .map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let [args @ .., sp, ip]: [u64; 8] = words.collect::<Option<Vec<_>>>()?.try_into().ok()?;
    Some(CallEntry {
        number: number.parse().ok()?,
        args,
        is_compat: false,
        ip,
        sp,
    })
}

/// Attaching interrupts the `sleeping` syscall, and the kernel then restarts it. If `entry` is that
/// restart, returns the syscall as the program first made it.
pub fn resumed(sleeping: CallEntry, entry: &CallEntry) -> Option<CallEntry> {
    let is_restart = entry.number == sleeping.number
        || name_of(entry.is_compat, entry.number) == "restart_syscall";
    (is_restart && (entry.ip, entry.sp) == (sleeping.ip, sleeping.sp)).then_some(CallEntry {
        number: sleeping.number,
        ..*entry
    })
}
