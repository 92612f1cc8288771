//! A hash map with a value for each of some tasks, by the task's address.
//!
//! The kernel's own task storage is not safe to give to a stranger's task: docs/kernels.md lists its
//! bugs. A hash map puts nothing into the task.

use aya_ebpf::{
    bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST},
    maps::HashMap,
};

use super::{maps::entry, task::KernelTask};

/// With the kernel's own fields, an entry of this many words still takes only 8 KiB.
const MOST_WORDS: usize = 1012;

/// What a new value is copied from.
static ZEROS: [u64; MOST_WORDS] = [0; MOST_WORDS];

#[repr(transparent)]
pub struct TaskTable<T>(HashMap<u64, T>);

impl<T: 'static> TaskTable<T> {
    /// The loader sets its size.
    ///
    /// # Safety
    ///
    /// `T` must be plain integers.
    pub const unsafe fn new() -> Self {
        const { assert!(size_of::<T>() <= size_of_val(&ZEROS)) };
        Self(HashMap::with_max_entries(1, BPF_F_NO_PREALLOC))
    }

    #[inline(always)]
    pub fn get(&self, task: KernelTask) -> Option<&'static mut T> {
        entry(&self.0, &task.0.0)
    }

    /// Gives the task a value of zeros, unless it has one. `None` if the kernel has no memory at hand.
    #[inline(always)]
    pub fn get_or_add(&self, task: KernelTask) -> Option<&'static mut T> {
        self.get(task).or_else(|| {
            // SAFETY: there are enough zeros, and they are a value.
            let zeros = unsafe { &*ZEROS.as_ptr().cast::<T>() };
            // Whether this CPU or another inserted it, the look-up finds it.
            _ = self.0.insert(task.0.0, zeros, BPF_NOEXIST.into());
            self.get(task)
        })
    }

    /// The value's memory may serve another task at once, so no program may still be writing to it.
    #[inline(always)]
    pub fn remove(&self, task: KernelTask) {
        // Most tasks have no value, and a look-up takes no lock.
        if self.get(task).is_some() {
            _ = self.0.remove(task.0.0);
        }
    }
}
