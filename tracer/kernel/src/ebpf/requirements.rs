//! Checks that this machine can run the eBPF programs. Each failure names its cause and a remedy.

use std::{fmt, fs, ops::Deref, os::unix::fs::MetadataExt};

use memmap2::MmapOptions;
use rustix::thread::{CapabilitySet, capabilities};

use rtrace_model::failure::Failure;

pub(crate) const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";
pub const SUDO_LINE: &str = "sudo rtrace -p PID, or sudo -E rtrace -u \"$USER\" -- CMD";
/// The most recently added eBPF helpers that the programs call, oldest first. Each has a
/// description for the error message.
const HELPERS: [(&str, &str); 5] = [
    ("ringbuf_output", "ring buffers"),
    ("task_pt_regs", "reading tasks' registers"),
    ("find_vma", "looking up memory mappings"),
    ("loop", "loops"),
    ("copy_from_user_task", "reading other tasks' memory"),
];
/// The inode number of the initial user namespace, which is the same on every kernel.
const INITIAL_USER_NAMESPACE: u64 = 0xefff_fffd;

/// The running kernel's release, as `uname -r` gives it.
pub fn release() -> String {
    let name = rustix::system::uname();
    name.release().to_string_lossy().into_owned()
}

/// Marks an error that means that eBPF cannot be used here. It adds nothing to the message.
#[derive(Debug)]
pub struct Unavailable;

impl fmt::Display for Unavailable {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ok(())
    }
}

/// Checks that the kernel has the eBPF helpers that rtrace needs. This looks in BTF and not at the
/// version, because distributions backport features.
pub fn features() -> Result<(), Failure> {
    btf().map_or(Ok(()), |bytes| features_in(&bytes))
}

fn features_in(btf: &[u8]) -> Result<(), Failure> {
    let lacks = |helper: &str| {
        memchr::memmem::find(btf, format!("\0BPF_FUNC_{helper}\0").as_bytes()).is_none()
    };
    match HELPERS.into_iter().find(|(helper, _)| lacks(helper)) {
        Some((helper, what)) => Err(Failure::new(format!(
            "this kernel's eBPF has no support for {what} (bpf_{helper})"
        ))
        .remedy("Linux 6.1 or later")),
        None => Ok(()),
    }
}

/// Marks a failure to load as [`Unavailable`]. If the kernel lacks a helper, that error is reported
/// in its place, as the real cause.
pub(super) fn unavailable(error: anyhow::Error) -> anyhow::Error {
    features()
        .map_or_else(Into::into, |()| error)
        .context(Unavailable)
}

pub fn privilege() -> Result<(), Failure> {
    let held = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    let missing: Vec<&str> = [
        (CapabilitySet::BPF, "CAP_BPF"),
        (CapabilitySet::PERFMON, "CAP_PERFMON"),
    ]
    .into_iter()
    .filter(|(needed, _)| !held.intersects(*needed | CapabilitySet::SYS_ADMIN))
    .map(|(_, name)| name)
    .collect();
    let cause = match missing[..] {
        [] => return check_user_namespace(),
        [one] => format!("{one} is missing"),
        _ => format!("{} are missing", missing.join(" and ")),
    };
    Err(Failure::new(format!("cannot load eBPF programs: {cause}")).remedy(SUDO_LINE))
}

fn check_user_namespace() -> Result<(), Failure> {
    match fs::metadata("/proc/self/ns/user") {
        Ok(namespace) if namespace.ino() != INITIAL_USER_NAMESPACE => Err(Failure::new(
            "cannot load eBPF programs: capabilities inside a user namespace are not enough",
        )
        .remedy("sudo rtrace, outside the rootless container")),
        _ => Ok(()),
    }
}

/// Reads the kernel's BTF, the description of its own types.
pub fn btf() -> Result<Box<dyn Deref<Target = [u8]>>, Failure> {
    // Newer kernels allow mapping the file, which avoids reading megabytes a page at a time.
    let mapped = fs::File::open(BTF_PATH).and_then(|file| {
        // SAFETY: the kernel never changes this file, so the mapped bytes stay constant.
        unsafe { MmapOptions::new().map_copy_read_only(&file) }
    });
    if let Some(bytes) = mapped.ok().filter(|bytes| !bytes.is_empty()) {
        return Ok(Box::new(bytes));
    }
    let cause = match fs::read(BTF_PATH) {
        Ok(bytes) if !bytes.is_empty() => return Ok(Box::new(bytes)),
        Ok(_) => "it is empty".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(Failure::new(format!(
        "cannot read the kernel's BTF at {BTF_PATH}: {cause}"
    ))
    .remedy("mount sysfs, or use a kernel built with CONFIG_DEBUG_INFO_BTF=y"))
}

/// The error for when the kernel denies eBPF although [`privilege`] found nothing missing.
pub fn refused() -> Failure {
    Failure::new("the kernel does not permit rtrace to use eBPF")
        .remedy("look for a seccomp filter, a security module or /sys/kernel/security/lockdown")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_missing_helper_is_named() {
        let mut bytes = btf().unwrap().to_vec();
        assert!(features_in(&bytes).is_ok());
        for helper in ["loop", "find_vma"] {
            let at =
                memchr::memmem::find(&bytes, format!("BPF_FUNC_{helper}\0").as_bytes()).unwrap();
            bytes[at] = b'_';
            assert!(
                features_in(&bytes)
                    .unwrap_err()
                    .to_string()
                    .contains(helper)
            );
        }
    }
}
