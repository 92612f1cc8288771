//! The state that `files` keeps while it builds a file's path. It lives in the task's `Capture`.

use super::memory::Address;

/// A walk up the directory tree, from a file towards the root.
#[repr(C)]
pub struct PathWalk {
    pub mount: Address,
    pub dentry: Address,
    /// The dentry at which the walk leaves `mount`.
    pub mount_root: Address,
    /// The task's root, as a mount and a dentry.
    pub root: [Address; 2],
    /// A task root that an earlier walk found to have no path above it, so that later walks can
    /// stop there.
    pub top: [Address; 2],
    /// Bytes gathered after the `File`, and how many of them are names below the task's root.
    pub len: u32,
    pub len_below_root: u32,
    pub flags: u16,
}
