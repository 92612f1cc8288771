//! Facts about a task, read from the kernel's own structures.

use aya_ebpf::helpers::generated as helpers;
use rtrace_ebpf::{offsets::ABSENT, record::Identity};

use super::{maps::counters, memory::Address};

const PF_VCPU: u32 = 0x1;
const PF_EXITING: u32 = 0x4;
const PF_IO_WORKER: u32 = 0x10;
const PF_KTHREAD: u32 = 0x20_0000;
const SIGKILL_BIT: u64 = 1 << 8;
/// `struct upid` is a number, then a pointer to its namespace.
const UPID_SIZE: u32 = 16;
pub const UPID_NAMESPACE: u32 = 8;

/// A `task_struct` whose type the verifier knows.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct KernelTask(pub Address);

impl KernelTask {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper takes no arguments and has no preconditions.
        Self(Address(
            unsafe { helpers::bpf_get_current_task_btf() } as u64
        ))
    }

    /// The registers that the task had in user space.
    #[inline(always)]
    pub fn registers(self) -> Address {
        // SAFETY: a `KernelTask` points to a `task_struct` whose type the verifier knows.
        Address(unsafe { helpers::bpf_task_pt_regs(self.0.0 as *mut _) } as u64)
    }

    /// Whether the call in progress is a 32-bit one.
    #[inline(always)]
    pub fn is_compat(self) -> bool {
        self.0.load::<u32>(at!(task_abi)) & setting!(compat_mask) != 0
    }

    #[inline(always)]
    pub fn is_exiting(self) -> bool {
        self.0.load::<u32>(at!(task_flags)) & PF_EXITING != 0
    }

    #[inline(always)]
    pub fn is_kernel_thread(self) -> bool {
        self.0.load::<u32>(at!(task_flags)) & PF_KTHREAD != 0
    }

    /// Whether the task's time is being accounted to a KVM guest. That includes the interrupt that
    /// makes the guest exit.
    #[inline(always)]
    pub fn runs_guest(self) -> bool {
        self.0.load::<u32>(at!(task_flags)) & PF_VCPU != 0
    }

    /// Whether the task is an io_uring worker, which has a copy of its creator's registers but
    /// makes no syscalls.
    #[inline(always)]
    pub fn is_io_worker(self) -> bool {
        self.0.load::<u32>(at!(task_flags)) & PF_IO_WORKER != 0
    }

    /// Whether SIGKILL is pending, so that the task will die before it returns to user space.
    #[inline(always)]
    pub fn is_doomed(self) -> bool {
        self.0.load::<u64>(at!(task_pending)) & SIGKILL_BIT != 0
    }

    /// The task's scheduler state: 0 if it is running or runnable.
    #[inline(always)]
    pub fn sleep_state(self) -> u32 {
        self.0.load(at!(task_state))
    }

    #[inline(always)]
    pub fn start_time(self) -> u64 {
        self.0.load(at!(task_start_time))
    }

    /// Whether the task has ever hit a uprobe, rtrace's or anyone else's.
    #[inline(always)]
    pub fn has_hit_probes(self) -> bool {
        at!(task_probes) != ABSENT && !self.0.follow(at!(task_probes)).is_null()
    }

    #[inline(always)]
    pub fn is_on_cpu(self) -> bool {
        at!(task_on_cpu) != ABSENT && self.0.read::<u8>(at!(task_on_cpu)) != 0
    }

    #[inline(always)]
    pub fn leader(self) -> Address {
        self.0.follow(at!(task_leader))
    }

    #[inline(always)]
    pub fn copy_comm(self, to: &mut Identity) {
        let words = (&raw mut to.comm).cast::<u64>();
        // SAFETY: `comm` is 16 bytes at offset 8, and every `Identity` is 8-aligned within its
        // record or state.
        unsafe {
            words.write(self.0.load(at!(task_comm)));
            words.add(1).write(self.0.load(at!(task_comm) + 8));
        }
    }

    #[inline(always)]
    pub fn identify(self, to: &mut Identity) {
        to.pid = visible_id(self.leader());
        to.tid = visible_id(self.0);
        self.copy_comm(to);
    }

    /// The task's cgroup in the unified (v2) hierarchy, or null if the kernel has no cgroups.
    #[inline(always)]
    pub fn cgroup(self) -> Address {
        if at!(task_cgroups) == ABSENT {
            return Address(0);
        }
        self.0
            .follow(at!(task_cgroups))
            .follow(at!(cgroups_unified))
    }
}

/// How many pid namespaces deep a task is.
#[inline(always)]
pub fn level(task: Address) -> u32 {
    task.follow(at!(task_pid)).read(at!(pid_level))
}

/// The `struct upid` (number and namespace) of a `struct pid` at this namespace level.
#[inline(always)]
pub fn upid(pid: Address, level: u32) -> Address {
    pid.plus(at!(pid_numbers) + level * UPID_SIZE)
}

#[inline(always)]
fn innermost(task: Address) -> Address {
    let pid = task.follow(at!(task_pid));
    upid(pid, pid.read(at!(pid_level)))
}

/// A task's id in its own pid namespace.
#[inline(always)]
pub fn inner_id(task: Address) -> u32 {
    innermost(task).read(0)
}

#[inline(always)]
pub fn namespace(task: Address) -> Address {
    innermost(task).follow(UPID_NAMESPACE)
}

/// The number of a `struct pid` in the namespace at this depth, or 0 if it has none there.
#[inline(always)]
pub fn number_in(pid: Address, level: u32, namespace: Address) -> u32 {
    let upid = upid(pid, level);
    if pid.read::<u32>(at!(pid_level)) < level || upid.follow(UPID_NAMESPACE) != namespace {
        return 0;
    }
    upid.read(0)
}

/// A task's id in the pid namespace of `viewer`, or 0 if it has none there.
#[inline(always)]
pub fn id_as_seen_by(viewer: Address, task: Address) -> u32 {
    number_in(task.follow(at!(task_pid)), level(viewer), namespace(viewer))
}

/// A task's id in the loader's pid namespace, or 0 if it has none there.
/// `bpf_get_ns_current_pid_tgid` would work only for the current task, and only in its innermost
/// namespace.
#[inline(always)]
pub fn visible_id(task: Address) -> u32 {
    visible_number(task.follow(at!(task_pid)))
}

/// The number of a `struct pid` in the loader's pid namespace, or 0 if it has none there.
#[inline(never)]
pub fn visible_number(pid: Address) -> u32 {
    // Until the first scan has found the loader's namespace, no task has an id in it.
    counters().map_or(0, |loader| {
        number_in(
            pid,
            loader.namespace_level as u32,
            Address(loader.namespace),
        )
    })
}
