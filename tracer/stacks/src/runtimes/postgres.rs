//! Reads from a PostgreSQL backend's memory whether it waits for a row lock, and who holds that lock.
//!
//! A row has no entry in the lock table. The first backend in line takes a lock on the tuple, and
//! waits for the lock that the row's holder has on its own transaction id. Later ones wait for the
//! tuple's lock.
//!
//! `PGPROC` changes in every release, so its fields are found by their values. The offsets below are
//! the same from PostgreSQL 14, the first with `my_wait_event_info`, to 18.

use std::iter::successors;

use rustc_hash::FxHashMap;

use super::{
    files::KnownFiles,
    memory::{Fields, ProcessMemory},
};
use crate::{
    elf::{file::Segments, symbols::look_up},
    live::LiveThread,
};
use rtrace_kernel::{clock, inspect::inner_tid, mappings::mappings_of, processes::parent_of};
use rtrace_model::{Nanos, Pid, Tid};

const SYMBOLS: [&str; 5] = [
    "my_wait_event_info",
    "MyProc",
    "MyProcPid",
    "MyLatch",
    "MyReplicationSlot",
];
const BACKENDS_LIMIT: usize = 4096;
/// A wait for a lock is reported as this class plus the type in the lock's tag.
const LOCK_CLASS: i32 = 0x0300_0000;
const TUPLE: u8 = 4;
const TRANSACTION: u8 = 5;
/// `waitLock` and `procLatch` lie within this many bytes of the start of a `PGPROC`.
const PROC_BYTES: u64 = 256;
/// The offset of `waitStart` from `waitLock`. It counts microseconds from the year 2000.
const WAIT_START: u64 = 24;
const YEAR_2000: i64 = 946_684_800_000_000_000;
/// In a `LOCK`, the head of the list of its `PROCLOCK`s. Each of those has a backend, the modes
/// that the backend holds, and its links in that list. A link to the next follows one to the last.
const MEMBERS: u64 = 24;
const MEMBER_BACKEND: u64 = 8;
const MEMBER_MODES: u64 = 24;
const MEMBER_LINKS: u64 = 32;
const NEXT: u64 = 8;
const MEMBERS_LIMIT: usize = 4096;
/// The mode in which a transaction holds its own id. Those that wait for it ask for a shared one.
const EXCLUSIVE: i32 = 1 << 7;

#[derive(Default)]
pub struct RowLocks {
    programs: KnownFiles<([u64; SYMBOLS.len()], Segments)>,
    /// `None` for a process that is not understood.
    backends: FxHashMap<Pid, Option<Backend>>,
}

/// A wait for a row lock.
#[derive(Clone, Copy)]
pub struct AwaitedRow {
    /// The process that started the backends.
    pub server: Pid,
    pub since: Option<Nanos>,
    /// The holder's pid in the server's own pid namespace, and a time by which it had the lock.
    pub holder: Option<(u32, Nanos)>,
    /// The waiter is first in line, so it wakes when this holder lets go.
    pub is_first: bool,
}

#[derive(Clone, Copy)]
struct Backend {
    /// The addresses of [`SYMBOLS`].
    variables: [u64; SYMBOLS.len()],
    inner_pid: u32,
    server: Pid,
    /// The backend's latest wait, and the first sight of its present holder.
    earliest: Option<(LockWait, Holder)>,
}

#[derive(Clone, Copy)]
struct Holder {
    pid: u32,
    transaction: u64,
    since: Nanos,
}

/// The lock that one backend waits for.
#[derive(Clone, Copy, PartialEq)]
struct LockWait {
    lock: u64,
    tag: [u64; 2],
    start: u64,
}

impl RowLocks {
    /// Whether a process with this name may be a backend.
    pub fn may_have(comm: &[u8; 16]) -> bool {
        comm.starts_with(b"postgres\0") || comm.starts_with(b"postmaster\0")
    }

