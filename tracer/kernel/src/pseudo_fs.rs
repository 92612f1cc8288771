//! A private mount of a kernel file system such as tracefs, which containers and small
//! systems often leave unmounted. The mount is not attached to any path, so no other process sees
//! it, and it disappears when its descriptor is closed.

use std::{
    os::fd::{AsRawFd, OwnedFd},
    path::PathBuf,
};

use rustix::{
    mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen},
    thread::{CapabilitySet, capabilities},
};

pub struct PseudoFs(OwnedFd);

impl PseudoFs {
    /// Mounts the file system read-only.
    pub fn mount(kind: &str) -> Option<Self> {
        Self::mount_with(kind, MountAttrFlags::MOUNT_ATTR_RDONLY)
    }

    pub fn mount_writable(kind: &str) -> Option<Self> {
        Self::mount_with(kind, MountAttrFlags::empty())
    }

    fn mount_with(kind: &str, flags: MountAttrFlags) -> Option<Self> {
        // Without `CAP_SYS_ADMIN` a mount fails, and a service's seccomp filter may kill rtrace for trying.
        let held = capabilities(None).ok()?.effective;
        held.contains(CapabilitySet::SYS_ADMIN).then_some(())?;
        let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC).ok()?;
        fsconfig_create(&context).ok()?;
        let mount = fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags);
        mount.ok().map(Self)
    }

    pub fn root(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}
