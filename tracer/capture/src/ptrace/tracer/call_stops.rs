//! Handles the syscall-entry and syscall-exit stops.

use rtrace_ebpf::record::kind;

use super::{TraceeMode, Tracer, access};
use crate::{
    ptrace::{
        calls::{CallInProgress, resumed},
        clones::ClearedFlag,
        rules::{installs_filter, is_exec, may_map_code, name_of, writes},
        snapshots::TakenSnapshot,
    },
    targets::Follow,
};
use rtrace_kernel::{
    clock,
    ptrace::{CallEntry, FILTER_MARK, StoppedTask},
};
use rtrace_model::{Nanos, Tid};

impl Tracer {
    /// Handles a syscall-entry stop. Returns the signal to inject, or 0, and the delay to inject.
    pub(super) fn enter(&mut self, tid: Tid, entry: CallEntry) -> Option<(i32, Option<Nanos>)> {
        let task = self.tasks.get_mut(&tid)?;
        if self.is_filtered
            || task.mode == TraceeMode::Shown && self.rules.follow == Follow::Children
        {
            task.cleared_flag = ClearedFlag::of(StoppedTask(tid), &entry);
        }
        (task.keeps_result, task.has_false_sigpipe) = (false, false);
        let sleeping = task.sleeping.take();
        match &mut task.resumed {
            None => self.begin_call(tid, entry, sleeping.and_then(|it| resumed(it, &entry))),
            Some(call) if call.is_continued_by(&entry) => {
                (call.is_in_progress, task.entered) = (true, clock::now());
                self.deadlines
                    .extend(call.deadline.map(|deadline| (tid, deadline)));
                let original = call.entry;
                task.call.is_none().then_some(())?;
                self.begin_call(tid, original, Some(original))
            }
            Some(call) => {
                let (result, returned) = (call.result, call.returned);
                task.resumed = None;
                self.finish_call(tid, result, returned);
                self.begin_call(tid, entry, None)
            }
        }
    }

    /// `earlier` is the syscall as the program made it, if this is a restart and the original entry
    /// was not seen.
    fn begin_call(
        &mut self,
        tid: Tid,
        entry: CallEntry,
        earlier: Option<CallEntry>,
    ) -> Option<(i32, Option<Nanos>)> {
        let task = self.tasks.get_mut(&tid)?;
        let entry = earlier.unwrap_or(entry);
        // A wanted syscall's entry is missed only if it came before attaching. Any other restarted
        // syscall has been shown already.
        let is_new = task.latest.replace(entry).is_none() || earlier.is_none();
        if task.mode == TraceeMode::Launching && is_exec(name_of(entry.is_compat, entry.number)) {
            task.mode = TraceeMode::Shown;
        }
        if task.mode == TraceeMode::Shown && self.rules.is_wanted(&entry) {
            access::check_memory(task, &entry, &self.rules, &self.queue);
        }
        let mut call = CallInProgress::begin(
            &self.rules,
            &task.identity,
            entry,
            task.mode == TraceeMode::Shown && is_new,
        );
        // If the program installs its own seccomp filter, syscalls that it refuses never reach
        // ours.
        self.relies_on_filter &= !installs_filter(call.name, &entry.args);
        if call.is_shown && self.rules.needs_mappings() {
            let header = task.identity.header(clock::now(), kind::CALL, 0, 0);
            self.code
                .iter_mut()
                .for_each(|code| code.bring_up_to_date(header, &self.queue));
            if self.rules.stacks {
                call.snapshot = TakenSnapshot::of(task.identity.stopped(), &self.interpreters);
            }
            if let Some(current) = self.interpreters.tasks.current(&task.identity) {
                call.add_current_task(&current);
            }
        }
        if let Some(injection) = call
            .choose_injection(&self.rules, &mut task.counts)
            .filter(|_| earlier.is_none())
            && let Err(error) = call.inject(task.identity.stopped(), injection)
        {
            access::fail_unless_gone(&self.queue, "change", error);
        }
        let now = clock::now();
        call.entered = if earlier.is_some() { Nanos(0) } else { now };
        // An exec's stack must be unwound while its program is still mapped.
        if let Some(snapshot) = call.snapshot.take_if(|_| is_exec(call.name)) {
            snapshot.send(task.identity.header(now, kind::CALL, 0, 0), &self.queue);
        }
        if earlier.is_some() && self.rules.shows_blocked {
            call.is_overdue = true;
            call.send(&mut task.identity, (kind::BLOCKED, 0), 0, now, &self.queue);
        }
        let injected = task.call.insert(call).injected;
        task.entered = now + injected.delay_enter.unwrap_or_default();
        // A task is resumed with only one signal.
        let mut signals = injected.each_signal();
        let first = signals.next().unwrap_or(0);
        signals.for_each(|signal| StoppedTask(tid).send_signal(signal));
        Some((first, injected.delay_enter))
    }

    pub(super) fn enter_by_filter(
        &mut self,
        tid: Tid,
        entry: CallEntry,
        mark: u32,
    ) -> Option<Nanos> {
        let is_seen = self.tasks.get(&tid)?.call.is_some();
        let (signal, delay) = if is_seen {
            (0, None)
        } else {
            self.enter(tid, entry)?
        };
        if signal != 0 {
            // A signal cannot be injected when resuming from a seccomp stop, so send it.
            StoppedTask(tid).send_signal(signal);
        }
        if mark != FILTER_MARK {
            // The program's own filter returned `SECCOMP_RET_TRACE`. The syscall must fail as it
            // would without a tracer.
            self.tasks
                .get_mut(&tid)?
                .call
                .as_mut()?
                .refuse(StoppedTask(tid));
        }
        delay
    }

    /// Completes the syscall and sends its record. Returns the delay to inject, if any.
    pub(super) fn finish_call(&mut self, tid: Tid, result: i64, now: Nanos) -> Option<Nanos> {
        let task = self.tasks.get_mut(&tid)?;
        let mut call = task.call.take()?;
        // A process moves itself to another cgroup by writing an id of a few bytes.
        let may_have_moved = (1..=12).contains(&result) && writes(call.name);
        task.identity.is_place_stale |= may_have_moved;
        if call.is_shown {
            task.identity.check_place(now, &self.queue);
        }
        call.finish(&self.rules, &mut task.identity, result, now, &self.queue);
        let pid = task.identity.pid();
        if access::may_hide_memory(call.name) {
            let threads = self
                .tasks
                .values_mut()
                .filter(|it| it.identity.pid() == pid);
            threads.for_each(|thread| thread.is_access_known = false);
        }
        if let Some(code) = self
            .code
            .as_mut()
            .filter(|_| may_map_code(call.name, &call.entry.args))
        {
            code.may_have_changed(pid);
        }
        call.injected.delay_exit
    }
}
