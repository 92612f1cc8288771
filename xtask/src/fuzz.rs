//! Runs the targets in tests/fuzz under cargo-fuzz, with seed inputs freshly made by real tools.

use crate::binaries;
use crate::install;
use crate::shell::{self, Run};
use anyhow::Result;
use std::fs;
use std::path::Path;
use std::process::Command;

const TARGETS: [&str; 5] = ["btf", "records", "files", "requests", "runtimes"];
/// A request and its reply in each protocol, in the input format of tests/fuzz/requests.rs.
const EXCHANGES: [&[u8]; 10] = [
    b"\0POST /a?b HTTP/1.1\r\nContent-Length: 1\r\n\r\nx\xf7\x03HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n",
    b"\0*2\r\n$3\r\nGET\r\n$1\r\nk\r\n\xf7\x03*2\r\n$1\r\nv\r\n:1\r\n",
    b"\0P\0\0\0\x12\0select 'a'\0\0\0E\0\0\0\x09\0\0\0\0\0S\0\0\0\x04\xf7\x03C\0\0\0\x05\0Z\0\0\0\x05I",
    b"\0\x0d\0\0\0\x03\0\x01select 'a'\xf7\x03\x01\0\0\x01\x01\x04\0\0\x02\x03def\x05\0\0\x03\xfe\0\0\x02\0\x02\0\0\x04\x01a\x09\0\0\x05\xff\x28\x04#42000",
    b"\0\x05\0\0\0\x16do ?\xf7\x03\x0c\0\0\x01\0\x01\0\0\0\0\0\x01\0\0\0\0\x04\0\0\x02\x03def\xf7\0\x0a\0\0\0\x17\x01\0\0\0\0\x01\0\0\0\xf7\x03\x07\0\0\x01\0\0\0\x02\0\0\0",
    b"\0\x22\0\0\x01\0\xa2\0\0\0\0\0\x01\x2d\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0a\0\xf7\x03\x07\0\0\x02\0\0\0\x02\0\0\0\xf7\0\x05\0\0\0\x03load\xf7\x03\x01\0\0\x01\xfb\xf7\0\0\0\0\x02",
    b"\0\0\x19\0\x07\x01\0\0\x01\0\0\0\0\0\0\x03www\x03org\0\0\x01\0\x01\xf7\x03\0\x0c\0\x07\x81\x85\0\0\0\0\0\0\0\0",
    b"\0PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0\0\0\x17\x01\x04\0\0\0\x01\x83\x86D\x06/a.B/C_\x8b\x1du\xd0b\r&=LMed\0\0\x05\0\x01\0\0\0\x01\0\0\0\0\0\0\0\x04\x01\x05\0\0\0\x03\x83\x86\xbf\xbe\xf7\x03\0\0\0\x04\0\0\0\0\0\0\0\x01\x01\x04\0\0\0\x01\x88\0\0\x0f\x01\x05\0\0\0\x01@\x0bgrpc-status\x015\0\0\x04\x03\0\0\0\0\x03\0\0\0\x08",
    b"\xf7\0\0\0\x09\x01)\0\0\0\x09\x01\0\0\0\0\x0f\x82\x86\0\0\0\x01\x09\x04\0\0\0\x09\x84\xf7\x1b\0\0\x05\x05\x04\0\0\0\x09\0\0\0\x02\x82\xf7\x03\0\0\x01\x01\x04\0\0\0\x09\x88\0\0\x08\x07\0\0\0\0\0\0\0\0\0\0\0\0\0",
    b"\0GET / HTTP/1.1\r\n\r\n\xf7\x03HTTP/1.1 101 \r\nUpgrade: h2c\r\n\r\n\0\0\0\x04\0\0\0\0\0\0\0\x01\x01\x05\0\0\0\x01\x88",
];
const RECORDING: &str = "tests/recordings/version-1.data";

#[derive(clap::Args)]
pub struct Options {
    /// How long to run each target for
    #[arg(long, default_value_t = 60)]
    seconds: u32,
    /// Run only these targets [default: all]
    #[arg(value_parser = TARGETS)]
    targets: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    install::debian(&["g++", "linux-perf", "llvm-22"])?;
    if shell::which("cargo-fuzz").is_none() {
        shell::cargo()
            .args(["install", "cargo-fuzz", "--locked"])
            .run()?;
    }
    let folder = shell::target().join("fuzz");
    write_seeds(&folder)?;
    for target in TARGETS {
        if options.targets.is_empty() || options.targets.iter().any(|name| name == target) {
            fuzz(target, &folder, options.seconds)?;
        }
    }
    Ok(())
}

