//! The Debian package. It has no maintainer scripts, so the systemd unit is installed but never
//! enabled.

use crate::binaries::Arch;
use crate::shell::Run;
use anyhow::Result;
use std::fs;
use std::path::Path;
use std::process::Command;

const DESCRIPTION: &str = "\
syscall tracer and profiler on eBPF
 Shows a program's syscalls, signals, waits and page faults as a timeline or as
 JSON, at a fraction of the cost of strace. It also counts, records and reports
 as perf does. It needs Linux 6.1 or later.";

/// Builds a package that installs `tree` as /usr, and writes it to the folder `out`.
pub fn pack(tree: &Path, version: &str, arch: Arch, out: &Path) -> Result<()> {
    let root = tempfile::tempdir()?;
    Command::new("cp")
        .arg("-r")
        .arg(tree)
        .arg(root.path().join("usr"))
        .run()?;
    let usage = Command::new("du").arg("-sk").arg(tree).read()?;
    let size = usage.split('\t').next().unwrap_or_default();
    let control = format!(
        "Package: rtrace\nVersion: {version}\nArchitecture: {}\nMaintainer: rtrace maintainers\n\
         Installed-Size: {size}\nSection: devel\nPriority: optional\nDescription: {DESCRIPTION}\n",
        arch.debian()
    );
    fs::create_dir(root.path().join("DEBIAN"))?;
    fs::write(root.path().join("DEBIAN/control"), control)?;
    Command::new("chmod")
        .args(["-R", "u=rwX,go=rX"])
        .arg(root.path())
        .run()?;
    Command::new("dpkg-deb")
        .args(["--root-owner-group", "--build"])
        .args([root.path(), out])
        .read()?;
    Ok(())
}
