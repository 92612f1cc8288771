//! Facts from `/proc` that no event can give. Recordings store them as JSON, so the names of the
//! variants and fields must not change.

use std::ops::Range;

use serde_derive::{Deserialize, Serialize};

use super::{Comm, ParkedTasks, Pid, SuspendedTask, Task, Tid};

/// A fact about the thread in the record's header. That thread need not be traced.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    Running,
    Stopped,
    Blocked {
        call: Option<String>,
        on: Option<(Relation, FoundThread)>,
    },
    /// The name of the variable that holds a futex.
    LockName {
        address: u64,
        name: String,
    },
    /// A descriptor that an epoll instance watches. `file` is the bytes of an
    /// [`OpenFile`](super::OpenFile).
    Watched {
        epoll: i32,
        fd: i32,
        data: u64,
        file: Vec<u8>,
    },
    /// Every descriptor that this epoll instance watches has been reported.
    AllWatched {
        epoll: i32,
    },
    /// The only process that has the other end of the socket with this inode.
    Peer {
        inode: u64,
        process: FoundThread,
    },
    /// The thread is not traced, and may be working for others than the thread that waits for it:
    /// its process has other threads, or several clients.
    ServesMany,
    /// The process's runtime schedules tasks of its own on its threads, as Go does.
    RunsTasks,
    /// Some of those tasks were waiting, with the stack of this record.
    Parked(ParkedTasks),
    /// One of those tasks was waiting at the time of this record, with its stack.
    Suspended(SuspendedTask),
    /// Where one of the process's global interpreter locks is.
    InterpreterLock(InterpreterLockPlace),
    /// The thread holds the interpreter lock that starts at this address.
    HoldsInterpreterLock {
        address: u64,
    },
    /// The thread's futex wait is for the Java monitor at this address.
    AwaitsMonitor {
        address: u64,
    },
    /// The thread is blocked, as a database's backend that waits for a row lock.
    AwaitsRow(RowWait),
    /// A cycle of threads. Each waits for the next, and the last for the first.
    Deadlock(Vec<(Relation, FoundThread)>),
}

impl Finding {
    /// The record kind of a finding, whose body is JSON. No eBPF program sends this kind.
    pub const KIND: u16 = 257;
}

/// A wait for a row lock, as the backend's memory showed it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct RowWait {
    /// The syscall that the backend is blocked in.
    pub call: Option<String>,
    /// When the reading began. The record has the time at which it ended.
    pub read_from_ns: u64,
    /// When the wait began, by the backend's own record. It may span several syscalls.
    pub since_ns: Option<u64>,
    pub holder: Option<RowHolder>,
}

/// The backend whose transaction holds a row lock.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct RowHolder {
    pub process: FoundThread,
    /// It has held the lock since this time, or longer.
    pub since_ns: u64,
    /// The waiter is first in line, so its wait has no other holder.
    pub ends_wait: bool,
}

/// The addresses of a global interpreter lock.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct InterpreterLockPlace {
    /// The whole lock, with every futex that guards it.
    pub whole: Range<u64>,
    /// The condition variable that threads wait on, and that the holder signals when it lets go.
    pub condition: Range<u64>,
}

/// Why one thread waits for another: what the other is to the waiter.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Relation {
    /// The holder of a mutex, a monitor or an interpreter lock.
    Holder,
    /// The owner of a file lock.
    Owner,
    /// The other end of a pipe or a socket.
    Peer,
    /// A child, or a thread that is being joined.
    Child,
    /// The thread that was to read the waiter's data, and was busy with other work.
    Ahead,
}

impl Relation {
    /// The id of what a wait for `task` is put down to. A mutex belongs to a thread, and everything
    /// else to a process.
    pub fn party(self, task: &Task) -> u32 {
        match self {
            Self::Holder | Self::Ahead => task.tid.0,
            Self::Owner | Self::Peer | Self::Child => task.pid.0,
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct FoundThread {
    pub pid: u32,
    /// 0 if only the process is known.
    pub tid: u32,
    pub comm: [u8; 16],
}

impl From<&FoundThread> for Task {
    fn from(found: &FoundThread) -> Self {
        Self {
            pid: Pid(found.pid),
            tid: Tid(found.tid),
            comm: Comm(found.comm),
            ..Self::default()
        }
    }
}