    /// `None` unless process `pid` is waiting for a row lock.
    pub fn awaited_by(&mut self, pid: Pid) -> Option<AwaitedRow> {
        let (tid, time) = (Tid(pid.0), clock::now());
        let memory = ProcessMemory::new(LiveThread { pid, tid, time }, &|| false);
        let backend = self.backend(&memory)?;
        let [event, own, _, latch, slot] = backend.variables.map(|it| memory.word(it, 0));
        let awaited_type = || {
            let event = memory.exactly(event?, 0, 4)?.int(0)?;
            u8::try_from(event.checked_sub(LOCK_CLASS)?).ok()
        };
        let kind = awaited_type().filter(|it| [TUPLE, TRANSACTION].contains(it))?;
        // A backend that creates a replication slot waits for transactions, but not for their rows.
        (slot? == 0).then_some(())?;
        let table = LockTable::of(&memory, own?, latch?, backend.inner_pid)?;
        let wait = table.wait_of(own?).filter(|it| it.kind() == Some(kind))?;
        let holder = match kind {
            TRANSACTION => table.holder_of_transaction(&wait),
            _ => table.holder_of_row(&wait),
        };
        let is_first = kind == TRANSACTION;
        let holder = holder.map(|it| (it.pid, self.held_since(pid, wait, &it)));
        (table.wait_of(own?) == Some(wait)).then_some(AwaitedRow {
            server: backend.server,
            since: wait.since(),
            holder,
            is_first,
        })
    }

    /// The first in line may give up, and the next then starts to wait for the same transaction. So
    /// an earlier look at this wait may know of an earlier time.
    fn held_since(&mut self, waiter: Pid, wait: LockWait, holder: &Holder) -> Nanos {
        let Some(Some(backend)) = self.backends.get_mut(&waiter) else {
            return holder.since;
        };
        let is_same =
            |it: &(LockWait, Holder)| it.0 == wait && it.1.transaction == holder.transaction;
        let earliest = backend.earliest.filter(is_same).unwrap_or((wait, *holder));
        backend.earliest = Some(earliest);
        earliest.1.since
    }

    /// A pid that is used again has other addresses, or its `MyProcPid` shows that they still serve.
    fn backend(&mut self, memory: &ProcessMemory<'_>) -> Option<Backend> {
        let pid = memory.thread.pid;
        let is_right = |it: &Backend| {
            let [_, _, own_pid, ..] = it.variables;
            memory.exactly(own_pid, 0, 4).and_then(|it| it.int(0))
                == Some(it.inner_pid.cast_signed())
        };
        if let Some(known) = self
            .backends
            .get(&pid)
            .filter(|it| it.as_ref().is_none_or(is_right))
        {
            return *known;
        }
        let found = self.find_variables(pid).and_then(|variables| {
            Some(Backend {
                variables,
                inner_pid: inner_tid(Tid(pid.0))?,
                server: parent_of(&pid)?,
                earliest: None,
            })
        });
        if self.backends.len() == BACKENDS_LIMIT {
            self.backends.clear();
        }
        self.backends.insert(pid, found);
        found.filter(is_right)
    }

    fn find_variables(&mut self, pid: Pid) -> Option<[u64; SYMBOLS.len()]> {
        let mappings = mappings_of(pid, Tid(pid.0));
        let mapped = mappings.iter().find(|it| {
            let name = it.path.file_name().unwrap_or_default();
            name.as_encoded_bytes().starts_with(b"postgres") && it.path.extension().is_none()
        })?;
        let (linked, segments) = self.programs.of(pid, mapped, |elf| {
            let addresses = SYMBOLS.iter().map(|name| Some(look_up(&elf, name)?.start));
            let addresses = addresses.collect::<Option<Vec<_>>>().filter(|_| elf.wide)?;
            Some((addresses.try_into().ok()?, elf.segments))
        })?;
        let bias = segments.bias(&mapped.range, mapped.offset)?;
        Some(linked.map(|it| it.wrapping_add(bias)))
    }
}

impl LockWait {
    /// `None` for a wait that has only just begun.
    fn since(&self) -> Option<Nanos> {
        let start = i64::try_from(self.start).ok().filter(|&it| it != 0)?;
        let wall = start.checked_mul(1000)?.checked_add(YEAR_2000)?;
        Some(Nanos(wall.checked_sub(clock::to_wall())?.try_into().ok()?))
    }

