//! What is kept for each followed task. It is task-local storage, so it survives pid reuse and an
//! exec by a second thread, and goes when the task does.
//!
//! A plain hash map, `FALLBACK`, backs it up in two cases. The kernel may have no memory for a state:
//! the task is then stateless, and its events are counted as lost until it gets one. And on Linux 6.1
//! a look-up fails while the same CPU is in another use of task storage. That happens to a sample,
//! which interrupts; and to any event where the kernel can be preempted, as it may be while it frees
//! a dead task's storage. In those cases every traced task is in the map.

use aya_ebpf::{bindings::BPF_LOCAL_STORAGE_GET_F_CREATE, macros::btf_map};
use rtrace_ebpf::{
    control::{option, role},
    offsets::ABSENT,
    piece::Spent,
    plan::CallPlan,
    record::{Header, Identity, Place, Wait, kind, wait_flag},
};

use super::{
    capture::Capture,
    maps::{FALLBACK, count, count_lost, count_without_state, counters, entry},
    memory::{Address, add_atomically, now},
    rings::{FixedRecord, OutputRing},
    settings::on,
    task::{KernelTask, inner_id},
    task_storage::TaskStorageMap,
};

#[repr(C)]
pub struct TrackedTask {
    /// One of [`role`].
    pub role: u8,
    /// One of [`progress`].
    pub progress: u8,
    /// Not 0 if only its cgroup makes it a target.
    pub by_cgroup: u8,
    /// Not 0 once a call of its has been seen to return.
    pub has_called: u8,
    pub wait_flags: u16,
    pub wait_state: u32,
    /// That of the call in progress.
    pub plan: CallPlan,
    /// The set of cgroups that the last `Place` told of.
    placed_in: Address,
    pub fault_began: u64,
    /// Where its `PyThreadState` was last found.
    pub python_thread: u64,
    pub last_fault: AnonymousMapping,
    pub spent: Spent,
    /// `left` is 0 while the task is on a CPU.
    pub wait: Wait,
    /// The call in progress. Its header always has the task's ids.
    pub capture: Capture,
}

/// A mapping with no file. It is still so while `mm` has the same count of `changes`.
#[repr(C)]
pub struct AnonymousMapping {
    pub mm: Address,
    pub start: u64,
    pub end: u64,
    pub changes: u32,
    pub flags: u16,
}

pub mod progress {
    pub const BETWEEN_CALLS: u8 = 0;
    pub const IN_CALL: u8 = 1;
    /// In a call that its plan has left out.
    pub const IN_DROPPED_CALL: u8 = 2;
}

#[btf_map]
static STATES: TaskStorageMap<{ size_of::<TrackedTask>() / 8 }> = TaskStorageMap::new();

const STATELESS: u8 = 0;
const TRACED: u8 = 1;
/// Traced, and in a call whose entry could not get at the state.
const IN_MISSED_CALL: u8 = 2;

#[inline(always)]
fn storage(task: KernelTask, flags: u64) -> Option<&'static mut TrackedTask> {
    // SAFETY: it is all integers, and the map's values have its size.
    unsafe { STATES.get(task, flags) }
}

#[inline(always)]
pub fn of(task: KernelTask) -> Option<&'static mut TrackedTask> {
    storage(task, 0)
}

/// The state of a traced task. If it cannot be had, an event of this kind is counted as lost.
#[inline(always)]
pub fn traced(task: KernelTask, kind: u16) -> Option<&'static mut TrackedTask> {
    let state = of(task);
    if state.is_none() && is_followed_anyway(task) {
        count_without_state(kind);
    }
    state.filter(|state| state.role == role::TRACED)
}

/// Whether a task whose state was not found is followed all the same.
#[inline(always)]
pub fn is_followed_anyway(task: KernelTask) -> bool {
    if on(option::LOOKUPS_FAIL) {
        is_in_fallback(task)
    } else {
        is_stateless(task)
    }
}

/// For an entry that did not find the state: says whether the task has one, and if so notes that
/// its exit is to be passed over.
#[inline(always)]
pub fn miss_call(task: KernelTask) -> bool {
    let mark = entry(&FALLBACK, &task.0.0).filter(|mark| **mark != STATELESS);
    mark.map(|mark| *mark = IN_MISSED_CALL).is_some()
}

/// Says whether the call that returns was missed, and forgets it.
#[inline(always)]
pub fn take_missed_call(task: KernelTask) -> bool {
    let mark = entry(&FALLBACK, &task.0.0).filter(|mark| **mark == IN_MISSED_CALL);
    mark.map(|mark| *mark = TRACED).is_some()
}

#[inline(always)]
pub fn is_stateless(task: KernelTask) -> bool {
    counters().is_some_and(|counters| counters.stateless != 0)
        && entry(&FALLBACK, &task.0.0).is_some_and(|mark| *mark == STATELESS)
}

#[inline(always)]
pub fn is_in_fallback(task: KernelTask) -> bool {
    entry(&FALLBACK, &task.0.0).is_some()
}

/// Takes a task out of the fallback map.
#[inline(always)]
pub fn remove_from_fallback(task: KernelTask) {
    if is_stateless(task) {
        if FALLBACK.remove(task.0.0).is_ok()
            && let Some(counters) = counters()
        {
            add_atomically(&mut counters.stateless, u64::MAX);
        }
    } else if on(option::SAMPLES | option::LOOKUPS_FAIL) {
        _ = FALLBACK.remove(task.0.0);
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
    let Some(state) = storage(task, BPF_LOCAL_STORAGE_GET_F_CREATE.into()) else {
        if is_followed(role) && !is_followed_anyway(task) {
            mark_stateless(task);
        }
        return;
    };
    if state.role != role::NONE {
        return;
    }
    state.by_cgroup = by_cgroup.into();
    if is_followed(role) {
        if was_stateless {
            remove_from_fallback(task);
        } else {
            count(|counters| &mut counters.followed);
        }
        state.initialize(task, role);
    }
    // Other CPUs may use the state from here on.
    core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::Release);
    state.role = role;
    if role == role::TRACED {
        add_to_fallback(task);
    }
}

#[inline(always)]
fn add_to_fallback(task: KernelTask) {
    if on(option::SAMPLES | option::LOOKUPS_FAIL) {
        // If the map is full, only an event whose look-up of the state fails is missed.
        _ = FALLBACK.insert(task.0.0, TRACED, 0);
    }
}

#[inline(always)]
fn mark_stateless(task: KernelTask) {
    if FALLBACK.insert(task.0.0, STATELESS, 0).is_ok() {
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

    /// Starts to trace the launched command.
    #[inline(always)]
    pub fn launch(&mut self, task: KernelTask) {
        self.role = role::TRACED;
        add_to_fallback(task);
    }

    #[inline(always)]
    pub fn identity(&self) -> &Identity {
        &self.capture.header.task
    }

    /// A header for a record other than a call's.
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

    /// Tells the loader where the task lives, ahead of a record with this time.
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
                // A cgroup begins with its own state, which is what the parent points to.
                cgroup = cgroup.follow(at!(cgroup_parent));
            }
        });
        if sent {
            self.placed_in = task.0.follow(at!(task_cgroups));
        }
        sent
    }
}
