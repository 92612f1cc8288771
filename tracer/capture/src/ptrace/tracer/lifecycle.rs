//! Handles the stops for fork, clone, exec and exit.

use std::{
    ffi::OsStr,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::PathBuf,
    sync::atomic::Ordering,
};

use rtrace_ebpf::record::{CpuTime, Exit, Fork, call_flag, cpu_time, exit_flag, kind};
use rustix::process::{getgid, getuid};
use zerocopy::IntoBytes;

use super::{TracedTask, TraceeMode, Tracer};
use crate::{
    FoundCommand,
    ptrace::{clones::ClearedFlag, rules::is_exec},
    targets::Follow,
};
use rtrace_kernel::{
    clock, processes,
    ptrace::{StoppedTask, may_trace_others},
    status,
    status::path_of,
};
use rtrace_model::{Nanos, Notice, Pid, Tid};

impl Tracer {
    pub(super) fn spawn(&mut self, tid: Tid, now: Nanos) -> Option<()> {
        let (child, parent) = (StoppedTask(tid).spawned()?, self.tasks.get_mut(&tid)?);
        let cleared_flag = parent
            .cleared_flag
            .as_ref()
            .and_then(ClearedFlag::for_child);
        let is_thread = processes::has_thread(parent.identity.pid(), child);
        let pid = if is_thread {
            parent.identity.pid()
        } else {
            Pid(child.0)
        };
        if parent.mode == TraceeMode::Shown {
            self.interpreters.inherit(parent.identity.pid(), pid);
            self.interpreters.tasks.inherit(&parent.identity, pid);
            let fork = Fork {
                child_pid: pid.0,
                child_tid: child.0,
            };
            self.queue.send(
                parent.identity.header(now, kind::FORK, 0, 0),
                fork.as_bytes(),
            );
        }
        let mode = match self.rules.follow {
            Follow::Children => parent.mode,
            Follow::Threads if is_thread => parent.mode,
            Follow::Nothing if is_thread => TraceeMode::Bystander,
            Follow::Threads | Follow::Nothing => TraceeMode::Unwanted,
        };
        self.restore_flag(tid);
        // A child that was adopted as an orphan may have exited or been detached since.
        if !self.adopted.remove(&child)
            || self.unclaimed.contains_key(&child)
            || processes::has_thread(pid, child) && mode != TraceeMode::Unwanted
        {
            self.claim(pid, child, mode, cleared_flag);
        }
        Some(())
    }

    pub(super) fn claim(
        &mut self,
        pid: Pid,
        tid: Tid,
        mode: TraceeMode,
        cleared_flag: Option<ClearedFlag>,
    ) {
        if !self.tasks.contains_key(&tid) {
            self.add_task(pid, tid, mode);
            self.tasks
                .entry(tid)
                .and_modify(|task| task.cleared_flag = cleared_flag);
            if let Some((code, task)) = self.code.as_mut().zip(self.tasks.get_mut(&tid))
                && pid.0 == tid.0
                && mode == TraceeMode::Shown
            {
                code.begin(task.identity.header(clock::now(), 0, 0, 0), &self.queue);
            }
        }
        if let Some((stop, _)) = self.unclaimed.remove(&tid) {
            self.handle_stop(tid, stop, clock::now());
        }
    }

    pub(super) fn exec(&mut self, tid: Tid, former: Tid, now: Nanos) -> Option<()> {
        let mut task = self.tasks.remove(&former)?;
        if former != tid {
            // `wait` never reports the exit of the leader that the execing thread replaces.
            self.exit(tid, 0, now);
        }
        task.identity.become_leader();
        // Without syscall stops, this is the first sign of the command's exec.
        if task.mode == TraceeMode::Launching {
            task.mode = TraceeMode::Shown;
        }
        // If perf events report the mappings, those of the new program may have come already.
        if let Some(code) = &mut self.code {
            self.interpreters.tasks.forget(task.identity.pid());
            code.begin(task.identity.header(now, 0, 0, 0), &self.queue);
        }
        let program = task
            .call
            .as_mut()
            .map(|call| std::mem::take(&mut call.program))
            .unwrap_or_default();
        if task.mode == TraceeMode::Shown {
            task.identity.send_place(now, &self.queue);
            self.queue.send(
                task.identity.header(now, kind::EXEC, 0, former.0),
                &[&program[..], &[0]].concat(),
            );
            if self.rules.command_lines {
                let header = task.identity.header(now, 0, 0, 0);
                let (header, body) = FoundCommand::of(Pid(tid.0)).after_exec(header);
                self.queue.send(header, &body);
            }
        }
        self.tasks.insert(tid, task);
        self.deadlines.remove(&tid);
        self.adopt_children_of(Pid(tid.0));
        self.warn_if_set_uid(tid, OsStr::from_bytes(&program).into())
    }

