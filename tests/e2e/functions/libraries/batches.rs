//! Many probes go in batches, which no child inherits, and a hit needs one trap where the kernel
//! allows that. Neither may cost a call.

use std::fs;

use super::family::{
    assert_exact, assert_exact_after_waiting, attached, has_gap, has_linux, shown,
};
use crate::harness::*;

/// Enough breakpoints for a batch. Only `work` is ever called.
const MANY: &str = "--no-syscalls --func work --func spare_*";

fn ready(mode: &str) -> Process {
    let mut target = Process::start(&mut command(&[&program("offspring"), mode, "wait"]));
    target.fact("ready");
    target
}

#[test]
fn every_child_has_its_probes_whether_it_gets_batches_or_inherits() {
    for mode in ["children", "grandchildren", "outlive"] {
        let command = [&program("offspring"), mode];
        assert_exact_after_waiting(MANY, &command, |it| it.fact("calls"));
    }
    for mode in ["children", "outlive"] {
        let (trace, calls) = wait_for("a run without a gap", || {
            Some(attached(MANY, mode)).filter(|it| !has_gap(&it.0, "function"))
        });
        assert_exact(&trace, calls);
    }
}

#[test]
fn a_child_that_does_not_wait_for_its_batches_is_a_gap() {
    let trace = Live::start(MANY, &[&program("offspring"), "raw"]).finish();
    if has_linux([6, 12]) {
        assert!(has_gap(&trace, "function"), "{:?}", trace.lines);
        assert!(shown(&trace) <= trace.fact("calls"));
    } else {
        assert_exact(&trace, trace.fact("calls"));
    }
}

/// `overtake` changes its id while rtrace goes through the threads. It wins that race about every
/// other time.
#[test]
fn a_program_that_a_thread_executes_has_its_probes_or_a_gap() {
    for mode in ["usurp", "overtake", "overtake", "overtake"] {
        let trace = Live::start(MANY, &[&program("offspring"), mode]).finish();
        assert_eq!(trace.run.status, 0, "{:?}", trace.run);
        if !has_gap(&trace, "function") {
            assert_exact(&trace, 1);
        }
    }
}

#[test]
fn a_batch_needs_no_perf_event_for_each_breakpoint() {
    let mut target = ready("once");
    let live = Live::attach(&format!("{MANY} -p {}", target.pid()));
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", live.rtrace.pid())).unwrap();
    let infos = descriptors.filter_map(|it| fs::read_to_string(it.ok()?.path()).ok());
    let batches = infos.filter(|it| it.contains("uprobe_multi")).count();
    assert_eq!(batches, usize::from(has_linux([6, 12])));
    target.send("AB");
    target.finish().succeeded();
    assert_exact(&live.finish(), 1);
}

#[test]
fn two_tracers_of_one_function_both_see_every_result() {
    for others in ["--no-syscalls --func work", MANY] {
        let mut target = ready("turns");
        let attach = |options| Live::attach(&format!("{options} -p {}", target.pid()));
        let tracers = [attach(others), attach(MANY), attach(others)];
        target.send("AB");
        let calls = target.finish().succeeded().fact("calls");
        for trace in tracers.map(Live::finish) {
            assert_exact(&trace, calls);
            let results = trace
                .of("function")
                .into_iter()
                .map(|it| it["ret"].as_i64());
            assert!(results.eq((1..=calls).map(Some)), "{:?}", trace.lines);
        }
    }
}

/// A host's kernel may forbid a program to set registers, whatever its version.
#[cfg(target_arch = "x86_64")]
mod guest {
    use super::*;

    /// The kernel maps a page called `[uprobes]` once it has to single-step a copy of an instruction.
    #[test]
    #[ignore = "needs a guest"]
    fn a_call_and_its_return_need_no_single_step_from_linux_6_18() {
        require_guest();
        for options in ["--no-syscalls --func work", MANY] {
            let mut target = ready("turns");
            let live = Live::attach(&format!("{options} -p {}", target.pid()));
            target.send("A");
            let calls = target.fact("calls");
            let maps = fs::read_to_string(format!("/proc/{}/maps", target.pid())).unwrap();
            assert_eq!(maps.contains("[uprobes]"), !has_linux([6, 18]), "{maps}");
            target.send("B");
            target.finish().succeeded();
            assert_exact(&live.finish(), calls);
        }
    }

    /// That page also holds the code that a replaced return address leads to.
    #[test]
    #[ignore = "needs a guest"]
    fn a_malloc_that_is_not_sampled_has_no_probe_at_its_return_from_linux_6_14() {
        require_guest();
        let (mut target, scratch) = (ready("turns"), Scratch::new());
        let (file, pid) = (scratch.path("data"), target.pid());
        let mut recorder = Process::start(&mut rtrace(
            &format!("record --heap=1G -o {file} -p {pid}"),
            &[],
        ));
        recorder.wait_for("the start", |it| {
            it.stderr().contains("recording").then_some(())
        });
        target.send("A");
        target.fact("calls");
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
        assert_eq!(maps.contains("[uprobes]"), !has_linux([6, 14]), "{maps}");
        target.send("B");
        target.finish().succeeded();
        recorder.finish().succeeded();
    }
}
