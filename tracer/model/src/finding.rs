//! What `/proc` showed that no event can. A recording stores it under these names.

use serde_derive::{Deserialize, Serialize};

use super::{Comm, Pid, Task, Tid};

/// It is about the thread in its record's header, which need not be a traced one.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    Running,
    Stopped,
    Blocked {
        call: Option<String>,
        on: Option<(Relation, FoundThread)>,
    },
    /// The variable that holds a futex.
    LockName {
        address: u64,
        name: String,
    },
    /// One that an epoll instance has. `file` is the bytes of an [`OpenFile`](super::OpenFile).
    Watched {
        epoll: i32,
        fd: i32,
        data: u64,
        file: Vec<u8>,
    },
    /// All that this epoll instance has were given.
    AllWatched {
        epoll: i32,
    },
    /// Each waits for the next, and the last for the first.
    Deadlock(Vec<(Relation, FoundThread)>),
}

impl Finding {
    /// The kind of their records, whose body is JSON. No program sends it.
    pub const KIND: u16 = 257;
}

/// What a thread is to one that waits for it.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Relation {
    /// Of a mutex.
    Holder,
    /// Of a lock on a file.
    Owner,
    /// At the other end of a pipe or a socket.
    Peer,
    /// A child, or a thread that is being joined.
    Child,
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
