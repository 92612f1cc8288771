//! Finds the monitor that a Java thread waits to enter, and the thread that owns it.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use rustc_hash::FxHashMap;

use super::{layout::VERSIONS, memory::JvmMemory, structs::VmStructs};
use crate::{
    elf::{file::Elf, symbols::look_up},
    runtimes::locks::RuntimeLocks,
};
use rtrace_kernel::memory;
use rtrace_model::Tid;

const THREADS_LIMIT: i64 = 1 << 16;
/// The JVM replaces its list of threads at each change, but a later list may get the same address.
const LIST_KEPT_FOR: Duration = Duration::from_secs(1);
/// In place of an owner: the owner took the lock before it was contended, and does not know yet
/// that there is a monitor. It has the object on its stack of locks.
const ANONYMOUS_OWNER: u64 = 1;
/// The most objects on a thread's stack of locks.
const LOCK_STACK_LEN: usize = 8;
/// The largest offset accepted. A `JavaThread` has under 2 KiB.
const OFFSET_LIMIT: u64 = 8192;

pub struct JavaLocks {
    /// `libjvm.so` and its load bias, until the layout has been read.
    library: Option<(Elf, u64)>,
    layout: Option<ThreadLayout>,
    /// The address of the list that `threads` was read from, and when.
    list: Option<(u64, Instant)>,
    /// By tid.
    threads: FxHashMap<u32, JavaThread>,
    /// The owner that was found last. Many threads often wait for one monitor.
    last_owner: u32,
}

struct JavaThread {
    address: u64,
    stack: Range<u64>,
}

struct ThreadLayout {
    /// The address of the pointer to the list of threads.
    list: u64,
    list_len: usize,
    list_threads: usize,
    os_thread: usize,
    tid: usize,
    stack_base: usize,
    stack_size: usize,
    pending_monitor: usize,
    /// From JDK 24 a monitor holds this number of its owner, and not the owner's address.
    owner_id: Option<usize>,
    /// From JDK 21: the offsets, in a thread, of the end of its stack of locks and of that stack.
    lock_stack: Option<(usize, usize)>,
    monitor_owner: usize,
    monitor_object: usize,
    /// From JDK 24: where the anonymous owner has the lock on its stack, with legacy locking.
    monitor_stack_lock: Option<usize>,
}

struct LiveMemory(Tid);

impl JvmMemory for LiveMemory {
    fn up_to(&self, address: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        let len = memory::read(self.0, address, &mut bytes).unwrap_or(0);
        bytes.truncate(len);
        bytes
    }

    fn is_gone(&self) -> bool {
        false
    }
}

impl ThreadLayout {
    fn read(memory: &dyn JvmMemory, library: &Elf, bias: u64) -> Option<Self> {
        let symbol = |name| Some(look_up(library, name)?.start.wrapping_add(bias));
        let structs = VmStructs::read(memory, symbol)?;
        let version = structs.address("Abstract_VM_Version::_vm_major_version");
        let version = memory.fields(version.ok()?, 4)?.int(0)?;
        let offset = |name| {
            let offset = structs.address(name).ok()?;
            (offset <= OFFSET_LIMIT && VERSIONS.contains(&version)).then_some(offset as usize)
        };
        let lock_stack = || {
            let start = offset("JavaThread::_lock_stack")?;
            let (top, base) = (offset("LockStack::_top")?, offset("LockStack::_base[0]")?);
            Some((start + top, start + base))
        };
        Some(Self {
            list: structs
                .address("ThreadsSMRSupport::_java_thread_list")
                .ok()?,
            list_len: offset("ThreadsList::_length")?,
            list_threads: offset("ThreadsList::_threads")?,
            os_thread: offset("JavaThread::_osthread").or(offset("Thread::_osthread"))?,
            tid: offset("OSThread::_thread_id")?,
            stack_base: offset("JavaThread::_stack_base").or(offset("Thread::_stack_base"))?,
            stack_size: offset("JavaThread::_stack_size").or(offset("Thread::_stack_size"))?,
            pending_monitor: offset("JavaThread::_current_pending_monitor")?,
            owner_id: offset("JavaThread::_monitor_owner_id"),
            lock_stack: lock_stack(),
            monitor_owner: offset("ObjectMonitor::_owner")?,
            monitor_object: offset("ObjectMonitor::_object")?,
            monitor_stack_lock: offset("ObjectMonitor::_stack_locker"),
        })
    }

