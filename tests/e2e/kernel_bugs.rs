//! Situations that crash or hang some kernel unless rtrace avoids them: see docs/kernels.md. A
//! guest fails on any oops or warning in its kernel's log, so these tests need only check the
//! trace.

use std::collections::HashSet;

use serde_json::Value;

use crate::harness::*;
use crate::recording::{json, record, row};

/// The thread and the turn that tests/programs/churn.c passes to a function or a static probe.
fn thread_and_turn(line: &Value) -> (i64, i64) {
    let number = |index: usize| line["fields"][index]["int"].as_i64();
    number(0).zip(number(1)).unwrap_or_else(|| panic!("{line}"))
}

/// Counts the calls of `work` and the hits of `churn:turn` in a trace. Checks that each has the
/// right values and appears only once.
#[track_caller]
pub fn checked_turns(trace: &Trace) -> (i64, i64) {
    let count = |kind, name| {
        let (mut seen, mut lines) = (HashSet::new(), trace.of(kind));
        lines.retain(|line| line["name"] == name);
        for line in lines {
            let (thread, turn) = thread_and_turn(line);
            assert!(
                (0..8).contains(&thread) && seen.insert((thread, turn)),
                "{line}"
            );
            let has_returned = line["dur_ns"].is_i64();
            assert!(
                !has_returned || line["ret"] == thread * 1_000_000 + turn,
                "{line}"
            );
        }
        seen.len() as i64
    };
    (count("function", "work"), count("probe", "churn:turn"))
}

/// Runs churn with these arguments under `--func` and `--usdt`, and checks the counts.
pub fn assert_probes_are_exact(options: &str, churn: &[&str]) {
    let options = format!("--no-syscalls --func work --usdt churn:turn {options}");
    let trace = Live::start(&options, churn).finish();
    assert_eq!(trace.run.status, 0, "{:?}", trace.run);
    let turns = trace.fact("turns");
    assert_eq!(
        checked_turns(&trace),
        (turns, turns),
        "{:?}",
        trace.of("lost")
    );
    assert_eq!(trace.lost("function") + trace.lost("probe"), 0);
    assert!(
        trace
            .of("function")
            .iter()
            .all(|line| line["dur_ns"].is_i64())
    );
}

/// Runs churn under `record --heap=1`, which samples every allocation, and checks the counts.
pub fn assert_the_heap_is_exact(churn: &[&str]) {
    let scratch = Scratch::new();
    let (file, ran) = record(&scratch, "data", "--heap=1 --buffer 64M", churn);
    let allocated = json(&format!("report --json --profile allocs -i {file}"));
    let charged = &row(&allocated, "allocate")["total"];
    assert_eq!(*charged, ran.fact("allocated"), "{allocated}");
}

mod guest {
    use std::{fs, iter::zip, os::unix::fs::FileExt};

    use rustix::process::Signal;

    use super::*;

    /// The C library's code in the memory of a process, as 8-byte words.
    fn code_of(pid: i64) -> Vec<[u8; 8]> {
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
        let is_code = |line: &&str| line.contains("r-xp") && line.contains("libc.so");
        let mut words = maps.lines().find(is_code).unwrap().split(['-', ' ']);
        let mut address = || u64::from_str_radix(words.next().unwrap(), 16).unwrap();
        let (start, end) = (address(), address());
        let mut code = vec![[0; 8]; (end - start) as usize / 8];
        let memory = fs::File::open(format!("/proc/{pid}/mem")).unwrap();
        memory
            .read_exact_at(code.as_flattened_mut(), start)
            .unwrap();
        code
    }

    /// From Linux 6.13, two threads that are preempted inside the uprobes' eBPF program would share
    /// its stack.
    #[test]
    #[ignore = "needs a guest"]
    fn probes_are_exact_in_eight_threads() {
        require_guest();
        assert_probes_are_exact("", &[&program("churn"), "1000"]);
        assert_probes_are_exact("-k", &[&program("churn"), "200"]);
        assert_the_heap_is_exact(&[&program("churn"), "300"]);
    }