    /// The type in the lock's tag, if it is a row's and the rest of the tag has that type's shape.
    fn kind(&self) -> Option<u8> {
        let [first, second] = self.tag;
        let (relation, block_and_row) = (first >> 32, second << 16 >> 16);
        match (second >> 48) as u8 {
            TUPLE if relation != 0 && block_and_row >> 32 != 0 => Some(TUPLE),
            TRANSACTION if relation == 0 && block_and_row == 0 => Some(TRANSACTION),
            _ => None,
        }
    }
}

/// The server's shared memory, which every backend has at the same address. No lock is taken, so
/// each answer is checked by reading again what it rests on.
struct LockTable<'a> {
    memory: &'a ProcessMemory<'a>,
    /// The offsets in a `PGPROC` of `waitLock`, and of the pid of its latch's owner.
    wait_lock: u64,
    pid: u64,
}

impl<'a> LockTable<'a> {
    /// `own` is the `PGPROC` of a backend that waits for a lock.
    fn of(memory: &'a ProcessMemory<'a>, own: u64, latch: u64, own_pid: u32) -> Option<Self> {
        let fields = memory.exactly(own, 0, PROC_BYTES as usize)?;
        let latch = latch.checked_sub(own).filter(|&it| it < PROC_BYTES)?;
        let is_pid = |&at: &u64| fields.int(at) == Some(own_pid.cast_signed());
        let is_wait = |&at: &u64| lock_at(memory, own, &fields, at).is_some();
        Some(Self {
            memory,
            wait_lock: (0..PROC_BYTES).step_by(8).find(is_wait)?,
            pid: (latch..latch + 16).step_by(4).find(is_pid)?,
        })
    }

    fn wait_of(&self, backend: u64) -> Option<LockWait> {
        let fields = self.memory.exactly(backend, self.wait_lock, 32)?;
        let lock = lock_at(self.memory, backend, &fields, 0)?;
        let tag = self.memory.exactly(lock, 0, 16)?;
        Some(LockWait {
            lock,
            tag: [tag.word(0)?, tag.word(8)?],
            start: fields.word(WAIT_START)?,
        })
    }

    /// The backends that hold a lock in any of these modes.
    fn holders(&self, lock: u64, modes: i32) -> impl Iterator<Item = u64> {
        let member_after = move |links: u64| {
            let member = self.memory.word(links, NEXT)?.checked_sub(MEMBER_LINKS)?;
            let fields = self.memory.exactly(member, 0, MEMBER_LINKS as usize)?;
            // This also ends the walk when it is back at the head of the list.
            (fields.word(0)? == lock).then_some((member, fields))
        };
        let first = member_after(lock.wrapping_add(MEMBERS));
        let members = successors(first, move |it| member_after(it.0 + MEMBER_LINKS));
        members.take(MEMBERS_LIMIT).filter_map(move |(_, fields)| {
            (fields.int(MEMBER_MODES)? & modes != 0).then(|| fields.word(MEMBER_BACKEND))?
        })
    }

    /// A prepared transaction has no process, and so gives `None`.
    fn holder_of_transaction(&self, wait: &LockWait) -> Option<Holder> {
        let holder = self.holders(wait.lock, EXCLUSIVE).next()?;
        let pid = self.memory.exactly(holder, self.pid, 4)?.int(0)?;
        Some(Holder {
            pid: u32::try_from(pid).ok().filter(|&it| it != 0)?,
            transaction: wait.tag[0],
            since: wait.since()?,
        })
    }

    /// The holder of the transaction for which the first in line for this tuple waits.
    fn holder_of_row(&self, wait: &LockWait) -> Option<Holder> {
        self.holders(wait.lock, !0).find_map(|first| {
            let its = self
                .wait_of(first)
                .filter(|it| it.kind() == Some(TRANSACTION))?;
            let holder = self.holder_of_transaction(&its)?;
            (self.wait_of(first) == Some(its)).then_some(holder)
        })
    }
}

/// The lock that `backend` waits for, if its `waitLock` is at `offset` in `fields`. The next field
/// then points to a `PROCLOCK`, which begins with that lock and that backend.
fn lock_at(memory: &ProcessMemory<'_>, backend: u64, fields: &Fields, offset: u64) -> Option<u64> {
    let lock = fields.word(offset).filter(|&it| it != 0)?;
    let member = memory.exactly(fields.word(offset + 8)?, 0, 16)?;
    (member.word(0)? == lock && member.word(MEMBER_BACKEND)? == backend).then_some(lock)
}
