//! One boot of an emulated machine, with no disk and no network: all its files are in its initramfs.

use super::{Kernel, packages};
use crate::binaries::{Arch, Suite};
use crate::install;
use crate::shell::Run;
use anyhow::{Context, Result, bail};
use std::ffi::OsString;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use tempfile::TempDir;

/// The start of the last line that init.sh prints.
const STATUS_PREFIX: &str = "guest's exit status: ";

/// Boot options that make an oops, a warning or a stall end the guest at once, with the kernel's
/// report on the console. init.sh searches the log for problems that cause no panic.
const PANICS: &str = "panic=-1 oops=panic panic_on_warn=1 softlockup_panic=1 hung_task_panic=1 \
    sysctl.kernel.panic_on_rcu_stall=1";

pub struct Guest {
    pub kernel: Kernel,
    emulator: Vec<OsString>,
    folder: TempDir,
    pub cpus: u8,
    /// The time limit. A guest that runs for longer is considered hung.
    pub minutes: u32,
    /// Extra options for the kernel's command line.
    pub boot_options: &'static str,
}

impl Guest {
    /// A guest for the end-to-end tests.
    pub fn new(kernel: Kernel, suite: &Suite) -> Result<Self> {
        let guest = Self::with_c_library(kernel)?;
        let root = guest.root();
        copy_tree(&suite.programs, &root.join("programs"))?;
        fs::copy(&suite.rtrace, root.join("usr/local/bin/rtrace"))?;
        fs::copy(&suite.tests, root.join("usr/local/bin/e2e"))?;
        for file in crate::shell::entries(&packages::kernel(kernel)?)? {
            if file.extension().is_some_and(|extension| extension == "ko") {
                guest.add(&file)?;
            }
        }
        Ok(guest)
    }

    /// A guest that can run programs which were built on the host.
    pub fn with_c_library(kernel: Kernel) -> Result<Self> {
        Self::with(kernel, packages::FOR_TESTS)
    }

    /// A guest with only busybox: it has no C library.
    pub fn bare(kernel: Kernel) -> Result<Self> {
        Self::with(kernel, &["busybox-static"])
    }

    fn with(kernel: Kernel, user_space: &[&str]) -> Result<Self> {
        install::debian(&["cpio"])?;
        let guest = Self {
            kernel,
            emulator: packages::qemu(kernel.arch())?,
            cpus: 2,
            minutes: 40,
            boot_options: "",
            folder: TempDir::new()?,
        };
        let root = guest.root();
        copy_tree(&packages::user_space(kernel.arch(), user_space)?, &root)?;
        fs::create_dir_all(root.join("usr/local/bin"))?;
        fs::write(root.join("init"), include_str!("init.sh"))?;
        fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755))?;
        Ok(guest)
    }

    fn root(&self) -> PathBuf {
        self.folder.path().join("root")
    }

    /// Puts `file` on the guest's PATH.
    pub fn add(&self, file: &Path) -> Result<()> {
        let name = file
            .file_name()
            .with_context(|| format!("{file:?} is not a file"))?;
        let copy = self.root().join("usr/local/bin").join(name);
        fs::copy(file, copy).with_context(|| format!("cannot copy {file:?}"))?;
        Ok(())
    }

    /// Copies a file or a folder to the path `to`, which is relative to the guest's root.
    pub fn copy(&self, path: &Path, to: &str) -> Result<()> {
        let copy = self.root().join(to);
        fs::create_dir_all(copy.parent().context("the root cannot be copied")?)?;
        copy_tree(&path.canonicalize()?, &copy)
    }

    /// Boots the guest, and runs a shell script as root, which must succeed. Prints the guest's
    /// output, with the kernel's name before each line.
    pub fn run(self, script: &str) -> Result<()> {
        self.run_and_read(script).map(drop)
    }

    /// Like [`Self::run`], and returns the lines of the output too.
    pub fn run_and_read(self, script: &str) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        fs::write(self.root().join("script"), script)?;
        Command::new("sh")
            .args([
                "-c",
                "find . | cpio --quiet --create --format=newc --owner=0:0 >../initramfs",
            ])
            .current_dir(self.root())
            .run()?;
        let mut qemu = self.qemu()?.spawn().context("cannot start QEMU")?;
        let (label, mut exit_status) = (self.kernel.name(), None);
        for line in BufReader::new(qemu.stdout.take().context("no console")?).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).replace('\r', "");
            match line.split_once(STATUS_PREFIX) {
                Some((unfinished, status)) => {
                    if !unfinished.is_empty() {
                        println!("{label}: {unfinished}");
                    }
                    exit_status = Some(status.to_owned());
                }
                None if exit_status.is_none() => {
                    println!("{label}: {line}");
                    lines.push(line);
                }
                None => {}
            }
        }
        let ending = qemu.wait()?;
        match exit_status.as_deref() {
            Some("0") => Ok(lines),
            Some(status) => bail!("{STATUS_PREFIX}{status}"),
            None => bail!(
                "the guest's kernel panicked, or it hung for {} minutes ({ending})",
                self.minutes
            ),
        }
    }

    /// The QEMU command. It uses emulation, which behaves the same on every host and needs no
    /// /dev/kvm.
    fn qemu(&self) -> Result<Command> {
        let (machine, console) = match self.kernel.arch() {
            // An emulated TSC fails the kernel's checks, and every other clock is far slower.
            Arch::X86_64 => (["-M", "pc", "-cpu", "max"], "console=ttyS0 tsc=reliable"),
            // Page table isolation would empty the emulated TLB at every syscall.
            Arch::Arm64 => (
                ["-M", "virt", "-cpu", "cortex-a72"],
                "console=ttyAMA0 kpti=0",
            ),
        };
        let count = self.cpus.to_string();
        let cpus = match self.kernel {
            Kernel::Icount => ["-icount", "shift=0", "-smp", "1"],
            // With a thread for each CPU, QEMU 7.2 can keep a stale translation of code that the
            // kernel has patched, as it does to turn a tracepoint on. The guest then spins for ever.
            _ => ["-accel", "tcg,thread=single", "-smp", &count],
        };
        let mut qemu = Command::new("timeout");
        qemu.args(["--foreground", &format!("{}m", self.minutes)])
            .args(&self.emulator)
            .args(machine)
            .args(cpus)
            .args(["-m", "2G", "-no-reboot"])
            .args([
                "-nodefaults",
                "-nic",
                "none",
                "-display",
                "none",
                "-serial",
                "stdio",
            ])
            .arg("-kernel")
            .arg(packages::kernel(self.kernel)?.join("image"))
            .arg("-initrd")
            .arg(self.folder.path().join("initramfs"))
            .arg("-append")
            .arg(format!(
                "{console} loglevel=3 {PANICS} preempt=full mitigations=off cryptomgr.notests {}",
                self.boot_options
            ))
            .stdin(Stdio::null())
            .stdout(Stdio::piped());
        Ok(qemu)
    }
}

fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    Command::new("cp").arg("--archive").args([from, to]).run()
}