    /// The kernel abandons the removal of a uprobe if the thread that removes it is killed.
    #[test]
    #[ignore = "needs a guest"]
    fn no_breakpoint_stays_if_rtrace_is_killed_while_it_takes_probes_out() {
        require_guest();
        let puppet = Puppet::start();
        let pid = puppet.pid();
        let untraced = code_of(pid);
        // With --no-follow there are no batches, whose removal is too quick to interrupt.
        let options = "--no-syscalls --no-follow --func libc:*printf";
        let live = Live::attach(&format!("{options} -p {pid}"));
        let changed = || {
            zip(code_of(pid), &untraced)
                .filter(|(a, b)| a != *b)
                .count()
        };
        let probed = changed();
        assert!(probed > 32, "{probed}");
        live.rtrace.signal(Signal::INT);
        wait_until("the first probe to go", || changed() < probed);
        live.rtrace.signal(Signal::KILL);
        assert_eq!(live.rtrace.finish().status, -Signal::KILL.as_raw());
        wait_until("the last probe to go", || changed() == 0);
    }

    /// A thread that is killed while it makes a batch cannot take out what it has put in.
    #[test]
    #[ignore = "needs a guest"]
    fn no_breakpoint_stays_if_rtrace_is_killed_while_it_puts_probes_in() {
        require_guest();
        let mut target = Process::start(&mut command(&[&program("hundred"), "wait"]));
        target.fact("sum");
        let (first, pid) = (target.fact("first"), target.pid());
        let memory = fs::File::open(format!("/proc/{pid}/mem")).unwrap();
        let code = || {
            let mut bytes = [0; 256];
            memory.read_exact_at(&mut bytes, first as u64).unwrap();
            bytes
        };
        let untraced = code();
        let mut live = Live::start(&format!("--no-syscalls --func step_* -p {pid}"), &[]);
        while code() == untraced {
            assert!(live.rtrace.is_running());
        }
        live.rtrace.signal(Signal::KILL);
        live.rtrace.finish();
        wait_until("the last probe to go", || code() == untraced);
        target.finish().succeeded();
    }

    /// Until late 2026 the kernel crashed if an entry of `uprobe_events` that had several places
    /// was deleted while in use.
    #[test]
    #[ignore = "needs a guest"]
    fn another_tool_cannot_delete_a_probe_that_is_in_use() {
        require_guest();
        let puppet = Puppet::start();
        let pid = puppet.pid();
        let untraced = code_of(pid);
        let live = Live::attach(&format!(
            "--no-syscalls --no-follow --func libc:fopen --func libc:realloc -p {pid}"
        ));
        let listed = in_tracefs("cat uprobe_events").succeeded().stdout;
        let names = listed.lines().filter_map(|it| it[2..].split(' ').next());
        let names = Vec::from_iter(names);
        assert!(names.len() > 4, "{listed}");
        for name in names {
            let deletion = in_tracefs(&format!("echo -:{name} >>uprobe_events"));
            assert_ne!(deletion.status, 0, "{name}");
        }
        assert_eq!(in_tracefs("cat uprobe_events").stdout, listed);
        live.rtrace.signal(Signal::INT);
        live.rtrace.finish();
        assert!(code_of(pid) == untraced);
    }

    /// Until 2026 a refused fork freed the parent's task storage. Linux 7.0 then hung, and on other
    /// kernels the task was lost.
    #[test]
    #[ignore = "needs a guest"]
    fn a_task_is_still_traced_after_its_fork_is_refused() {
        require_guest();
        let trace = trace("-k -e getppid", &[&program("churn"), "refused"]);
        assert_eq!(trace.calls("getppid").len() as i64, trace.fact("refusals"));
        assert_eq!(trace.of("exit").len(), 1);
    }

    /// From Linux 7.2, a thread that is preempted on a syscall tracepoint would hide other threads'
    /// calls.
    #[test]
    #[ignore = "needs a guest"]
    fn no_call_is_lost_in_threads_that_preempt_each_other() {
        require_guest();
        let trace = Live::start("-e lseek", &[&program("load"), "rivals", "5000"]).finish();
        assert_eq!(trace.run.status, 0, "{:?}", trace.run);
        // From Linux 7.0 the kernel may skip a thread's exit. Nothing else may be lost.
        for lost in trace.of("lost") {
            assert!(
                lost["kind"] == "exit" && lost["cause"] == "skipped",
                "{lost}"
            );
        }
        assert_eq!(trace.calls("lseek").len() as i64, trace.fact("calls"));
    }

