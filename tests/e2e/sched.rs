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
    let sleep = sleeps.last().unwrap();
    assert!(sleep["waker_tid"].is_null(), "{sleep}");
    assert_eq!(sleep["timer"], true, "{sleep}");
    assert_eq!(sleep["waker"], "interrupt", "{sleep}");
    let by_tasks = HANDOFF
        .of("sched")
        .into_iter()
        .filter(|it| it["waker"] == "task");
    assert!(by_tasks.map(|it| &it["timer"]).all(Value::is_null));
}

/// Runs tests/programs/rivals.c. Returns the trace, and the wait during which its children ran.
fn wait_behind(wrapper: &[&str], turns: &str) -> (Trace, Value) {
    let options = "--sched --no-follow -e close";
    let live = Live::start_under(wrapper, options, &[&program("rivals"), turns]);
    let trace = live.finish().complete();
    let seq = |line: &Value| line["seq"].as_i64();
    let marks = trace.marks();
    let mut waits = trace.of("sched");
    waits.retain(|it| seq(marks[0]) < seq(it) && seq(it) < seq(marks[1]));
    let wait = waits.into_iter().max_by_key(|it| nanos(it, "runq_ns"));
    let wait = wait.unwrap().clone();
    (trace, wait)
}

/// One test, since two runs at once would be each other's rivals.
#[test]
fn a_wait_for_a_cpu_names_the_process_that_had_most_of_it() {
    let is_named = |wrapper: &[&str], turns| {
        let (trace, wait) = wait_behind(wrapper, turns);
        assert_eq!(wait["ran_instead_comm"], "rival-a", "{turns}: {wait}");
        assert_eq!(wait["ran_instead_pid"], trace.fact("rival-a"), "{turns}");
    };
    is_named(&[], "aaam");
    // Only a move between CPUs depends on the kernel's layout, and each run is slow in a guest.
    if in_guest() {
        return;
    }
    is_named(&[], "baaaacaab");
    is_named(&["unshare", "--pid", "--fork", "--mount-proc"], "aaa");
    let (_, shared) = wait_behind(&[], "abcabcabc");
    assert!(nanos(&shared, "runq_ns") >= 180_000_000, "{shared}");
    assert!(shared["ran_instead_comm"].is_null(), "{shared}");
    let (text, run) = text_trace("--sched --no-follow", &[&program("rivals"), "aaa"]);
    let words = format!("for a CPU behind rival-a/{}", run.fact("rival-a"));
    assert!(text.contains(&words), "{text}");
}

mod guest {
    use std::fs;

    use super::*;

    #[test]
    #[ignore = "changes the cgroups"]
    fn a_throttled_wait_is_not_blamed_on_whoever_had_the_cpu() {
        require_guest();
        let cgroup = "/sys/fs/cgroup/throttled-beside-a-hog";
        fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+cpu").unwrap();
        fs::create_dir_all(cgroup).unwrap();
        fs::write(format!("{cgroup}/cpu.max"), "20000 200000").unwrap();
        let hog = ["taskset", "1", "sh", "-c", "while :; do :; done"];
        let _hog = Process::start(&mut command(&hog));
        let script = format!("echo $$ >{cgroup}/cgroup.procs; exec {}", program("quota"));
        let trace = trace(
            "--sched --no-syscalls",
            &["taskset", "1", "sh", "-c", &script],
        );
        let mut throttled = trace.of("sched");
        throttled
            .retain(|it| it["throttled_ns"].as_i64() > it["runq_ns"].as_i64().map(|it| it / 2));
        assert!(throttled.len() >= 3, "{throttled:?}");
        for wait in throttled {
            assert!(wait["ran_instead_comm"].is_null(), "{wait}");
        }
    }
}
