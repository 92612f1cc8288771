//! Where ptrace is restricted, rtrace finds another way or says what it cannot see.

use std::os::unix::{fs::chown, process::CommandExt};

use crate::harness::*;

const SYSCALL_INFO: &str = "0x420e";

fn trace_without_syscall_info(options: &str, command: &[&str]) -> Trace {
    let wrapper = [&program("without_requests"), SYSCALL_INFO, "--"];
    Live::start_under(&wrapper, &format!("--engine ptrace {options}"), command)
        .finish()
        .complete()
}

#[test]
fn without_syscall_info_calls_are_read_from_the_registers_and_tampered_with() {
    for filter in ["", "--seccomp-bpf -e pwrite64"] {
        let scratch = Scratch::new();
        let options = format!("{filter} --inject pwrite64:error=ENOSYS:when=3");
        let trace = trace_without_syscall_info(&options, &[&program("tampered"), scratch.folder()]);
        assert_eq!(
            trace.run.facts("a"),
            [1, -i64::from(libc::ENOSYS), 1, 1, 1, 1]
        );
        let failed = trace
            .calls("pwrite64")
            .into_iter()
            .map(|it| it["ret"] == -1);
        assert_eq!(
            Vec::from_iter(failed),
            Vec::from_iter((0..12).map(|it| it == 2))
        );
    }
}

#[test]
fn without_syscall_info_entries_and_exits_stay_in_step_across_clones_and_execs() {
    let trace = trace_without_syscall_info("", &[&program("thread_exec")]);
    assert!(trace.calls("execve").iter().all(|it| it["ret"] == 0));
    let write = trace.call_where("write", |it| it["args"]["buf"] == "hi\n");
    assert_eq!(write["ret"], 3);
}

#[test]
fn a_run_fails_if_no_request_can_read_a_call() {
    let (wrapper, rtrace) = (program("without_requests"), binary());
    let (registers, register_set) = ("12", "0x4204");
    let words = [
        &wrapper,
        SYSCALL_INFO,
        registers,
        register_set,
        "--",
        &rtrace,
    ];
    let run = Process::start(command(&words).args(["--engine", "ptrace", "true"])).finish();
    run.refused(125, &["ptrace cannot read syscalls"]);
}

#[test]
fn a_process_that_is_not_dumpable_is_named() {
    const NOBODY: u32 = 65534;
    let scratch = Scratch::new();
    chown(scratch.folder(), Some(NOBODY), None).unwrap();
    let (rtrace, traced) = (binary(), program("undumpable"));
    shell(&format!(
        "cd {}; cp {rtrace} rtrace; cp {traced} .",
        scratch.folder()
    ))
    .succeeded();
    let trace = |options: &str| {
        let line = format!("exec ./rtrace --engine ptrace --json {options} ./undumpable");
        let mut rtrace = command(&["sh", "-c", &line]);
        let run =
            Process::start(rtrace.uid(NOBODY).gid(NOBODY).current_dir(scratch.folder())).finish();
        Trace::parse(&run.stdout.clone(), run)
    };
    let by_name = trace("-e chdir").complete();
    let paths = by_name
        .calls("chdir")
        .into_iter()
        .map(|it| it["args"]["path"].as_str());
    assert_eq!(Vec::from_iter(paths), [Some("/usr"), None]);
    assert_eq!(by_name.of("notice")[0]["code"], "not_dumpable");
    let by_path = trace("-P /usr --fail-on-loss");
    assert_eq!(by_path.of("lost")[0]["cause"], "unreadable");
    assert_eq!(by_path.of("end")[0]["gaps"], 1);
    assert_eq!(by_path.run.status, 125);
    line_with(&by_path.run.stderr, "unknown number of syscall events");
}
