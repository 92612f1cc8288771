//! `cargo xtask soak`: every source of events at once, on threaded programs that fork, exec and
//! exit, while several rtraces start and stop. The guest fails on any oops or warning in its
//! kernel's log.
//!
//! An emulated kernel takes up to a minute to verify all the eBPF programs with stacks. So one
//! rtrace loads those and stays attached throughout, and the short-lived rtraces load fewer.

use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::Signal;

use crate::harness::*;
use crate::kernel_bugs::{assert_probes_are_exact, assert_the_heap_is_exact, checked_turns};

/// Every source that works on any target. The tracepoints fire in syscalls, in interrupts and under
/// locks.
const SOURCES: &str = "--sched --faults --sample --uring -y \
    -e all,syscalls:sys_enter_getppid,sched:sched_wakeup,timer:hrtimer_expire_entry,lock:*";
const PROBES: &str = "--func work --usdt churn:turn";

/// A job's name, and a function that runs rtrace once. The function gets the pid of a program that
/// runs throughout the soak, and the number of its own earlier runs.
type Job = (&'static str, fn(i64, usize));

/// The jobs for a kernel with eBPF. Each list has a thread that runs its jobs in a loop.
const WITH_EBPF: [&[Job]; 2] = [
    &[
        ("exact probes", exact_probes),
        ("a command with every source", launch_with_all),
        ("exact heap", exact_heap),
        ("ptrace", under_ptrace),
    ],
    &[
        ("-p", attach),
        ("-p with batches", attach_with_batches),
        ("-a", watch_the_machine),
        ("a summary", summarize),
        ("perf events", perf_events),
        ("-p with ptrace", attach_with_ptrace),
    ],
];
const WITHOUT_EBPF: [&[Job]; 2] = [
    &[("ptrace", under_ptrace)],
    &[
        ("-p with ptrace", attach_with_ptrace),
        ("perf events", perf_events),
    ],
];

/// Lets a trace run for a second. Then ends it with SIGKILL, SIGINT or SIGTERM, depending on
/// `round`.
fn end(mut live: Live, round: usize) {
    live.wait_for("an event", |line| !line["pid"].is_null());
    thread::sleep(Duration::from_secs(1));
    let signal = [Signal::KILL, Signal::INT, Signal::TERM][round % 3];
    live.rtrace.signal(signal);
    if signal == Signal::KILL {
        live.rtrace.finish();
    } else {
        let trace = live.finish();
        assert_eq!(trace.run.status, 0, "{:?}", trace.run);
        checked_turns(&trace);
    }
}

fn launch_with_all(_: i64, _: usize) {
    let options = format!("{SOURCES} {PROBES} --buffer 64M");
    let trace = Live::start(&options, &[&program("churn"), "48", "busy"]).finish();
    assert_eq!(trace.run.status, 0, "{:?}", trace.run);
    let kinds = "syscall sched fault sample uring signal function probe fork exec exit";
    for kind in kinds.split(' ') {
        assert!(!trace.of(kind).is_empty(), "no {kind} in {:?}", trace.run);
    }
    let turns = trace.fact("turns");
    assert_eq!(checked_turns(&trace), (turns, turns));
}

/// Traces the whole machine. The ring buffers and the spool are kept small, since this also traces
/// the other rtraces.
fn watch_the_machine(_: i64, round: usize) {
    let sources = [SOURCES, "--no-syscalls --sample -k"][round % 2];
    end(
        Live::attach(&format!("{sources} -a --buffer 1M --spool 1M")),
        round,
    );
}

fn exact_probes(_: i64, _: usize) {
    assert_probes_are_exact("", &[&program("churn"), "200", "busy"]);
}

fn exact_heap(_: i64, _: usize) {
    assert_the_heap_is_exact(&[&program("churn"), "100"]);
}

fn attach(pid: i64, round: usize) {
    end(Live::attach(&format!("--func work -p {pid}")), round + 1);
}

/// The target forks, so its probes begin in batches and are then inherited.
fn attach_with_batches(_: i64, round: usize) {
    let mut target = Process::start(&mut command(&[&program("churn"), "0", "busy"]));
    let options = "--no-syscalls --func work --func libc:pthread_attr_get*";
    end(
        Live::attach(&format!("{options} -p {}", target.fact("pid"))),
        round,
    );
    target.finish().succeeded();
}

/// A process can have only one ptrace tracer, so this job starts a target of its own.
fn attach_with_ptrace(_: i64, round: usize) {
    let mut target = Process::start(&mut command(&[&program("churn"), "0", "busy"]));
    let pid = target.fact("pid");
    end(Live::attach(&format!("--engine ptrace -k -p {pid}")), round);
    target.finish().succeeded();
}

fn summarize(pid: i64, round: usize) {
    let view = ["--tree", "-c --func work", "--why", "--requests"][round % 4];
    run(&format!("{view} --timeout 1s -o /dev/null -p {pid}"), &[]).succeeded();
}

fn under_ptrace(_: i64, _: usize) {
    let churn = [&*program("churn"), "32", "busy"];
    let trace = trace("--engine ptrace -k -e getppid", &churn);
    let mut calls = trace.calls("getppid");
    calls.retain(|call| call["pid"] == trace.fact("pid"));
    assert_eq!(calls.len() as i64, trace.fact("turns") / 16);
}

fn perf_events(_: i64, _: usize) {
    let (scratch, churn) = (Scratch::new(), [&*program("churn"), "64", "busy"]);
    let file = scratch.path("data");
    let record = format!("record -g -e cpu-clock -e page-faults -o {file}");
    run(&record, &churn).succeeded();
    run("stat -e task-clock,page-faults", &churn).succeeded();
}

/// Runs the jobs in a loop, and checks `is_over` after each.
fn go_through(jobs: &[Job], pid: i64, is_over: impl Fn() -> bool) {
    let mut runs = 0;
    while runs == 0 || !is_over() {
        let ((name, job), began) = (jobs[runs % jobs.len()], Instant::now());
        job(pid, runs / jobs.len());
        println!("{name}: passed in {} s", began.elapsed().as_secs());
        runs += 1;
    }
}

#[test]
#[ignore = "run by `cargo xtask soak`"]
fn the_kernel_and_the_programs_come_to_no_harm() {
    require_guest();
    let length = Duration::from_secs(env::var("RTRACE_SOAK_SECONDS").unwrap().parse().unwrap());
    let is_too_old = run("--engine ebpf true", &[])
        .stderr
        .contains("Linux 6.1 or later");
    let mut resident = Process::start(&mut command(&[&program("churn"), "0", "busy"]));
    let pid = resident.fact("pid");
    let (lists, sources) = match is_too_old {
        true => (WITHOUT_EBPF, "--engine ptrace --sample".to_owned()),
        false => (WITH_EBPF, format!("{SOURCES} {PROBES}")),
    };
    let lasting = format!("{sources} -k --rotate 8M --keep 1 --spool 16M -p {pid}");
    let (lasting, began) = (Live::attach(&lasting), Instant::now());
    thread::scope(|scope| {
        for jobs in lists {
            scope.spawn(move || go_through(jobs, pid, || began.elapsed() >= length));
        }
    });
    lasting.rtrace.signal(Signal::INT);
    lasting.rtrace.finish().succeeded();
    resident.finish().succeeded();
    println!("soaked for {} s", began.elapsed().as_secs());
}
