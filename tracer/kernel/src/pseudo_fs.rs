//! A read-only mount of one of the kernel's own file systems, which containers and small systems often
//! lack. It is attached nowhere, so nobody else sees it, and it goes away with its descriptor.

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
    pub fn mount(kind: &str) -> Option<Self> {
        // Without `CAP_SYS_ADMIN` a mount fails, and a service's seccomp filter may kill rtrace for trying.
        let held = capabilities(None).ok()?.effective;
        held.contains(CapabilitySet::SYS_ADMIN).then_some(())?;
        let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC).ok()?;
        fsconfig_create(&context).ok()?;
        let read_only = MountAttrFlags::MOUNT_ATTR_RDONLY;
        let mount = fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, read_only);
        mount.ok().map(Self)
    }

    pub fn root(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}
