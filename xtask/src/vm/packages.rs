//! A guest's kernel, user space and emulator, unpacked from Debian's packages into the cache.

use super::Kernel;
use crate::binaries::Arch;
use crate::install;
use crate::shell::{self, Run};
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

/// The packages that the tests need in a guest. Dependencies are not resolved, so list them too.
pub const FOR_TESTS: &[&str] = &[
    "busybox-static",
    "libc6",
    "libgcc-s1",
    "libseccomp2",
    "libssl3",
    "runc",
];

/// The kernel modules for KVM on QEMU's emulated CPU, in load order.
const KVM_MODULES: [&str; 3] = [
    "virt/lib/irqbypass.ko",
    "arch/x86/kvm/kvm.ko",
    "arch/x86/kvm/kvm-amd.ko",
];

/// A folder with the kernel's `image`. For the kernel that runs KVM, it also has [`KVM_MODULES`].
pub fn kernel(kernel: Kernel) -> Result<PathBuf> {
    shell::cached(&kernel.cache_name(), |folder| {
        let mut apt = Apt::new(kernel.arch())?;
        if let Some(suite) = kernel.suite() {
            apt.use_only_suite(suite)?;
        }
        let unpacked = apt.folder.path().join("unpacked");
        apt.unpack(&[&apt.newest_kernel(kernel)?], &unpacked)?;
        // The image is in /boot, or from Linux 7.3 beside the modules.
        let images = Command::new("find")
            .arg(&unpacked)
            .args(["-type", "f", "-name", "vmlinuz*"])
            .read()?;
        let found = images.lines().next();
        fs::create_dir_all(folder)?;
        fs::copy(
            found.context("the kernel's package has no vmlinuz")?,
            folder.join("image"),
        )?;
        if kernel.has_kvm() {
            let versions = shell::entries(&unpacked.join("lib/modules"))?;
            let modules = versions
                .first()
                .context("the kernel's package has no modules")?;
            for (index, module) in KVM_MODULES.iter().enumerate() {
                fs::copy(
                    modules.join("kernel").join(module),
                    folder.join(format!("{index}.ko")),
                )?;
            }
        }
        Ok(())
    })
}

/// A folder with the files of these packages.
pub fn user_space(arch: Arch, packages: &[&str]) -> Result<PathBuf> {
    let mut list = DefaultHasher::new();
    packages.hash(&mut list);
    shell::cached(
        &format!("root-{}-{:x}", arch.name(), list.finish()),
        |root| {
            Apt::new(arch)?.unpack(packages, root)?;
            // Remove what guests never use, since the initramfs is unpacked at each boot.
            for unused in [
                "usr/share".to_owned(),
                format!("usr/lib/{}-linux-gnu/gconv", arch.name()),
            ] {
                let _ = fs::remove_dir_all(root.join(unused));
            }
            Ok(())
        },
    )
}

/// The command line that starts QEMU for this architecture.
///
/// Debian 12's QEMU 7.2 corrupts the flags at `cmpxchg16b`, which now and then panics an x86-64
/// kernel. So QEMU for x86-64 comes from the backports. The package of 7.2 is still installed, for
/// its libraries and its BIOS.
pub fn qemu(arch: Arch) -> Result<Vec<OsString>> {
    if arch == Arch::Arm64 {
        install::debian(&["qemu-system-arm"])?;
        return Ok(vec!["qemu-system-aarch64".into()]);
    }
    install::debian(&["qemu-system-x86", "libaio1"])?;
    let folder = shell::cached("qemu-backport", |folder| {
        let mut apt = Apt::new(Arch::HOST)?;
        apt.use_only_suite("bookworm-backports")?;
        apt.unpack(&["qemu-system-x86", "qemu-system-data"], folder)
    })?;
    Ok(vec![
        folder.join("usr/bin/qemu-system-x86_64").into(),
        "-L".into(),
        folder.join("usr/share/qemu").into(),
        "-L".into(),
        "/usr/share/seabios".into(),
    ])
}

