//! The state of each followed task. It is keyed by the address of the `task_struct`, so it survives
//! pid reuse and an exec by a non-leader thread. It is removed when the kernel frees the task.
//!
//! The kernel may fail to allocate a state. The task is then called stateless, and its events are
//! counted as lost until it gets one.

use aya_ebpf::{macros::map, maps::HashMap};
use rtrace_ebpf::{
    control::{option, role},
    offsets::ABSENT,
    piece::Spent,
    plan::CallPlan,
    record::{Header, Identity, Place, Wait, kind, wait_flag},
    runtimes::InterpreterThread,
};

use super::{
    capture::Capture,
    maps::{count, count_lost, count_skipped, counters, entry},
    memory::{Address, add_atomically, now},
    rings::{FixedRecord, OutputRing},
    settings::on,
    task::{KernelTask, inner_id},
    task_table::TaskTable,
    throttling::QueuedSince,
    turns::Rivals,
};

#[repr(C)]
pub struct TrackedTask {
    /// One of [`role`].
    pub role: u8,
    /// One of [`progress`].
    pub progress: u8,
    /// Not 0 if the task is traced only because of its cgroup.
    pub by_cgroup: u8,
    /// Not 0 once one of the task's syscalls has been seen to return.
    pub has_called: u8,
    pub wait_flags: u16,
    /// How many quick faults the task has taken, up to the most that this can hold.
    pub quick_faults: u16,
    pub wait_state: u32,
    /// The kernel's count of the task's execs, as of the last exec that was reported.
    pub execs: u32,
    /// The task's start time plus one, or 0 until it is set. See [`of`].
    started_before: u64,
    /// The plan of the syscall in progress.
    pub plan: CallPlan,
    /// The task's `css_set` (its set of cgroups) when its last `Place` record was sent.
    placed_in: Address,
    pub fault_began: u64,
    /// On x86-64: the `ACCESS` bits of `fault_flag` for the page fault in progress.
    pub fault_access: u16,
    pub interpreter: InterpreterThread,
    pub last_fault: AnonymousMapping,
    pub allocating: Allocating,
    pub spent: Spent,
    pub receive_queue: ReceiveQueue,
    /// The current off-CPU interval. `left` is 0 while the task is on a CPU.
    pub wait: Wait,
    pub queued: QueuedSince,
    pub rivals: Rivals,
    /// The record of the syscall in progress. Its header always has the task's ids.
    pub capture: Capture,
}

/// The anonymous mapping of the task's last page fault. It stays valid while the `mm_lock_seq` of
/// `mm` equals `changes`.
#[repr(C)]
pub struct AnonymousMapping {
    pub mm: Address,
    pub start: u64,
    pub end: u64,
    pub changes: u32,
    pub flags: u16,
}

/// The TCP socket that the task's last read was from, as it was at the entry.
#[repr(C)]
pub struct ReceiveQueue {
    /// Null if the descriptor was anything else. The syscall's reference keeps the socket alive.
    pub sock: Address,
    pub active_at: u64,
    /// The sequence numbers of the next byte to be read, and of the next to be received.
    pub copied: u32,
    pub received: u32,
}

/// The allocator calls that the thread is in. In each, `sp` is the stack pointer at the call's
/// entry, or 0 if no call is in progress.
#[repr(C)]
pub struct Allocating {
    pub block: BlockCall,
    pub resize: ResizeCall,
    pub mapping: MappingCall,
    /// The last block that the thread took from one of CPython's pools.
    pub last_pooled: u64,
}

/// A call that allocates. A nested call replaces the outer one, so no allocation counts twice, and
/// a call that never returns does not hide later ones for long.
#[repr(C)]
pub struct BlockCall {
    pub sp: u64,
    pub size: u64,
    pub stored_at: u64,
    /// When the call began, if it is sampled. Otherwise 0.
    pub sampled_at: u64,
    /// The return address, if the call's return will not be seen. Otherwise 0.
    pub returns_to: u64,
}

/// A `realloc` of a sampled block.
#[repr(C)]
pub struct ResizeCall {
    pub sp: u64,
    pub address: u64,
    pub entered: u64,
}

/// A call that unmaps `old_size` bytes, maps `size` bytes, or does both.
#[repr(C)]
pub struct MappingCall {
    pub sp: u64,
    pub entered: u64,
    pub old_address: u64,
    pub old_size: u64,
    pub size: u64,
    /// The flags of the new mapping's record, or 0 if the mapping is not counted.
    pub flags: u16,
    pub is_remap: u8,
}

pub mod progress {
    pub const BETWEEN_CALLS: u8 = 0;
    pub const IN_CALL: u8 = 1;
    /// In a syscall that is filtered out of the trace.
    pub const IN_DROPPED_CALL: u8 = 2;
}

#[map]
// SAFETY: `TrackedTask` is plain integers, as `TaskTable::new` requires.
static STATES: TaskTable<TrackedTask> = unsafe { TaskTable::new() };

/// The addresses of followed tasks that have no state. This map is preallocated, so it works when
/// memory is short.
#[map]
static STATELESS: HashMap<u64, u8> = HashMap::with_max_entries(2048, 0);

