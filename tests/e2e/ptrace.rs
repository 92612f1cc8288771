//! The ptrace engine agrees with the eBPF engine, and does not disturb its tracees. Most other
//! tracing tests also run under ptrace: see [`is_under_ptrace`].

mod restricted;
mod resumption;
mod task_creation;

use std::fs;

use rustix::process::Signal;

use crate::harness::*;

/// Traces one run with both engines at once, so even the addresses in their lines must agree.
#[track_caller]
fn assert_same_lines(view: &str, traced: &[&str]) {
    let (scratch, rtrace) = (Scratch::new(), binary());
    let options = |engine| {
        format!(
            "--engine {engine} --format strace -f -q {view} -o {}",
            scratch.path(engine)
        )
    };
    let inner = options("ptrace");
    let inner = Vec::from_iter(
        [&*rtrace]
            .into_iter()
            .chain(inner.split_whitespace())
            .chain(["--"])
            .chain(traced.iter().copied()),
    );
    Process::start(
        crate::harness::rtrace(&format!("{} -ff", options("ebpf")), &inner)
            .current_dir(scratch.folder()),
    )
    .finish()
    .succeeded();

    let text = scratch.read("ptrace");
    let lines = Vec::from_iter(text.lines().map(|line| line.split_once(' ').unwrap()));
    assert!(lines.len() > 10, "{text}");
    let mut tasks = Vec::from_iter(lines.iter().map(|(task, _)| *task));
    tasks.sort_unstable();
    tasks.dedup();
    for task in tasks {
        let ours = Vec::from_iter(
            lines
                .iter()
                .filter(|line| line.0 == task)
                .map(|line| unpadded(line.1)),
        );
        let theirs = Vec::from_iter(scratch.read(&format!("ebpf.{task}")).lines().map(unpadded));
        // The outer eBPF trace also has the calls with which the inner rtrace sets up its command.
        let theirs = &theirs[theirs.len().saturating_sub(ours.len())..];
        ours.iter()
            .zip(theirs)
            .for_each(|(ours, theirs)| assert_eq!(ours, theirs));
        assert_eq!(ours.len(), theirs.len());
    }
}

fn unpadded(line: &str) -> String {
    Vec::from_iter(line.split_whitespace()).join(" ")
}

#[test]
fn groups_stop_signals_arrive_and_a_programs_own_filter_holds() {
    for options in ["", "--seccomp-bpf -e close,getpgid"] {
        let trace = trace(&format!("--engine ptrace {options}"), &[&program("family")]);
        assert_eq!(
            trace.markers(),
            [trace.fact("vforked"), trace.fact("stopped")]
        );
        assert_eq!(trace.call("getpgid")["errno"], "ENOSYS");
        assert_eq!(trace.of("exit").len(), 4);
    }
}

#[test]
fn a_filter_hides_no_call_that_is_wanted() {
    let options = "--engine ptrace --seccomp-bpf -e getppid,execve,mkdirat";
    let flood = trace(options, &[&program("flood"), "500", "3"]);
    assert_eq!(flood.calls("getppid").len() as i64, flood.fact("calls"));
    let denied = trace(options, &[&program("denied"), "/absent"]);
    assert_eq!(denied.names(), ["execve", "mkdirat"]);
    let status = trace(options, &["cat", "/proc/self/status"]).run.stdout;
    assert!(status.contains("Seccomp:\t2"), "{status}");
}

fn status_of(pid: i64) -> String {
    fs::read_to_string(format!("/proc/{pid}/status")).unwrap()
}

#[test]
fn the_target_goes_on_when_rtrace_detaches_or_is_killed() {
    for signal in [Signal::INT, Signal::KILL] {
        let mut puppet = Puppet::start();
        let live = Live::attach(&format!("--engine ptrace -p {}", puppet.pid()));
        puppet.mark_in_thread();
        assert!(!status_of(puppet.pid()).contains("TracerPid:\t0\n"));
        live.rtrace.signal(signal);
        live.rtrace.finish();
        assert!(status_of(puppet.pid()).contains("TracerPid:\t0\n"));
        puppet.mark_in_child();
        puppet.finish();
    }
}

/// A thread in a signal-delivery stop loses the signal if its tracer collects that stop and then
/// dies.
#[test]
fn no_signal_is_lost_when_rtrace_detaches_or_is_killed() {
    let mut target = Process::start(&mut command(&[&program("raising")]));
    let options = format!("--engine ptrace -e getppid -p {}", target.fact("pid"));
    for signal in [Signal::KILL, Signal::KILL, Signal::INT].repeat(6) {
        let mut live = Live::attach(&options);
        live.wait_for("a signal", |line| line["type"] == "signal");
        live.rtrace.signal(signal);
        live.rtrace.finish();
    }
    target.finish().succeeded();
}

