//! A tracee's ids, name, cgroup and signal state, read from `/proc`.

use std::{fs::File, os::unix::fs::FileExt};

use rtrace_ebpf::record::{Header, Identity, Place, kind};
use zerocopy::{FromZeros, IntoBytes};

use super::record_queue::RecordQueue;
use rtrace_kernel::{
    ptrace::StoppedTask,
    status::{TaskStatus, path_of, text_of},
};
use rtrace_model::{Nanos, Pid, Tid};

/// How many tasks keep their `comm` file open. The others open it for each record, since the limit
/// on file descriptors may be low.
pub const MAX_OPEN_COMM_FILES: usize = 512;

/// How long a task's cgroup is taken to stay the same. Reading it at every call would slow a busy
/// task.
const PLACE_LIFETIME: Nanos = Nanos(1_000_000);

pub struct TaskIdentity {
    identity: Identity,
    /// The `comm` file. Any thread can rename another through `/proc`, so it is read for each
    /// record.
    name: Option<File>,
    keeps_name_open: bool,
    /// The task is in a pid namespace nested below ours.
    pub is_nested: bool,
    /// The thread's id in its own pid namespace.
    pub inner_tid: u32,
    /// The text of the task's `cgroup` file, and when it was read.
    cgroups: (String, Nanos),
    /// The task may have just moved to another cgroup.
    pub is_place_stale: bool,
}

impl TaskIdentity {
    pub fn new(pid: Pid, tid: Tid, keeps_name_open: bool) -> Self {
        let identity = Identity {
            pid: pid.0,
            tid: tid.0,
            comm: [0; 16],
        };
        Self {
            identity,
            name: None,
            keeps_name_open,
            is_nested: false,
            inner_tid: tid.0,
            cgroups: Default::default(),
            is_place_stale: false,
        }
    }

    pub fn pid(&self) -> Pid {
        Pid(self.identity.pid)
    }

    pub fn stopped(&self) -> StoppedTask {
        StoppedTask(Tid(self.identity.tid))
    }

    /// Call after an exec, which gives the thread the id of its thread group's leader.
    pub fn become_leader(&mut self) {
        (self.identity.tid, self.name) = (self.identity.pid, None);
    }

    pub fn header(&mut self, time: Nanos, kind: u16, flags: u16, code: u32) -> Header {
        let opened = self
            .name
            .take()
            .or_else(|| File::open(path_of(self.stopped().0, "comm")?).ok());
        let mut comm = [0; 16];
        if let Some(Ok(len @ 1..)) = opened.as_ref().map(|file| file.read_at(&mut comm, 0)) {
            comm[len - 1] = 0;
            self.identity.comm = comm;
        }
        self.name = opened.filter(|_| self.keeps_name_open);
        Header {
            time: time.0,
            task: self.identity,
            kind,
            flags,
            code,
        }
    }

    /// Sends the task's place again if it has moved to another cgroup. ptrace has no stop for that.
    pub fn check_place(&mut self, time: Nanos, queue: &RecordQueue) {
        if std::mem::take(&mut self.is_place_stale) || time - self.cgroups.1 >= PLACE_LIFETIME {
            self.cgroups.1 = time;
            let cgroups = text_of(self.stopped().0, "cgroup");
            if !cgroups.is_empty() && cgroups != self.cgroups.0 {
                self.send_place(time, queue);
            }
        }
    }

    pub fn send_place(&mut self, time: Nanos, queue: &RecordQueue) {
        let tid = self.stopped().0;
        let (status, cgroups) = (TaskStatus::of(tid), text_of(tid, "cgroup"));
        let mut place = Place {
            inner_pid: status.numbers("NStgid").last().unwrap_or(self.identity.pid),
            inner_tid: status.numbers("NSpid").last().unwrap_or(tid.0),
            ..Place::new_zeroed()
        };
        self.inner_tid = place.inner_tid;
        self.is_nested = status.numbers("NSpid").count() > 1;
        let path = cgroups
            .lines()
            .find_map(|line| line.strip_prefix("0::"))
            .unwrap_or_default();
        for (room, name) in place.cgroups.iter_mut().zip(path.rsplit('/')) {
            let len = name.len().min(room.len() - 1);
            room[..len].copy_from_slice(&name.as_bytes()[..len]);
        }
        queue.send(self.header(time, kind::PLACE, 0, 0), place.as_bytes());
        self.cgroups = (cgroups, time);
    }

    /// Whether the kernel would discard this signal, were the task not traced.
    pub fn ignores(&self, signal: i32) -> bool {
        ignored(&TaskStatus::of(self.stopped().0)) >> (signal - 1) & 1 != 0
    }

    /// Whether this signal would not even wake the task, were it not traced.
    pub fn sleeps_through(&self, signal: i32) -> bool {
        non_waking(&TaskStatus::of(self.stopped().0)) >> (signal - 1) & 1 != 0
    }

    pub fn pending_signals(&self) -> PendingSignals {
        let status = TaskStatus::of(self.stopped().0);
        let set = |key| status.hex(key).unwrap_or(0);
        let any = (set("SigPnd") | set("ShdPnd")) & !set("SigBlk");
        PendingSignals {
            any,
            waking: any & !non_waking(&status),
        }
    }
}

/// The signals that are pending for a task and not blocked. Bit 0 is signal 1.
pub struct PendingSignals {
    pub any: u64,
    /// The pending signals that would also wake the task if it were not traced.
    pub waking: u64,
}

/// The signals that would not wake an untraced task: those that it ignores, or for the init process
/// of a pid namespace, all that have no handler except SIGKILL and SIGSTOP.
fn non_waking(status: &TaskStatus) -> u64 {
    let forced = 1 << (libc::SIGKILL - 1) | 1 << (libc::SIGSTOP - 1);
    match status.numbers("NStgid").last() {
        Some(1) => !status.hex("SigCgt").unwrap_or(u64::MAX) & !forced,
        _ => ignored(status),
    }
}

/// The set of signals that a task ignores, by its own choice or by default.
fn ignored(status: &TaskStatus) -> u64 {
    let harmless = [libc::SIGCHLD, libc::SIGCONT, libc::SIGURG, libc::SIGWINCH]
        .map(|signal| 1 << (signal - 1));
    status.hex("SigIgn").unwrap_or(0)
        | harmless.iter().sum::<u64>() & !status.hex("SigCgt").unwrap_or(u64::MAX)
}