/// apt with the machine's sources but a state folder of its own, so it needs no root and works for
/// any architecture.
struct Apt {
    folder: TempDir,
    arch: &'static str,
    /// apt options that replace the machine's sources with others.
    sources: Vec<String>,
}

impl Apt {
    fn new(arch: Arch) -> Result<Self> {
        let arch = arch.debian();
        let apt = Self {
            folder: TempDir::new()?,
            arch,
            sources: Vec::new(),
        };
        fs::create_dir_all(apt.folder.path().join("lists/partial"))?;
        // One broken source fails the update, but the other sources may have all the packages
        // needed.
        if let Err(error) = apt.command("apt-get").args(["-qq", "update"]).run() {
            eprintln!("xtask: {error:#}");
        }
        Ok(apt)
    }

    /// Switches to another Debian release, on the mirror that the machine uses.
    fn use_only_suite(&mut self, suite: &str) -> Result<()> {
        const KEYS: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
        let mirrors = self
            .command("apt-get")
            .args(["indextargets", "--format", "$(REPO_URI)", "Label: Debian"])
            .read()?;
        let mirror = mirrors
            .lines()
            .next()
            .context("apt has no mirror of Debian")?;
        let list = self.folder.path().join("sources.list");
        fs::write(
            &list,
            format!("deb [signed-by={KEYS}] {mirror} {suite} main\n"),
        )?;
        self.sources = vec![
            format!("Dir::Etc::SourceList={}", list.display()),
            "Dir::Etc::SourceParts=-".to_owned(),
        ];
        self.command("apt-get").args(["-qq", "update"]).run()
    }

    fn command(&self, program: &str) -> Command {
        let (folder, arch) = (self.folder.path().display(), self.arch);
        let mut command = Command::new(program);
        command.current_dir(self.folder.path());
        for setting in [
            format!("Dir::State={folder}"),
            format!("Dir::Cache={folder}"),
            format!("APT::Architecture={arch}"),
            format!("APT::Architectures={arch}"),
            "Dir::State::status=/dev/null".to_owned(),
            "APT::Sandbox::User=root".to_owned(),
        ]
        .iter()
        .chain(&self.sources)
        {
            command.args(["-o", setting]);
        }
        command
    }

    /// The name of the latest package of this kernel. Debian renames the package with each update.
    fn newest_kernel(&self, kernel: Kernel) -> Result<String> {
        let version = kernel
            .version()
            .map_or("[0-9]+".into(), |it| it.replace('.', r"\."));
        let (flavour, arch) = (kernel.flavour(), self.arch);
        let pattern =
            format!(r"^linux-(image|binary)-{version}\.[0-9].*-{flavour}-{arch}(-unsigned)?$");
        let found = self
            .command("apt-cache")
            .args(["search", "--names-only", &pattern])
            .read()?;
        let numbers = |name: &&str| -> Vec<u32> {
            name.split(|c: char| !c.is_ascii_digit())
                .filter_map(|n| n.parse().ok())
                .collect()
        };
        let newest = found
            .lines()
            .filter_map(|line| line.split(' ').next())
            // From Linux 6.19 the kernel itself is in linux-binary, and linux-image is empty.
            .max_by_key(|name| {
                (
                    numbers(name),
                    name.contains("binary"),
                    name.ends_with("unsigned"),
                )
            });
        newest.map(str::to_owned).with_context(|| {
            format!("no package matches {pattern}: apt needs Debian 12's main and security sources")
        })
    }

    fn unpack(&self, packages: &[&str], into: &Path) -> Result<()> {
        self.command("apt-get")
            .args(["-qq", "download"])
            .args(packages)
            .run()?;
        for file in shell::entries(self.folder.path())? {
            if file.extension().is_some_and(|extension| extension == "deb") {
                Command::new("dpkg-deb")
                    .arg("--extract")
                    .arg(file)
                    .arg(into)
                    .run()?;
            }
        }
        Ok(())
    }
}