fn write_seeds(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder.join("requests"))?;
    for (index, exchange) in EXCHANGES.iter().enumerate() {
        fs::write(folder.join(format!("requests/seed{index}")), exchange)?;
    }
    fs::create_dir_all(folder.join("btf"))?;
    Command::new(Path::new(install::LLVM).join("llvm-objcopy"))
        .arg(format!(
            "--dump-section=.BTF={}",
            folder.join("btf/seed").display()
        ))
        .arg(shell::root().join("tracer-ebpf/object/rtrace.o"))
        .arg("/dev/null")
        .run()?;
    let perf_data = folder.join("perf.data");
    shell::as_root("perf")
        .args("record -q -g -e cpu-clock:u -F 4000 --no-buildid -o".split(' '))
        .arg(&perf_data)
        .args(["sh", "-c", "ls -lR /etc >/dev/null"])
        .run()?;
    shell::as_root("chmod").arg("a+r").arg(&perf_data).run()?;
    shell::cargo()
        .args(["run", "--quiet", "--profile", binaries::PROFILE])
        .args(["--package", "rtrace-fuzz", "--example", "seeds"])
        .args([folder, Path::new(RECORDING), &perf_data])
        .run()
}

/// Builds the programs whose memory the target `runtimes` reads, and returns their command lines.
fn runtime_programs(folder: &Path) -> Result<Vec<String>> {
    install::debian(&["golang-go", "nodejs", "openjdk-17-jdk-headless"])?;
    fs::create_dir_all(folder.join("runtimes"))?;
    let (sources, mut lines) = (shell::root().join("tests/programs"), Vec::new());
    for minor in 9..=14 {
        let python = install::conda(&format!("python=3.{minor}"))?.join("python3");
        lines.push(format!("{python:?} {:?}", sources.join("waiting.py")));
    }
    let script = shell::root().join("tests/fuzz/runtimes/threads.js");
    lines.push(format!("node {script:?}"));
    for major in [22, 24] {
        let node = install::conda(&format!("nodejs={major}"))?.join("node");
        lines.push(format!("{node:?} {script:?}"));
    }
    let java = sources.join("java/Monitors.java");
    Command::new("javac")
        .arg("-d")
        .arg(folder)
        .arg(java)
        .run()?;
    let jdk = |version| anyhow::Ok(install::conda_alone(version)?.join("java"));
    for java in ["java".into(), jdk("openjdk=21")?, jdk("openjdk=25")?] {
        // Some frames are compiled, and the others are interpreted.
        let flags = "-Xcomp '-XX:CompileCommand=compileonly,Monitors::*'";
        lines.push(format!("{java:?} {flags} -cp {folder:?} Monitors deadlock"));
    }
    let later = install::conda_alone("go=1.26")?.join("go");
    for (index, go) in ["go".into(), later].iter().enumerate() {
        let app = folder.join(format!("waiting{index}"));
        let mut build = Command::new(go);
        build.env_remove("GOROOT").env("CGO_ENABLED", "0");
        build
            .args(["build", "-ldflags=-s -w", "-o"])
            .arg(&app)
            .arg(sources.join("waiting.go"))
            .run()?;
        lines.push(format!("{app:?}"));
    }
    Ok(lines)
}

/// Fuzzes one target. No sanitizer is used: the code is safe Rust, so overflow checks find more
/// bugs.
fn fuzz(target: &str, folder: &Path, seconds: u32) -> Result<()> {
    let programs = match target {
        "runtimes" => runtime_programs(folder)?,
        _ => Vec::new(),
    };
    shell::cargo()
        .env("RTRACE_FUZZ_PROGRAMS", programs.join("\n"))
        .env("CARGO_PROFILE_RELEASE_LTO", "off")
        .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "1")
        .args([
            "fuzz",
            "run",
            "--fuzz-dir",
            "tests/fuzz",
            "--features",
            "engine",
        ])
        .args([
            "--sanitizer",
            "none",
            "--codegen-units",
            "16",
            "--target-dir",
        ])
        .arg(folder.join("build"))
        .arg(target)
        .arg(folder.join(target))
        .args([
            "--",
            "-timeout=10",
            "-rss_limit_mb=2048",
            "-close_fd_mask=2",
            "-verbosity=0",
        ])
        .arg("-print_final_stats=1")
        .arg(format!("-max_total_time={seconds}"))
        .arg(format!("-artifact_prefix={}/", folder.display()))
        .run()
}
