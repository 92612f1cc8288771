//! The loads of `cargo xtask stress`. In each, the events that rtrace shows and those that it
//! reports lost must add up to the program's own counts. Each thread's calls must be in order, and
//! the program must succeed.

mod audit;

use crate::harness::*;
use audit::{Audit, Audited};
use std::time::Duration;
use std::{env, fs, thread};

fn scaled(full: i64) -> i64 {
    let scale: f64 = env::var("RTRACE_STRESS_SCALE").map_or(1.0, |scale| scale.parse().unwrap());
    ((full as f64 * scale) as i64).max(4)
}

/// Starts tests/programs/load.c, which then waits for input before it begins.
fn load(mode: &str, full_size: i64) -> Process {
    let mut load = Process::start(&mut command(&[
        &program("load"),
        mode,
        &scaled(full_size).to_string(),
    ]));
    load.fact("pid");
    load
}

#[track_caller]
fn run_audited(mut load: Process, audited: Audited) -> Audit {
    load.send("g");
    let audit = audited.finish();
    audit.assert_accounts_for(&load.finish().succeeded());
    audit
}

#[track_caller]
fn check(mode: &str, full_size: i64, options: &str) -> Audit {
    let load = load(mode, full_size);
    let audited = Audited::attach(options, &load);
    run_audited(load, audited)
}

/// rtrace's anonymous memory, in KiB. That leaves out its ring buffers.
fn memory(rtrace: &Process) -> Option<i64> {
    let status = fs::read_to_string(format!("/proc/{}/status", rtrace.pid())).ok()?;
    status
        .split_once("RssAnon:")?
        .1
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

/// Runs a load, and also checks that rtrace needs hardly more memory in the second half of the run
/// than in the first.
fn check_with_flat_memory(mode: &str, full_size: i64) -> Audit {
    let mut load = load(mode, full_size);
    let audited = Audited::attach("", &load);
    load.send("g");
    let mut sizes = Vec::new();
    while load.is_running() {
        sizes.extend(memory(&audited.rtrace));
        thread::sleep(Duration::from_millis(20));
    }
    let audit = audited.finish();
    audit.assert_accounts_for(&load.finish().succeeded());
    let peak = |sizes: &[i64]| *sizes.iter().max().unwrap();
    let (early, late) = (peak(&sizes[..=sizes.len() / 2]), peak(&sizes));
    println!("  memory   {early} KiB at most in the first half, {late} KiB in all");
    assert!(late <= early + early / 10 + 1024);
    audit
}

mod host {
    use super::*;
    use rustix::process::Signal;

    #[test]
    #[ignore = "stress"]
    fn two_thousand_threads() {
        check("threads", 2_000, "");
    }

    #[test]
    #[ignore = "stress"]
    fn two_thousand_threads_in_the_smallest_buffer() {
        check("threads", 2_000, "--buffer 64K");
    }

    #[test]
    #[ignore = "stress"]
    fn a_hundred_thousand_processes() {
        check_with_flat_memory("processes", 100_000);
    }

    #[test]
    #[ignore = "stress"]
    fn twenty_thousand_execs_by_second_threads() {
        let audit = check_with_flat_memory("execs", 20_000);
        assert_eq!(audit.shown("exec") + audit.lost("exec"), scaled(20_000));
    }

    #[test]
    #[ignore = "stress"]
    fn a_signal_storm() {
        check("signals", 200_000, "");
    }

    #[test]
    #[ignore = "stress"]
    fn attaching_and_detaching_while_the_target_forks() {
        let mut load = load("chain", 0);
        load.send("g");
        let mut calls = 0;
        for _ in 0..scaled(200) {
            let audited = Audited::attach("", &load);
            thread::sleep(Duration::from_millis(50));
            audited.rtrace.signal(Signal::INT);
            let audit = audited.finish();
            // The children number their calls consecutively, so a missed call leaves a gap.
            let made = audit.numbers.clone().map_or(0, Iterator::count) as i64;
            let shown = audit.shown("syscall");
            assert!(
                (shown..=shown + audit.lost("syscall")).contains(&made),
                "{audit:?}"
            );
            calls += shown;
        }
        println!(
            "  syscall  {calls} shown over {} attachments, with no gap",
            scaled(200)
        );
        assert!(calls > 0);
        load.finish().succeeded();
    }

    #[test]
    #[ignore = "stress"]
    fn two_rtraces_at_once() {
        let mut load = load("threads", 2_000);
        let both = [
            Audited::attach("", &load),
            Audited::attach("--sched", &load),
        ];
        load.send("g");
        let audits = both.map(Audited::finish);
        let program = load.finish().succeeded();
        audits
            .iter()
            .for_each(|audit| audit.assert_accounts_for(&program));
    }

    #[test]
    #[ignore = "stress"]
    fn ten_minutes_of_flood() {
        check_with_flat_memory("flood", 600);
    }
}

mod guest {
    use super::*;

    #[test]
    #[ignore = "stress"]
    fn pids_reused_by_the_target_and_by_strangers() {
        require_guest();
        // Pids wrap round to 300, so all processes share a hundred of them.
        fs::write("/proc/sys/kernel/pid_max", "400").unwrap();
        let mut stranger = load("chain", 0);
        stranger.send("g");
        check("processes", 4_000, "");
        assert!(stranger.finish().succeeded().fact("calls") > 0);
        fs::write("/proc/sys/kernel/pid_max", "32768").unwrap();
    }

    #[test]
    #[ignore = "stress"]
    fn the_kernel_has_no_memory_for_new_tasks() {
        require_guest();
        let write =
            |file: &str, text: &str| fs::write(format!("/sys/fs/cgroup/{file}"), text).unwrap();
        write("cgroup.subtree_control", "+memory");
        fs::create_dir("/sys/fs/cgroup/starved").unwrap();
        let load = load("threads", 2_000);
        // A map is charged to the cgroup that created it, even after its creator has left.
        let audited = Audited::attach_from("/sys/fs/cgroup/starved", &load);
        write("cgroup.procs", &audited.rtrace.pid().to_string());
        write("starved/memory.max", "0");
        let audit = run_audited(load, audited);
        let events = fs::read_to_string("/sys/fs/cgroup/starved/memory.events").unwrap();
        println!("  {audit:?}");
        assert!(
            !events.contains("\nmax 0\n"),
            "no allocation met the limit: {events}"
        );
    }
}
