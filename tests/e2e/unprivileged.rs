//! rtrace run by an ordinary user.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::Command,
};

use crate::harness::*;

const NOBODY: u32 = 65534;

/// A folder owned by the user `nobody`, with copies of the programs, since that user may be unable
/// to read the checkout.
struct Home(Scratch);

impl Home {
    fn new() -> Self {
        let scratch = Scratch::new();
        std::os::unix::fs::chown(scratch.folder(), Some(NOBODY), None).unwrap();
        for (from, name) in [
            (binary(), "rtrace"),
            (program("puppet"), "puppet"),
            (program("busy"), "busy"),
        ] {
            // Copy in a child process. If this process did it, another test's fork could inherit
            // the file open for writing, and exec would fail with ETXTBSY.
            shell(&format!("cp {from} {}", scratch.path(name))).succeeded();
        }
        Self(scratch)
    }

    fn command(&self, line: &str) -> Command {
        let mut command = command(&["sh", "-c", &format!("exec {line}")]);
        command.uid(NOBODY).gid(NOBODY).current_dir(self.0.folder());
        command
    }

    fn run(&self, line: &str) -> Finished {
        Process::start(&mut self.command(line)).finish()
    }
}

fn yama() -> u8 {
    fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope")
        .map_or(0, |text| text.trim().parse().unwrap())
}

#[test]
fn a_command_is_traced_with_ptrace_and_one_line_says_so() {
    let home = Home::new();
    let mut rtrace = Process::start(&mut home.command("./rtrace --json -k -o trace ./puppet"));
    rtrace.send("ctf");
    let run = rtrace.finish();
    run.refused(0, &["using ptrace", "each call", "CAP_BPF"]);
    assert_eq!(run.stderr.lines().count(), 1);
    let trace = Trace::parse(&home.0.read("trace"), run).complete();
    assert_eq!(trace.lines[0]["engine"], "ptrace");
    assert_eq!(
        trace.markers(),
        ["mark0", "mark1", "mark2"].map(|name| trace.fact(name))
    );
    assert!(
        trace.marks()[0]["stack"]
            .to_string()
            .contains(r#""symbol":"main""#)
    );
}

#[test]
fn a_running_process_is_not_stopped_unasked() {
    let home = Home::new();
    let puppet = Puppet::start_as(&mut home.command("./puppet"));
    let attach = |program| {
        home.run(&format!(
            "{program} -o /dev/null --timeout 200ms -p {}",
            puppet.pid()
        ))
    };
    attach("./rtrace").refused(125, &["--engine ptrace", "sudo"]);
    std::os::unix::fs::symlink("rtrace", home.0.path("strace")).unwrap();
    for asked in ["./rtrace --engine ptrace", "./strace"] {
        match yama() {
            0 => _ = attach(asked).succeeded(),
            _ => assert!(attach(asked).stderr.contains("ptrace_scope")),
        }
    }
    puppet.finish();
}

#[test]
fn what_needs_privilege_is_named_with_the_sudo_line() {
    let (home, roots) = (Home::new(), Puppet::start());
    home.run("./rtrace --sched true")
        .refused(125, &["--sched needs eBPF", "sudo rtrace"]);
    home.run("./rtrace --engine ebpf true")
        .refused(125, &["CAP_BPF", "sudo rtrace"]);
    home.run(&format!("./rtrace --engine ptrace -p {}", roots.pid()))
        .refused(125, &["another user's", "sudo"]);
}

#[test]
fn a_set_uid_program_is_said_to_run_without_its_privilege() {
    let home = Home::new();
    fs::set_permissions(home.0.path("puppet"), fs::Permissions::from_mode(0o4755)).unwrap();
    home.run("./rtrace --engine ptrace -o trace ./puppet")
        .refused(0, &["./puppet is set-uid", "sudo -E rtrace"]);
    line_with(&home.0.read("trace"), "exit_group(0)");
}

#[test]
fn a_user_namespace_is_enough() {
    let mut live = Live::start_under(
        &["unshare", "-Urpf", "--mount-proc"],
        "--engine auto",
        &[&program("puppet")],
    );
    live.rtrace.send("cf");
    let trace = live.finish().complete();
    trace.run.refused(0, &["using ptrace", "user namespace"]);
    assert_eq!(trace.markers(), [trace.fact("mark0"), trace.fact("mark1")]);
}

mod guest {
    use super::*;

    /// A changed kernel setting, which is restored on drop.
    struct Setting(String, String);

    impl Setting {
        fn new(name: &str, value: &str) -> Self {
            require_guest();
            let path = format!("/proc/sys/kernel/{name}");
            let former = fs::read_to_string(&path).unwrap();
            fs::write(&path, value).unwrap();
            Self(path, former)
        }
    }

    impl Drop for Setting {
        fn drop(&mut self) {
            fs::write(&self.0, &self.1).unwrap();
        }
    }

    #[test]
    #[ignore = "needs a guest"]
    fn yama_is_named_with_what_it_allows() {
        let (home, _scope) = (Home::new(), Setting::new("yama/ptrace_scope", "1"));
        let puppet = Puppet::start_as(&mut home.command("./puppet"));
        home.run(&format!("./rtrace --engine ptrace -p {}", puppet.pid()))
            .refused(125, &["ptrace_scope is 1", "rtrace -- CMD"]);
        home.run("./rtrace -o trace ./puppet").succeeded();
        let _stricter = Setting::new("yama/ptrace_scope", "2");
        home.run("./rtrace --engine ptrace ./puppet")
            .refused(125, &["ptrace_scope is 2"]);
    }

    #[test]
    #[ignore = "needs a guest"]
    fn top_shows_the_functions_and_says_that_it_shows_no_more() {
        let (home, _allowed) = (Home::new(), Setting::new("perf_event_paranoid", "2"));
        let mut top = Process::start(&mut home.command("./rtrace top -d 500ms -- ./busy log"));
        top.wait_for("a function", |top| top.stdout().find("burn_cpu"));
        assert!(top.stderr().contains("only functions are shown"));
        // Only the table of syscalls would show `ENOENT`. `openat` is also a function of libc.
        assert!(!top.stdout().contains("ENOENT"), "{}", top.stdout());
    }
}