    fn warn_if_set_uid(&mut self, tid: Tid, program: PathBuf) -> Option<()> {
        let file = path_of(tid, "exe")?
            .metadata()
            .or_else(|_| program.metadata())
            .ok()?;
        let is_set = file.mode() & libc::S_ISUID != 0 && file.uid() != getuid().as_raw()
            || file.mode() & libc::S_ISGID != 0 && file.gid() != getgid().as_raw();
        if is_set && !may_trace_others() && self.warned_of.insert(program.clone()) {
            Notice::new(
                "privilege_dropped",
                format!(
                    "{} is set-uid or set-gid, and runs without that privilege under ptrace",
                    program.display()
                ),
            )
            .remedy("sudo -E rtrace -u \"$USER\" -- CMD")
            .raise();
        }
        Some(())
    }

    /// Sends a task's total CPU time, at its exit stop.
    pub(super) fn send_cpu_time(&mut self, tid: Tid, now: Nanos) -> Option<()> {
        self.rules.cpu_times.then_some(())?;
        let identity = &mut self.shown(tid)?.identity;
        let nanos = status::cpu_time(identity.pid(), tid)?.0;
        let header = identity.header(now, kind::CPU_TIME, cpu_time::LAST, 0);
        self.queue.send(header, CpuTime { nanos }.as_bytes());
        Some(())
    }

    pub(super) fn exit(&mut self, tid: Tid, status: u32, now: Nanos) -> Option<()> {
        let task = self.tasks.get_mut(&tid)?;
        task.resumed = None;
        let (mode, call, pid) = (
            std::mem::replace(&mut task.mode, TraceeMode::Hidden),
            task.call.take(),
            task.identity.pid(),
        );
        matches!(mode, TraceeMode::Shown | TraceeMode::Launching).then_some(())?;
        if let Some(call) = &call {
            call.send(
                &mut task.identity,
                (kind::CALL, call_flag::UNFINISHED),
                0,
                now,
                &self.queue,
            );
        }
        let mut header = task.identity.header(now, kind::EXIT, 0, status);
        self.senders.note_exit(&header.task);
        let left = self.threads.get_mut(&pid)?;
        *left -= 1;
        if *left == 0 {
            self.threads.remove(&pid);
            self.interpreters.forget(pid);
            self.code.iter_mut().for_each(|code| code.forget(pid));
            header.flags = exit_flag::LAST;
        }
        // An exec ends the other threads with status 0, although they never called `exit`.
        let is_replaced = pid.0 == tid.0
            && status == 0
            && header.flags == 0
            && call.is_none_or(|call| !call.name.starts_with("exit"));
        let is_execing = |task: &TracedTask| {
            task.identity.pid() == pid && task.call.as_ref().is_some_and(|call| is_exec(call.name))
        };
        let successor = is_replaced
            .then(|| self.tasks.iter().find(|(_, task)| is_execing(task)))
            .flatten();
        let exit = Exit {
            successor: successor.map_or(0, |(tid, _)| tid.0),
            reserved: 0,
        };
        self.queue.send(header, exit.as_bytes());
        Some(())
    }

    pub(super) fn end(&mut self, tid: Tid, status: i32, now: Nanos) {
        // A task that is killed may have had no exit stop.
        self.exit(tid, status as u32, now);
        self.tasks.remove(&tid);
        self.deadlines.remove(&tid);
        self.signalled.remove(&Pid(tid.0));
        let is_bystander = |task: &TracedTask| task.mode == TraceeMode::Bystander;
        if self.unclaimed.is_empty() && self.tasks.values().all(is_bystander) {
            self.queue.has_no_tasks.store(true, Ordering::Release);
        }
        if let Some(command) = self.command.take_if(|it| it.pid.0 == tid.0) {
            command.has_ended(status);
        }
    }
}