#[test]
fn a_storm_of_signals_starves_no_other_thread() {
    let mut rtrace = Process::start(&mut rtrace(
        "--engine ptrace --seccomp-bpf -e read,write -o /dev/null",
        &[&program("raising")],
    ));
    rtrace.fact("pid");
    rtrace.send(&"?".repeat(100));
    let stdout = rtrace.finish().succeeded().stdout;
    assert_eq!(stdout.matches("answer=1").count(), 100);
}

/// Under strace, both attaching and an ignored signal make the wait fail with `EINTR`.
#[test]
fn neither_attaching_nor_an_ignored_signal_ends_an_endless_wait() {
    let mut target = Process::start(&mut command(&[&program("endless")]));
    target.fact("ready");
    target.wait_until_asleep();
    let mut live = Live::attach(&format!("--engine ptrace -p {}", target.pid()));
    assert_eq!(
        live.wait_for("the wait", |line| line["type"] == "blocked")["name"],
        "epoll_pwait"
    );
    target.signal(Signal::WINCH);
    live.wait_for("the signal", |line| line["ignored"] == true);
    target.finish().succeeded();
}

#[test]
fn a_command_outlives_a_killed_rtrace() {
    let mut rtrace = Process::start(&mut rtrace(
        "--engine ptrace -e close -o /dev/null",
        &[&program("puppet")],
    ));
    rtrace.fact("pid");
    rtrace.signal(Signal::KILL);
    rtrace.send("tf");
    wait_until("its marks", || rtrace.stdout().contains("mark1="));
}

#[test]
fn a_stopped_process_stays_stopped_through_a_trace() {
    let mut puppet = Puppet::start();
    puppet.process.signal(Signal::STOP);
    let is_stopped = |pid| status_of(pid).contains("State:\tT");
    wait_until("its stop", || is_stopped(puppet.pid()));
    puppet.process.send("c");
    let trace = trace(
        &format!("--engine ptrace --timeout 300ms -p {}", puppet.pid()),
        &[],
    );
    wait_until("its stop", || is_stopped(puppet.pid()));
    assert!(trace.marks().is_empty() && !puppet.process.stdout().contains("mark0"));
    puppet.process.signal(Signal::CONT);
    puppet.process.fact("mark0");
}

#[test]
fn a_tracer_that_is_there_already_is_named() {
    let puppet = Puppet::start();
    let options = format!("--engine ptrace -p {}", puppet.pid());
    let _first = Live::attach(&options);
    run(&options, &[]).refused(125, &["is tracing or debugging it", "--engine ebpf"]);
}

mod with_ebpf {
    use super::*;

    #[test]
    fn the_engines_give_the_same_lines() {
        for view in ["", "-v -s 200 -i -y"] {
            assert_same_lines(view, &[&program("assorted"), "."]);
            assert_same_lines(view, &[&program("odd_bytes")]);
        }
        if cfg!(target_arch = "x86_64") {
            assert_same_lines("-y", &[&program("compat"), "."]);
        }
    }

    #[test]
    fn ebpf_is_taken_where_it_loads() {
        let trace = trace("--engine auto", &["cat", "/proc/self/status"]);
        assert_eq!(trace.lines[0]["engine"], "ebpf");
        assert!(trace.run.stderr.is_empty() && trace.run.stdout.contains("TracerPid:\t0\n"));
    }
}

mod host {
    use super::*;

    #[test]
    fn the_engines_give_the_same_lines_for_real_programs() {
        assert_same_lines("-yy -v", &[&program("unusual")]);
        // Only on the host: before Linux 6.5, `/proc` does not show an eventfd's mode.
        assert_same_lines("-yy", &[&program("handles")]);
        assert_same_lines(
            "-y",
            &["tar", "-cf", "archive", "-C", "/etc", "passwd", "group"],
        );
        assert_same_lines(
            "-y",
            &[
                "/usr/bin/python3",
                "-c",
                "import json, socket; socket.socketpair()",
            ],
        );
    }

    #[test]
    fn what_only_ebpf_can_do_is_refused_by_name() {
        for flag in ["--sched", "--faults", "--why", "--uring"] {
            run(&format!("--engine ptrace {flag}"), &["true"]).refused(2, &[flag, "sudo rtrace"]);
        }
    }

    #[test]
    fn under_the_name_strace_the_version_and_a_fatal_signal_are_as_wrappers_expect() {
        let scratch = Scratch::new();
        let strace = scratch.path("strace");
        std::os::unix::fs::symlink(binary(), &strace).unwrap();
        let version = shell(&format!("{strace} -V")).succeeded().stdout;
        assert!(
            version.starts_with("strace -- version 7.2\n") && version.contains("rtrace"),
            "{version}"
        );
        for engine in ["ebpf", "ptrace"] {
            let words = [&*strace, "--engine", engine, "sh", "-c", "kill -USR1 $$"];
            assert_eq!(
                Process::start(&mut command(&words)).finish().status,
                -libc::SIGUSR1
            );
        }
    }
}
