//! `--sched`: off-CPU intervals.

use crate::harness::*;
use serde_json::Value;
use std::sync::LazyLock;

static HANDOFF: LazyLock<Trace> = LazyLock::new(|| trace("--sched", &[&program("handoff")]));

fn nanos(line: &Value, key: &str) -> i64 {
    line[key]
        .as_i64()
        .unwrap_or_else(|| panic!("no {key} in {line}"))
}

/// The sleeping thread's off-CPU intervals that ended between two of its lines.
fn spells(after: &Value, before: &Value) -> Vec<&'static Value> {
    let seq = |line: &Value| line["seq"].as_i64();
    let mut spells = HANDOFF.of("sched");
    spells.retain(|line| line["tid"] == HANDOFF.fact("sleeper"));
    spells.retain(|line| seq(after) < seq(line) && seq(line) < seq(before));
    spells
}

#[test]
fn a_sleep_has_its_length_and_its_waker() {
    let spells = spells(HANDOFF.of("fork")[0], HANDOFF.call("readv"));
    let sleep = spells
        .iter()
        .max_by_key(|line| line["blocked_ns"].as_i64())
        .unwrap();
    assert_eq!(sleep["waker_tid"], HANDOFF.fact("waker"), "{sleep}");
    assert!(sleep["state"].is_string());
    assert!(
        nanos(sleep, "blocked_ns") >= HANDOFF.fact("at_least"),
        "{sleep}"
    );
    assert!(nanos(sleep, "blocked_ns") + nanos(sleep, "runq_ns") <= HANDOFF.fact("at_most"));
}

#[test]
fn a_calls_time_is_split_into_running_blocked_and_waiting() {
    let read = HANDOFF.call("readv");
    let [cpu, blocked, runq] = ["cpu_ns", "blocked_ns", "runq_ns"].map(|key| nanos(read, key));
    assert_eq!(cpu + blocked + runq, nanos(read, "dur_ns"));
    assert!(blocked >= HANDOFF.fact("at_least") && cpu > 0, "{read}");
}

#[test]
fn every_preemption_is_a_wait_for_a_cpu() {
    let marks = HANDOFF.marks();
    let spells = spells(marks[0], marks[1]);
    let switches = HANDOFF.fact("inner_switches")..=HANDOFF.fact("outer_switches");
    assert!(
        switches.contains(&(spells.len() as i64)),
        "{} of {switches:?}",
        spells.len()
    );
    for spell in spells {
        assert!(
            nanos(spell, "runq_ns") > 0 && nanos(spell, "blocked_ns") == 0,
            "{spell}"
        );
        assert!(spell["waker_tid"].is_null(), "{spell}");
    }
}

#[test]
fn a_timer_is_not_mistaken_for_the_task_that_it_interrupted() {
    let _busy = Process::start(&mut command(&[&program("burn")]));
    let trace = trace("--sched --no-syscalls", &["sleep", "0.2"]);
    assert!(trace.of("syscall").is_empty());
    let mut sleeps = trace.of("sched");
    sleeps.retain(|line| line["blocked_ns"].as_i64() > Some(150_000_000));
    assert!(sleeps.last().unwrap()["waker_tid"].is_null(), "{sleeps:?}");
}