/// The task's state, if it has one.
///
/// If the kernel skipped the program that removes a state, a new task at the same address would
/// find the stale entry. The start time tells them apart: a new task's is later, whereas an exec
/// can only move a task's start time back.
#[inline(always)]
pub fn of(task: KernelTask) -> Option<&'static mut TrackedTask> {
    let is_its_own =
        |state: &&mut TrackedTask| task.start_time() <= state.started_before.wrapping_sub(1);
    STATES.get(task).filter(is_its_own)
}

/// The task's state, if it is traced. If the task is stateless, counts an event of `kind` as lost.
#[inline(always)]
pub fn traced(task: KernelTask, kind: u16) -> Option<&'static mut TrackedTask> {
    let state = of(task);
    if state.is_none() && is_stateless(task) {
        count_skipped(kind);
    }
    state.filter(|state| state.role == role::TRACED)
}

#[inline(always)]
pub fn is_stateless(task: KernelTask) -> bool {
    counters().is_some_and(|counters| counters.stateless != 0)
        && entry(&STATELESS, &task.0.0).is_some()
}

/// Takes a task off the stateless list, once it has a state or has ended.
#[inline(always)]
pub fn unmark_stateless(task: KernelTask) {
    if STATELESS.remove(task.0.0).is_ok()
        && let Some(counters) = counters()
    {
        add_atomically(&mut counters.stateless, u64::MAX);
    }
}

/// Removes the state of a task that the kernel is freeing.
#[inline(always)]
pub fn forget(task: KernelTask) {
    STATES.remove(task);
    if is_stateless(task) {
        unmark_stateless(task);
    }
}

#[inline(always)]
pub fn is_followed(role: u8) -> bool {
    role == role::TRACED || role == role::LAUNCHED
}

/// Gives a task a role, unless it has one.
#[inline(never)]
pub fn assign(task: KernelTask, role: u8, by_cgroup: bool) {
    let was_stateless = is_stateless(task);
    if STATES.get(task).is_some() && of(task).is_none() {
        STATES.remove(task);
    }
    let Some(state) = STATES.get_or_add(task) else {
        if is_followed(role) && !was_stateless {
            mark_stateless(task);
        }
        return;
    };
    if state.role != role::NONE {
        return;
    }
    state.started_before = task.start_time() + 1;
    state.by_cgroup = by_cgroup.into();
    if is_followed(role) {
        if was_stateless {
            unmark_stateless(task);
        } else {
            count(|counters| &mut counters.followed);
        }
        state.initialize(task, role);
    }
    // Other CPUs may use the state from here on.
    core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::Release);
    state.role = role;
}

#[inline(always)]
fn mark_stateless(task: KernelTask) {
    if STATELESS.insert(task.0.0, 0, 0).is_ok() {
        count(|counters| &mut counters.stateless);
        count(|counters| &mut counters.followed);
    } else {
        count_lost(kind::TASK);
    }
    log!("no memory for the state of a task");
}

impl TrackedTask {
    #[inline(always)]
    fn initialize(&mut self, task: KernelTask, role: u8) {
        task.identify(&mut self.capture.header.task);
        self.progress = progress::BETWEEN_CALLS;
        self.placed_in = Address(0);
        if role == role::LAUNCHED {
            return;
        }
        let time = now();
        self.send_place(task, time);
        if on(option::WAITS) && !task.is_on_cpu() {
            self.wait.left = time;
            self.wait_state = task.sleep_state();
            self.wait_flags = wait_flag::BEGAN_EARLIER;
        }
    }

    #[inline(always)]
    pub fn identity(&self) -> &Identity {
        &self.capture.header.task
    }

    /// A header for any of the task's records other than a syscall's.
    #[inline(always)]
    pub fn header(&self, task: KernelTask, time: u64, kind: u16, flags: u16, code: u32) -> Header {
        let mut header = Header {
            time,
            task: Identity {
                pid: self.identity().pid,
                tid: self.identity().tid,
                comm: [0; 16],
            },
            kind,
            flags,
            code,
        };
        task.copy_comm(&mut header.task);
        header
    }

    #[inline(always)]
    pub fn has_moved(&self, task: KernelTask) -> bool {
        at!(task_cgroups) != ABSENT && task.0.load::<Address>(at!(task_cgroups)) != self.placed_in
    }

    /// Sends a `Place` record with the task's cgroup and namespace ids, dated just before `time`.
    /// Returns false if the ring was full.
    #[inline(never)]
    pub fn send_place(&mut self, task: KernelTask, time: u64) -> bool {
        let sent = OutputRing::life().build(|record: &mut FixedRecord<Place>| {
            record.header = self.header(task, time - 1, kind::PLACE, 0, 0);
            record.body.inner_pid = inner_id(task.leader());
            record.body.inner_tid = inner_id(task.0);
            let mut cgroup = task.cgroup();
            for name in &mut record.body.cgroups {
                let text = cgroup.follow(at!(cgroup_node)).follow(at!(node_name));
                text.copy_string_to(name.as_mut_ptr(), name.len() as u32);
                // The parent pointer is to a `cgroup_subsys_state`, which is the first field of its
                // cgroup.
                cgroup = cgroup.follow(at!(cgroup_parent));
            }
        });
        if sent {
            self.placed_in = task.0.follow(at!(task_cgroups));
        }
        sent
    }
}