    fn tid_of(&self, memory: &dyn JvmMemory, thread: u64) -> Option<u32> {
        Some(memory.word(memory.word(thread, self.os_thread)?, self.tid)? as u32)
    }

    fn threads(&self, memory: &dyn JvmMemory, list: u64) -> Option<FxHashMap<u32, JavaThread>> {
        let len = memory.fields(list.checked_add(self.list_len as u64)?, 4)?;
        let len = len.int(0).filter(|it| (0..=THREADS_LIMIT).contains(it))? as usize;
        let addresses = memory.fields(memory.word(list, self.list_threads)?, 8 * len)?;
        let thread = |index| {
            let address = addresses.word(8 * index)?;
            let base = memory.word(address, self.stack_base)?;
            let stack = base.checked_sub(memory.word(address, self.stack_size)?)?..base;
            Some((self.tid_of(memory, address)?, JavaThread { address, stack }))
        };
        Some((0..len).filter_map(thread).collect())
    }

    /// Whether `thread` owns `monitor`, whose field for the owner holds `owner`.
    fn owns(&self, memory: &dyn JvmMemory, thread: &JavaThread, monitor: u64, owner: u64) -> bool {
        if owner == ANONYMOUS_OWNER {
            let on_stack = self
                .monitor_stack_lock
                .and_then(|it| memory.word(monitor, it));
            return on_stack.is_some_and(|it| thread.stack.contains(&it))
                || self.has_locked(memory, thread.address, monitor) == Some(true);
        }
        match self.owner_id {
            Some(offset) => memory.word(thread.address, offset) == Some(owner),
            // An owner that took the lock before it was contended is known by a place on its stack.
            None => owner == thread.address || thread.stack.contains(&owner),
        }
    }

    /// Whether the monitor's object is on the thread's stack of locks.
    fn has_locked(&self, memory: &dyn JvmMemory, thread: u64, monitor: u64) -> Option<bool> {
        let (top, base) = self.lock_stack?;
        let object = memory.word(memory.word(monitor, self.monitor_object)?, 0)?;
        // The end of the stack is kept as an offset in the thread.
        let used = (memory.word(thread, top)? as u32 as usize).checked_sub(base)? / 8;
        let mut objects =
            (0..used.min(LOCK_STACK_LEN)).map(|it| memory.word(thread, base + 8 * it));
        Some(object != 0 && objects.any(|it| it == Some(object)))
    }
}

impl JavaLocks {
    pub fn new(library: Elf, bias: u64) -> Self {
        Self {
            library: Some((library, bias)),
            layout: None,
            list: None,
            threads: FxHashMap::default(),
            last_owner: 0,
        }
    }
}

impl RuntimeLocks for JavaLocks {
    fn awaited_monitor(&mut self, thread: Tid, waiter: u32) -> Option<(u64, Option<u32>)> {
        let memory = &LiveMemory(thread);
        if let Some((library, bias)) = self.library.take() {
            self.layout = ThreadLayout::read(memory, &library, bias);
        }
        let layout = self.layout.as_ref()?;
        let list = memory.word(layout.list, 0)?;
        let is_known =
            |(known, read): (u64, Instant)| known == list && read.elapsed() < LIST_KEPT_FOR;
        if !self.list.is_some_and(is_known) {
            self.list = Some((list, Instant::now()));
            self.threads = layout.threads(memory, list).unwrap_or_default();
        }
        let address = self.threads.get(&waiter)?.address;
        let pending = || memory.word(address, layout.pending_monitor);
        let monitor = pending().filter(|it| *it != 0)?;
        let owner = || memory.word(monitor, layout.monitor_owner);
        let claimed = owner()?;
        let likely = self.threads.get_key_value(&self.last_owner);
        let found = likely.into_iter().chain(&self.threads).find(|(tid, it)| {
            claimed != 0
                && **tid != waiter
                && layout.owns(memory, it, monitor, claimed)
                && layout.tid_of(memory, it.address) == Some(**tid)
        });
        // The monitor may have changed hands meanwhile, or its waiter may have got it and exited.
        let found = found
            .map(|(tid, _)| *tid)
            .filter(|_| owner() == Some(claimed));
        self.last_owner = found.unwrap_or(0);
        let is_same = pending() == Some(monitor) && layout.tid_of(memory, address) == Some(waiter);
        is_same.then_some((monitor, found))
    }
}
