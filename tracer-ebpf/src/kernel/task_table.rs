//! A hash map of per-task values, keyed by the address of the `task_struct`.
//!
//! The kernel's BPF task storage is not safe to use on other people's tasks: docs/kernels.md lists
//! its bugs. A hash map stores nothing in the task itself.

use aya_ebpf::{
    bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST},
    maps::HashMap,
};

use super::{maps::entry, task::KernelTask};

/// The largest value, in words, whose entry still fits in 8 KiB with the kernel's own fields.
const MOST_WORDS: usize = 1012;

/// The initial contents of a new value.
static ZEROS: [u64; MOST_WORDS] = [0; MOST_WORDS];

#[repr(transparent)]
pub struct TaskTable<T>(HashMap<u64, T>);

impl<T: 'static> TaskTable<T> {
    /// Declares a table. The loader sets its capacity.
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

    /// The task's value, which is added as zeros if it is missing. `None` if the kernel cannot
    /// allocate it.
    #[inline(always)]
    pub fn get_or_add(&self, task: KernelTask) -> Option<&'static mut T> {
        self.get(task).or_else(|| {
            // SAFETY: `new` asserts that `ZEROS` is large enough, and requires plain integers, for
            // which zeros are valid.
            let zeros = unsafe { &*ZEROS.as_ptr().cast::<T>() };
            // Whether this CPU or another inserted it, the look-up finds it.
            _ = self.0.insert(task.0.0, zeros, BPF_NOEXIST.into());
            self.get(task)
        })
    }

    /// Removes the task's value. Its memory may be reused for another task at once, so no program
    /// may still be writing to it.
    #[inline(always)]
    pub fn remove(&self, task: KernelTask) {
        // Most tasks have no value, and a look-up takes no lock.
        if self.get(task).is_some() {
            _ = self.0.remove(task.0.0);
        }
    }
}
