//! What tracing needs of the machine. Each check's failure names the cause and the remedy.

use std::{fs, ops::Deref, os::unix::fs::MetadataExt};

use memmap2::MmapOptions;
use rustix::thread::{CapabilitySet, capabilities};

use crate::failure::Failure;

pub const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";
const OLDEST_KERNEL: (u32, u32) = (6, 1);
/// The inode of the first user namespace, which is the same on every kernel.
const FIRST_USER_NAMESPACE: u64 = 0xefff_fffd;

/// The running kernel's release, as `uname -r` gives it.
pub fn release() -> String {
    let name = rustix::system::uname();
    name.release().to_string_lossy().into_owned()
}

pub fn kernel_version(release: &str) -> Result<(), Failure> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) if (major, minor) < OLDEST_KERNEL => {
            let (major, minor) = OLDEST_KERNEL;
            Err(
                Failure::new(format!("cannot trace: Linux {release} is too old"))
                    .remedy(format!("Linux {major}.{minor} or later")),
            )
        }
        _ => Ok(()),
    }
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
        [] => return first_user_namespace(),
        [one] => format!("{one} is missing"),
        _ => format!("{} are missing", missing.join(" and ")),
    };
    Err(Failure::new(format!("cannot load eBPF programs: {cause}"))
        .remedy("sudo rtrace -p PID, or sudo -E rtrace -u \"$USER\" -- CMD"))
}

fn first_user_namespace() -> Result<(), Failure> {
    match fs::metadata("/proc/self/ns/user") {
        Ok(namespace) if namespace.ino() != FIRST_USER_NAMESPACE => Err(Failure::new(
            "cannot load eBPF programs: capabilities inside a user namespace do not count",
        )
        .remedy("sudo rtrace, outside the rootless container")),
        _ => Ok(()),
    }
}

/// The kernel's description of its own types.
pub fn btf() -> Result<Box<dyn Deref<Target = [u8]>>, Failure> {
    // Newer kernels let it be mapped, which saves reading megabytes a page at a time.
    let mapped = fs::File::open(BTF_PATH).and_then(|file| {
        // SAFETY: the kernel never changes it.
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

/// For a refusal that the checks above do not explain.
pub fn refused() -> Failure {
    Failure::new("the kernel refuses eBPF")
        .remedy("look for a seccomp filter, a security module or /sys/kernel/security/lockdown")
}

#[cfg(test)]
mod tests {
    use super::kernel_version;

    #[test]
    fn releases_compare_by_number() {
        for old in ["5.15.0-91-generic", "6.0.19", "2.6.61"] {
            assert!(kernel_version(old).is_err(), "{old}");
        }
        for new in ["6.1.0-9-amd64", "6.12", "7.0-rc1", "10.0.0"] {
            assert!(kernel_version(new).is_ok(), "{new}");
        }
    }
}
