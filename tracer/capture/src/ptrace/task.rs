//! Who a traced task is, and where it lives.

use std::{fs::File, os::unix::fs::FileExt};

use rtrace_ebpf::record::{Header, Identity, Place, kind};
use zerocopy::{FromZeros, IntoBytes};

use super::record_queue::RecordQueue;
use rtrace_kernel::{
    ptrace::StoppedTask,
    status::{TaskStatus, path_of, text_of},
};
use rtrace_model::{Nanos, Pid, Tid};

/// Beyond this many tasks, the file of a task's name is opened each time. Descriptors may be few.
pub const OPEN_NAMES: usize = 512;

pub struct TaskIdentity {
    identity: Identity,
    /// Any thread can rename another through `/proc`, so the name is read for each record.
    name: Option<File>,
    keeps_name_open: bool,
    /// It is in a pid namespace below ours.
    pub is_nested: bool,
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
        }
    }

    pub fn pid(&self) -> Pid {
        Pid(self.identity.pid)
    }

    pub fn stopped(&self) -> StoppedTask {
        StoppedTask(Tid(self.identity.tid))
    }

    /// It has made an exec, and goes on under its leader's id.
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

    pub fn send_place(&mut self, time: Nanos, queue: &RecordQueue) {
        let tid = self.stopped().0;
        let (status, cgroups) = (TaskStatus::of(tid), text_of(tid, "cgroup"));
        let mut place = Place {
            inner_pid: status.numbers("NStgid").last().unwrap_or(self.identity.pid),
            inner_tid: status.numbers("NSpid").last().unwrap_or(tid.0),
            ..Place::new_zeroed()
        };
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
    }

    /// Whether the kernel would discard this signal, were the task not traced.
    pub fn ignores(&self, signal: i32) -> bool {
        ignored(&TaskStatus::of(self.stopped().0)) >> (signal - 1) & 1 != 0
    }

    /// Whether this signal would not even wake the task, were it not traced.
    pub fn sleeps_through(&self, signal: i32) -> bool {
        unheeded(&TaskStatus::of(self.stopped().0)) >> (signal - 1) & 1 != 0
    }

    pub fn pending_signals(&self) -> PendingSignals {
        let status = TaskStatus::of(self.stopped().0);
        let set = |key| status.hex(key).unwrap_or(0);
        let any = (set("SigPnd") | set("ShdPnd")) & !set("SigBlk");
        PendingSignals {
            any,
            heeded: any & !unheeded(&status),
        }
    }
}

/// Signals that wait for a task and that it does not block, from bit 0 for signal 1.
pub struct PendingSignals {
    pub any: u64,
    /// Those that would wake it untraced too.
    pub heeded: u64,
}

/// The signals that a task ignores; and for the first process of a pid namespace, all that it has
/// no handler for, but SIGKILL and SIGSTOP.
fn unheeded(status: &TaskStatus) -> u64 {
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
