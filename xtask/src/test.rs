//! `cargo xtask test`: everything that CI checks, cheapest first. On a system other than Debian, it
//! runs as much as the machine allows.

mod runtimes;

use crate::binaries::{self, Arch, IdleBuild};
use crate::shell::{self, Run};
use crate::{browser, ebpf, incidents, install, lint, ptrace_tests, soak, test_tools, vm};
use anyhow::Result;
use std::process::Command;
use std::time::Instant;

/// After loading a seccomp filter, this runc makes more syscalls than Debian's does.
const NEW_RUNC: &str = "runc=1.4";
const NEW_RUNC_TEST: &str = "seccomp::host::runtimes::a_learnt_profile_works_under_a_new_runc";

#[derive(clap::Args)]
pub struct Options {
    /// Leave out the QEMU guests
    #[arg(long)]
    no_guests: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let mut steps = Steps::default();
    let is_debian = install::is_debian();
    let mut skipped_tests = Vec::new();
    if is_debian {
        steps.run("packages", || install::debian(&test_tools::packages()))?;
    } else {
        for tool in test_tools::missing() {
            let tests = tool.tests(&shell::root().join("tests/e2e"))?;
            let name = format!("the tests in {}", tests.join(" "));
            steps.skip(
                &name,
                &format!("install what Debian calls {}", tool.packages),
            );
            skipped_tests.extend(tests);
        }
    }
    let builds_ebpf = is_debian || install::has_ebpf_toolchain();
    if builds_ebpf {
        steps.run("eBPF object", ebpf::build)?;
    } else {
        steps.skip(
            "eBPF object and its lint",
            &install::ebpf_toolchain_advice(),
        );
    }
    let has_guests = is_debian && !options.no_guests;
    let head_start = has_guests.then(|| IdleBuild::of_suite(Arch::Arm64));
    let head_start = head_start.transpose()?;
    steps.run("lint", || match builds_ebpf {
        true => lint::check(),
        false => lint::check_user_space(),
    })?;
    steps.run("tests on this kernel", || {
        on_this_kernel(is_debian, &skipped_tests)
    })?;
    let rtrace = shell::target().join(binaries::PROFILE).join("rtrace");
    match is_debian {
        true => steps.run("incidents", || incidents::run_brief(rtrace))?,
        false => steps.skip("incidents", "their servers are Debian 12's"),
    }
    match install::conda_client() {
        Some(_) => steps.run("test with runc 1.4", with_new_runc)?,
        None => steps.skip("test with runc 1.4", "install micromamba, mamba or conda"),
    }
    match install::conda_client() {
        Some(_) => steps.run("tests with newer runtimes", || runtimes::test(cargo_test()))?,
        None => steps.skip(
            "tests with newer runtimes",
            "install micromamba, mamba or conda",
        ),
    }
    match install::conda_client().is_some() && (is_debian || shell::which("chromium").is_some()) {
        true => steps.run("tests in Chromium", || browser::run(&Default::default()))?,
        false => steps.skip(
            "tests in Chromium",
            "install chromium, and micromamba or conda",
        ),
    }
    match (options.no_guests, is_debian) {
        (true, _) => {}
        (false, true) => steps.run("tests and a short soak in guests", || {
            head_start.map(IdleBuild::wait).transpose()?;
            let mut guests = vm::guests(&vm::Options::brief())?;
            guests.extend(soak::guests(&soak::Options::brief())?);
            vm::run_all(guests, None)
        })?,
        (false, false) => steps.skip("tests in guests", "they are made with Debian 12's apt"),
    }
    if !steps.skipped.is_empty() {
        eprintln!("xtask: nothing failed, but not everything was run:");
        steps.skipped.iter().for_each(|line| eprintln!("  {line}"));
    }
    Ok(())
}

#[derive(Default)]
struct Steps {
    skipped: Vec<String>,
}

impl Steps {
    fn run(&self, name: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
        eprintln!("xtask: {name}");
        let start = Instant::now();
        work()?;
        eprintln!("xtask: {name}: passed in {} s", start.elapsed().as_secs());
        Ok(())
    }

    fn skip(&mut self, name: &str, why: &str) {
        let line = format!("{name}: skipped; {why}");
        eprintln!("xtask: {line}");
        self.skipped.push(line);
    }
}

fn on_this_kernel(is_debian: bool, skipped: &[String]) -> Result<()> {
    shell::cargo().args(["test", "--package", "xtask"]).run()?;
    let test = || {
        let mut cargo = cargo_test();
        // On other systems some programs may not compile, so each test compiles the ones that it
        // needs.
        if is_debian {
            cargo.env("RTRACE_TEST_PROGRAMS", binaries::programs(Arch::HOST)?);
        }
        anyhow::Ok(cargo)
    };
    let skips = Vec::from_iter(skipped.iter().flat_map(|tests| ["--skip", tests]));
    test()?.arg("--").args(&skips).run()?;
    test()?
        .env(ptrace_tests::VARIABLE, "1")
        .args(["--test", "e2e", "--"])
        .args(ptrace_tests::filters(false))
        .args(skips)
        .run()
}

fn with_new_runc() -> Result<()> {
    cargo_test()
        .env(
            "RTRACE_TEST_NEW_RUNC",
            install::conda(NEW_RUNC)?.join("runc"),
        )
        .args(["--test", "e2e", "--", "--ignored", NEW_RUNC_TEST])
        .run()
}

fn cargo_test() -> Command {
    let mut cargo = shell::cargo();
    cargo.args(["test", "--no-fail-fast", "--profile", binaries::PROFILE]);
    if !shell::is_root() {
        // Only the tests get root, not the compiler.
        let sudo = shell::as_root("env");
        let words = [sudo.get_program()].into_iter().chain(sudo.get_args());
        let runner = serde_json::Value::from_iter(words.map(|word| word.to_string_lossy()));
        cargo
            .arg("--config")
            .arg(format!("target.'cfg(unix)'.runner={runner}"));
    }
    cargo
}

#[cfg(test)]
mod tests {
    use super::*;

    /// cargo succeeds even if a filter matches no test, so a renamed test would go unnoticed.
    #[test]
    fn the_test_for_the_new_runc_exists() {
        let (module, name) = NEW_RUNC_TEST.rsplit_once("::").unwrap();
        let file = format!("tests/e2e/{}.rs", module.replace("::", "/"));
        let source = std::fs::read_to_string(shell::root().join(file)).unwrap();
        assert!(source.contains(&format!("fn {name}()")));
    }
}