    /// From Linux 7.0, a parent that is preempted on the fork tracepoint would leave other parents'
    /// children untraced.
    #[test]
    #[ignore = "needs a guest"]
    fn no_child_is_lost_among_parents_that_preempt_each_other() {
        require_guest();
        let trace = Live::start("-e lseek", &[&program("load"), "processes", "600"]).finish();
        assert_eq!(trace.of("fork").len() as i64, trace.fact("tasks"));
        assert_eq!(trace.calls("lseek").len() as i64, trace.fact("calls"));
        assert_eq!(trace.of("exec").len(), 1);
        let missing = trace.fact("tasks") + 1 - trace.of("exit").len() as i64;
        assert!((0..=trace.lost("exit")).contains(&missing), "{missing}");
    }

    /// From Linux 7.2, the same eBPF program can run for a timer's tracepoint while it is running
    /// for a syscall's.
    #[test]
    #[ignore = "needs a guest"]
    fn a_hit_that_interrupts_a_syscalls_tracepoint_changes_neither() {
        require_guest();
        let options = "--no-syscalls -e syscalls:sys_enter_lseek,timer:hrtimer_expire_entry,lock:* --sample --freq 2000 --buffer 64M";
        let trace = Live::start(options, &[&program("load"), "threads", "8"]).finish();
        let mut hits = trace.of("probe");
        hits.retain(|hit| hit["name"] == "syscalls:sys_enter_lseek");
        let offset = |hit: &Value| (hit["tid"].as_i64(), hit["fields"].to_string());
        let distinct = HashSet::<_>::from_iter(hits.iter().map(|hit| offset(hit)));
        assert_eq!(distinct.len(), hits.len());
        let missing = trace.fact("calls") - hits.len() as i64;
        assert!(
            (0..=trace.lost("probe")).contains(&missing),
            "{missing} are missing"
        );
    }
}

/// Runs rtrace where `/proc/version` is that of Debian 12's first kernel.
fn on_early_kernel(scratch: &Scratch, arguments: &str) -> Finished {
    let banner = "Linux version 6.1.0-9-amd64 (a@b) (gcc) #1 SMP Debian 6.1.27-1 (2023-05-08)\n";
    let banner = scratch.write("version", banner);
    let script = format!("mount --bind {banner} /proc/version && exec $RTRACE {arguments}");
    shell(&format!("unshare -m sh -c '{script}'"))
}

#[test]
fn an_early_kernel_gets_the_safe_path_and_is_told_why() {
    let scratch = Scratch::new();
    let doctor = on_early_kernel(&scratch, "doctor").succeeded().stdout;
    let line = line_with(&doctor, "NO  kernel fixes");
    assert!(
        line.contains("6.1.27 can deadlock") && doctor.contains("try: Linux 6.1.36"),
        "{doctor}"
    );

    let (file, napper) = (scratch.path("trace"), program("probed"));
    let arguments = format!("--json -o {file} --sched -k --duration 100 -- {napper}");
    let run = on_early_kernel(&scratch, &arguments).succeeded();
    assert!(run.stderr.contains("only frame pointers"), "{run:?}");
    // The program has no frame pointers. A syscall's user stack is copied with interrupts enabled,
    // which is safe. A wait's user stack is not copied on this kernel.
    let trace = Trace::parse(&scratch.read("trace"), run);
    let reaches_nap = |line: &Value| line["stack"].to_string().contains(r#""nap""#);
    trace.call_where("clock_nanosleep", reaches_nap);
    let mut waits = trace.of("sched");
    waits.retain(|wait| wait["stack"].to_string().contains("clock_nanosleep"));
    assert!(!waits.is_empty(), "{:?}", trace.of("sched"));
    for wait in waits {
        assert!(!reaches_nap(wait) && !wait["stack_cut"].is_null(), "{wait}");
    }
}
