//! Builds the release packages: a static binary in a tarball and in a Debian package, for each
//! architecture. Each binary is then tested in a guest that has nothing but busybox.

mod deb;
mod licences;

use crate::binaries::{self, Arch};
use crate::shell::{self, Run};
use crate::vm::{Guest, Kernel};
use anyhow::{Result, ensure};
use clap::ValueEnum;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const MAX_BINARY_BYTES: u64 = 15_000_000;
/// A smoke test for a guest that has no C library: the trace of `cat` must show it opening its
/// file.
const SMOKE_TEST: &str = r#"rtrace -o trace --sched --faults -- cat /etc/group &&
grep 'openat(AT_FDCWD, "/etc/group", O_RDONLY) = 3' trace"#;

#[derive(clap::Args)]
pub struct Options {
    /// The architectures to build for [default: all that this machine can build]
    #[arg(long, value_delimiter = ',')]
    arch: Vec<Arch>,
}

pub fn run(options: &Options) -> Result<()> {
    licences::check()?;
    let arches = match (options.arch.as_slice(), Arch::HOST) {
        ([], Arch::X86_64) => Arch::value_variants(),
        ([], Arch::Arm64) => &[Arch::Arm64],
        (chosen, _) => chosen,
    };
    let out = shell::target().join("packages");
    // The native binary generates the man pages and completions, which are the same for every
    // architecture.
    let native = build(Arch::HOST)?;
    for &arch in arches {
        let binary = build(arch)?;
        let name = format!("rtrace-{VERSION}-{}-linux", arch.name());
        let tree = out.join(&name);
        lay_out(&tree, &binary, &native)?;
        Command::new("tar")
            .args([
                "--owner=0",
                "--group=0",
                "--numeric-owner",
                "--sort=name",
                "-czf",
            ])
            .args([&format!("{name}.tar.gz"), &name])
            .current_dir(&out)
            .run()?;
        deb::pack(&tree, VERSION, arch, &out)?;
        fs::remove_dir_all(tree)?;
        let kernel = match arch {
            Arch::X86_64 => Kernel::Oldest,
            Arch::Arm64 => Kernel::Arm64,
        };
        let guest = Guest::bare(kernel)?;
        guest.add(&binary)?;
        guest.run(SMOKE_TEST)?;
    }
    for file in shell::entries(&out)? {
        println!(
            "{:5.1} MB  {}",
            file.metadata()?.len() as f64 / 1e6,
            file.display()
        );
    }
    Ok(())
}

fn build(arch: Arch) -> Result<PathBuf> {
    let mut cargo = shell::cargo();
    cargo.args([
        "rustc",
        "--locked",
        "--profile",
        "dist",
        "--package",
        "rtrace",
        "--bin",
        "rtrace",
    ]);
    binaries::for_target(&mut cargo, arch, "std,panic_abort")?;
    let mut flags = vec!["-Ctarget-feature=+crt-static".to_owned()];
    if matches!(arch, Arch::X86_64) {
        // The x86-64 binary is position-independent, unlike arm64's. Packing its relocations saves
        // 0.7 MB, and needs glibc 2.36 or later on the machine that builds it.
        flags.push("-Clink-arg=-Wl,-z,pack-relative-relocs".to_owned());
        // Its linker is LLD, which can also merge functions that have the same machine code.
        cargo.args(["--", "-Clink-arg=-Wl,--icf=all"]);
    }
    flags.extend(binaries::hiding_folders()?);
    cargo
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("CFLAGS", smaller_zstd())
        .run()?;
    let binary = shell::target().join(arch.target()).join("dist/rtrace");
    binaries::check_no_folders(&binary)?;
    let size = binary.metadata()?.len();
    println!("{:5.1} MB  {}", size as f64 / 1e6, binary.display());
    ensure!(
        size < MAX_BINARY_BYTES,
        "the binary has grown past {MAX_BINARY_BYTES} bytes"
    );
    Ok(binary)
}

/// C flags that leave out of zstd the compressors of levels above 1, and the decoders of formats
/// from before zstd 0.8. rtrace uses neither, and they take 0.5 MB.
fn smaller_zstd() -> String {
    let unused = [
        "DFAST", "GREEDY", "LAZY", "LAZY2", "BTLAZY2", "BTOPT", "BTULTRA",
    ];
    let excluded = unused.map(|it| format!("-DZSTD_EXCLUDE_{it}_BLOCK_COMPRESSOR"));
    format!("-UZSTD_LEGACY_SUPPORT {}", excluded.join(" "))
}

/// Fills `tree` with the files to install, laid out as under /usr or /usr/local.
fn lay_out(tree: &Path, binary: &Path, native: &Path) -> Result<()> {
    let _ = fs::remove_dir_all(tree);
    let place = |path: &str| -> Result<PathBuf> {
        let path = tree.join(path);
        path.parent().map(fs::create_dir_all).transpose()?;
        Ok(path)
    };
    fs::copy(binary, place("bin/rtrace")?)?;
    let root = shell::root();
    fs::copy(
        root.join("docs/examples/rtrace.service"),
        place("lib/systemd/system/rtrace.service")?,
    )?;
    for (shell, path) in [
        ("bash", "share/bash-completion/completions/rtrace"),
        ("zsh", "share/zsh/vendor-completions/_rtrace"),
        ("fish", "share/fish/vendor_completions.d/rtrace.fish"),
    ] {
        fs::write(
            place(path)?,
            Command::new(native).args(["completions", shell]).read()?,
        )?;
    }
    let pages = tree.join("share/man/man1");
    fs::create_dir_all(&pages)?;
    Command::new(native).arg("manpages").arg(&pages).run()?;
    Command::new("gzip").arg("-9nr").arg(&pages).run()?;
    fs::write(place("share/doc/rtrace/copyright")?, licences::notices()?)?;
    Command::new("cp")
        .args(["-r", "README.md", "docs"])
        .arg(tree.join("share/doc/rtrace"))
        .current_dir(root)
        .run()?;
    Command::new("chmod")
        .args(["-R", "u=rwX,go=rX"])
        .arg(tree)
        .run()
}
