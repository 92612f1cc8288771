//! A map with a value for each task, which goes when the task does.

use core::ptr::{null, null_mut};

use aya_ebpf::{
    bindings::{BPF_F_NO_PREALLOC, bpf_map_type},
    helpers::generated::bpf_task_storage_get,
};

use super::{maps::handle, task::KernelTask};

/// aya has no type for task storage; this is the definition that it would make.
#[repr(C)]
pub struct TaskStorageMap<const WORDS: usize> {
    r#type: *const [i32; bpf_map_type::BPF_MAP_TYPE_TASK_STORAGE as usize],
    key: *const i32,
    value: *const [u64; WORDS],
    max_entries: *const [i32; 0],
    map_flags: *const [i32; BPF_F_NO_PREALLOC as usize],
}

// SAFETY: the pointers only carry types into the BTF, and are never followed.
unsafe impl<const WORDS: usize> Sync for TaskStorageMap<WORDS> {}

impl<const WORDS: usize> TaskStorageMap<WORDS> {
    pub const fn new() -> Self {
        Self {
            r#type: null(),
            key: null(),
            value: null(),
            max_entries: null(),
            map_flags: null(),
        }
    }

    /// # Safety
    ///
    /// `T` must be plain integers, and `WORDS` long.
    #[inline(always)]
    pub unsafe fn get<T>(&self, task: KernelTask, flags: u64) -> Option<&'static mut T> {
        // SAFETY: the caller's promise; and the value stays until the program ends.
        unsafe {
            bpf_task_storage_get(handle(self), task.0.0 as *mut _, null_mut(), flags)
                .cast::<T>()
                .as_mut()
        }
    }
}
