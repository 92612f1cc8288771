//! `cargo xtask soak`: every source of events at once, on threaded programs that fork, exec and exit,
//! while several rtraces start and stop. The guest fails on any trouble in its kernel's log.
//!
//! An emulated kernel takes half a minute to verify all the programs. So one thread runs the rtraces
//! that have every source, and lets each go on for a while. Two others start and stop smaller ones.

use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::Signal;

use crate::harness::*;
use crate::kernel_bugs::{assert_probes_are_exact, assert_the_heap_is_exact, checked_turns};

/// All that can be asked of any target. The tracepoints fire in calls, in interrupts and under locks.
const SOURCES: &str = "--sched --faults --sample --uring -k -y \
    -e all,syscalls:sys_enter_getppid,sched:sched_wakeup,timer:hrtimer_expire_entry,lock:*";
const PROBES: &str = "--func work --usdt churn:turn";
/// How long an rtrace with every source stays attached.
const STAY: Duration = Duration::from_secs(20);

/// A name, and one run of rtrace. That is given the pid of a program that runs throughout, and how
/// often it has run before.
type Job = (&'static str, fn(i64, usize));

/// A thread for each list goes through it again and again. The first list sets the length of the soak.
const WITH_EBPF: [&[Job]; 3] = [
    &[
        ("-p with every source", attach_with_all),
        ("a command with every source", launch_with_all),
        ("-a with every source", watch_the_machine),
    ],
    &[("exact probes", exact_probes), ("exact heap", exact_heap)],
    &[
        ("-p", attach),
        ("ptrace", under_ptrace),
        ("a summary", summarize),
        ("perf events", perf_events),
    ],
];
const WITHOUT_EBPF: [&[Job]; 3] = [
    &[("-p with ptrace", attach_with_ptrace)],
    &[("ptrace", under_ptrace)],
    &[("perf events", perf_events)],
];

/// Lets a trace go on for a while, and ends it in the way whose turn it is.
fn end_after(stay: Duration, mut live: Live, round: usize) -> Option<Trace> {
    live.wait_for("a call", |line| line["type"] == "syscall");
    thread::sleep(stay);
    let signal = [Signal::TERM, Signal::KILL, Signal::INT][round % 3];
    live.rtrace.signal(signal);
    if signal == Signal::KILL {
        live.rtrace.finish();
        return None;
    }
    let trace = live.finish();
    assert_eq!(trace.run.status, 0, "{:?}", trace.run);
    Some(trace)
}

fn assert_has_every_source(trace: &Trace) {
    let kinds = "syscall sched fault sample uring signal function probe fork exec exit";
    for kind in kinds.split(' ') {
        assert!(!trace.of(kind).is_empty(), "no {kind} in {:?}", trace.run);
    }
}

fn attach_with_all(pid: i64, round: usize) {
    let live = Live::attach(&format!("{SOURCES} {PROBES} -p {pid}"));
    if let Some(trace) = end_after(STAY, live, round) {
        assert_ne!(checked_turns(&trace), (0, 0));
    }
}

fn launch_with_all(_: i64, _: usize) {
    let options = format!("{SOURCES} {PROBES} --buffer 64M");
    let trace = Live::start(&options, &[&program("churn"), "48", "busy"]).finish();
    assert_eq!(trace.run.status, 0, "{:?}", trace.run);
    assert_has_every_source(&trace);
    let turns = trace.fact("turns");
    assert_eq!(checked_turns(&trace), (turns, turns));
}

/// Its rings and its spool are small, since it also traces the other rtraces.
fn watch_the_machine(_: i64, round: usize) {
    let live = Live::attach(&format!("{SOURCES} -a --buffer 1M --spool 1M"));
    end_after(STAY / 4, live, round);
}

fn exact_probes(_: i64, round: usize) {
    let stacks = if round % 3 == 2 { "-k" } else { "" };
    assert_probes_are_exact(stacks, &[&program("churn"), "400", "busy"]);
}

fn exact_heap(_: i64, _: usize) {
    assert_the_heap_is_exact(&[&program("churn"), "100"]);
}

fn attach(pid: i64, round: usize) {
    let live = Live::attach(&format!("--func work -p {pid}"));
    end_after(Duration::ZERO, live, round + 1);
}

fn attach_with_ptrace(pid: i64, round: usize) {
    let live = Live::attach(&format!("--engine ptrace -k --sample -p {pid}"));
    end_after(STAY / 10, live, round);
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

/// Runs one job after another, until `is_over` says so after one of them.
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
    let [first, others @ ..] = if is_too_old { WITHOUT_EBPF } else { WITH_EBPF };
    let mut resident = Process::start(&mut command(&[&program("churn"), "0", "busy"]));
    let (pid, began) = (resident.fact("pid"), Instant::now());
    let first = thread::spawn(move || go_through(first, pid, || began.elapsed() >= length));
    thread::scope(|scope| {
        for jobs in others {
            scope.spawn(|| go_through(jobs, pid, || first.is_finished()));
        }
    });
    first.join().unwrap();
    resident.finish().succeeded();
}
