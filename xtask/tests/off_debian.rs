//! `cargo xtask test` on a machine that has no apt, with a cargo that only notes what it is asked.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

/// Returns whether it succeeded, what it said, and cargo's command lines.
fn test_with(programs: &[&str], cargo_status: u8) -> (bool, String, String) {
    let folder = tempfile::tempdir().unwrap();
    let (top, bin) = (folder.path().display(), folder.path().join("bin"));
    fs::create_dir(&bin).unwrap();
    let install = |name: &str, script: &str| {
        fs::write(bin.join(name), format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(bin.join(name), fs::Permissions::from_mode(0o755)).unwrap();
    };
    let fails = format!("[ \"$1\" != test ] || exit {cargo_status}");
    install("cargo", &format!("echo \"$*\" >>{top}/asked; {fails}"));
    install("rustc", &format!("echo {top}"));
    for name in ["rustfmt", "cargo-clippy"].iter().chain(programs) {
        install(name, "");
    }
    let mut xtask = Command::new(env!("CARGO_BIN_EXE_xtask"));
    xtask
        .arg("test")
        .env("PATH", &bin)
        .env("CARGO", bin.join("cargo"));
    let ended = xtask.output().unwrap();
    (
        ended.status.success(),
        String::from_utf8(ended.stderr).unwrap(),
        fs::read_to_string(folder.path().join("asked")).unwrap(),
    )
}

/// One test, since a script cannot be executed while another thread's child has it open to write.
#[test]
fn what_cannot_run_is_skipped_with_advice_and_the_rest_runs() {
    let (succeeded, said, asked) = test_with(&["perf"], 0);
    assert!(succeeded, "{said}");
    let (_, summary) = said.split_once("not everything was run").unwrap();
    for step in ["eBPF object", "test with runc 1.4", "tests in guests"] {
        let mut lines = said.lines().filter(|line| line.contains(step));
        assert!(
            summary.contains(step) && lines.all(|line| line.contains("skipped")),
            "{said}"
        );
    }
    let tmux = summary
        .lines()
        .find(|line| line.ends_with(" tmux"))
        .unwrap();
    assert!(
        tmux.contains(" top::host::") && tmux.contains("install"),
        "{said}"
    );
    assert!(!said.contains("linux-perf") && said.contains("tests on this kernel: passed"));
    assert!(
        asked.contains("clippy --workspace") && asked.contains("--skip top::host:: "),
        "{asked}"
    );
    assert!(!asked.contains("--skip attach::"), "{asked}");
    // These tests need g++, and are in a submodule's own `host` module.
    assert!(asked.contains("--skip functions::sites::host::"), "{asked}");

    let (succeeded, said, _) = test_with(&[], 1);
    assert!(
        !succeeded && !said.contains("tests on this kernel: passed"),
        "{said}"
    );
}
