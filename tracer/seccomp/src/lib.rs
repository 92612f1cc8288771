//! `rtrace seccomp`: finds the syscalls that a program needs, and writes profiles that allow them.
//!
//! [`SandboxNeeds`] collects syscalls from events. A [`SeccompProfile`] is read from an OCI profile or a
//! systemd unit, and says whether it allows a syscall. An [`AllowList`] combines needs and
//! profiles, and can be written in either format.

#![forbid(unsafe_code)]

mod allow_list;
mod file;
mod needs;
mod oci;
mod profile;
mod runtime;
mod systemd;

pub use self::{
    allow_list::{AllowList, MergeChanges},
    needs::{RefusedCall, SandboxNeeds},
    oci::write as to_oci,
    profile::SeccompProfile,
    runtime::RuntimeCalls,
    systemd::write as to_systemd,
};
