//! The descriptors that each process has opened and not closed.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use super::{peers::Peer, usage::Name};
use rtrace_model::{Fd, Nanos, Pid, Stack};

/// What a descriptor refers to.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Subject {
    /// A path, or the kind of a file that has none, such as `pipe`.
    File(Name),
    Peer(Peer),
}

pub struct Opened {
    pub subject: Subject,
    /// A socket gets its peer after it is opened, and that is looked up by this inode.
    pub socket: Option<u64>,
    pub stack: Option<Stack>,
}

/// The last thing that happened to one descriptor number.
struct Slot {
    /// When the open returned, or when the close was called. Events come in the order of their ends,
    /// so a slow close can follow another thread's open that has reused its number.
    time: Nanos,
    opened: Option<Opened>,
}

impl Slot {
    fn size(&self) -> usize {
        let name = match self.opened.as_ref().map(|it| &it.subject) {
            Some(Subject::File(name)) => name.len(),
            _ => 0,
        };
        2 * size_of::<Self>() + name
    }
}

#[derive(Default)]
pub struct DescriptorTables {
    processes: FxHashMap<Pid, FxHashMap<Fd, Slot>>,
    bytes: usize,
    /// How many descriptors there was no room for.
    pub refused: u64,
}

impl DescriptorTables {
    const ROOM: usize = 32 << 20;

    pub fn open(&mut self, pid: Pid, fd: Fd, time: Nanos, opened: Opened) {
        // Standard input, output and error are meant to stay open.
        if fd.0 > libc::STDERR_FILENO {
            let opened = Some(opened);
            self.set(pid, fd, Slot { time, opened });
        }
    }

    pub fn close(&mut self, pid: Pid, fd: Fd, time: Nanos) {
        self.set(pid, fd, Slot { time, opened: None });
    }

    pub fn close_range(&mut self, pid: Pid, range: RangeInclusive<u64>, time: Nanos) {
        let all = self
            .processes
            .get(&pid)
            .into_iter()
            .flat_map(|it| it.keys());
        for fd in Vec::from_iter(all.copied().filter(|fd| range.contains(&(fd.0 as u64)))) {
            self.close(pid, fd, time);
        }
    }

    fn set(&mut self, pid: Pid, fd: Fd, slot: Slot) {
        if let Some(table) = self.processes.get_mut(&pid) {
            if table.get(&fd).is_some_and(|it| it.time > slot.time) {
                return;
            }
            self.bytes -= table.remove(&fd).map_or(0, |it| it.size());
        }
        if self.bytes + slot.size() > Self::ROOM {
            self.refused += u64::from(slot.opened.is_some());
            return;
        }
        self.bytes += slot.size();
        self.processes.entry(pid).or_default().insert(fd, slot);
    }

    /// Forgets a process, and returns what it had open.
    pub fn take(&mut self, pid: Pid) -> impl Iterator<Item = Opened> + use<> {
        let table = self.processes.remove(&pid).unwrap_or_default();
        self.bytes -= table.values().map(Slot::size).sum::<usize>();
        table.into_values().filter_map(|slot| slot.opened)
    }

    pub fn pids(&self) -> Vec<Pid> {
        self.processes.keys().copied().collect()
    }
}
