//! The thread that an event is about.

use std::sync::Arc;

use super::{Pid, Tid};

/// A thread's name. It may contain any bytes, and may be truncated inside a UTF-8 character.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub struct Comm(pub [u8; 16]);

#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct Task {
    pub pid: Pid,
    pub tid: Tid,
    pub comm: Comm,
    /// The task's ids in its own pid namespace, if they differ from `pid` and `tid`.
    pub inner: Option<(Pid, Tid)>,
    /// The id of the task's container, in hex.
    pub container: Option<Arc<str>>,
}

impl Task {
    /// Whether this is the first thread of its process.
    pub fn is_main(&self) -> bool {
        self.pid.0 == self.tid.0
    }
}

impl Comm {
    pub fn bytes(&self) -> &[u8] {
        &self.0[..memchr::memchr(0, &self.0).unwrap_or(self.0.len())]
    }
}

impl From<&rtrace_ebpf::record::Identity> for Task {
    fn from(identity: &rtrace_ebpf::record::Identity) -> Self {
        Self {
            pid: Pid(identity.pid),
            tid: Tid(identity.tid),
            comm: Comm(identity.comm),
            ..Self::default()
        }
    }
}

/// Extracts the container id from a cgroup's name. Container runtimes use names such as `ID`,
/// `docker-ID.scope`, `cri-containerd-ID.scope`, `libpod-ID.scope` and `SLICE:cri-containerd:ID`.
pub fn container_id(cgroup: &[u8]) -> Option<&str> {
    const DIGITS: usize = 64;
    let name = str::from_utf8(cgroup).ok()?;
    let name = name.strip_suffix(".scope").unwrap_or(name);
    let (runtime, id) = name.split_at_checked(name.len().checked_sub(DIGITS)?)?;
    // Podman and CRI-O run conmon outside the container, in a cgroup with the same id.
    let is_container =
        (runtime.is_empty() || runtime.ends_with(['-', ':'])) && !runtime.ends_with("conmon-");
    (is_container && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(id)
}
