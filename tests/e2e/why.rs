//! `--why` names the cause that was planted in a program.

use serde_json::Value;

use crate::harness::{Live, Process, Trace, command, program, trace};

fn number(value: &Value) -> i64 {
    value.as_i64().unwrap()
}

fn causes(account: &Value) -> &[Value] {
    account["causes"].as_array().unwrap()
}

/// Runs tests/programs/planted.c under `--why`, and checks that the parts of each thread's time add
/// up.
fn planted(arguments: &[&str]) -> Trace {
    let trace = trace("--why", &[&[&*program("planted")], arguments].concat()).complete();
    assert!(trace.of("syscall").is_empty());
    for account in trace.of("why") {
        let wall = number(&account["wall_ns"]);
        let parts = ["cpu_ns", "blocked_ns", "runq_ns"].map(|part| number(&account[part]));
        assert_eq!(parts.iter().sum::<i64>(), wall, "{account}");
        assert_eq!(
            causes(account)
                .iter()
                .map(|cause| number(&cause["ns"]))
                .sum::<i64>(),
            wall,
            "{account}"
        );
    }
    trace
}

fn main_thread(trace: &Trace) -> &Value {
    let is_main = |account: &&Value| account["tid"] == trace.fact("pid");
    trace.of("why").into_iter().find(is_main).unwrap()
}

/// The main thread's longest blocking wait or major fault. On a loaded machine, running or waiting
/// for a CPU may take longer than the planted wait.
fn longest_wait(trace: &Trace) -> &Value {
    let is_wait = |cause: &&Value| cause["kind"] == "blocked" || cause["kind"] == "major_fault";
    causes(main_thread(trace)).iter().find(is_wait).unwrap()
}

#[test]
fn a_contended_lock_is_named_with_its_holder() {
    let trace = planted(&["lock"]);
    let lock = format!("lock {:#x}", trace.fact("lock"));
    let cause = causes(main_thread(&trace))
        .iter()
        .find(|cause| cause["object"] == lock)
        .unwrap();
    assert_eq!(cause["call"], "futex");
    assert_eq!(cause["wakers"][0]["tid"], trace.fact("holder"));
    let (blocked, runnable) = (
        number(&cause["ns"]),
        number(&main_thread(&trace)["runq_ns"]),
    );
    assert!(
        blocked <= trace.fact("waited") && blocked + runnable > trace.fact("waited") * 8 / 10,
        "{cause}"
    );
}

#[test]
fn a_slow_peer_is_named_by_its_port() {
    let trace = planted(&["peer"]);
    let cause = longest_wait(&trace);
    assert_eq!(cause["call"], "read", "{cause}");
    assert!(
        cause["object"]
            .as_str()
            .unwrap()
            .ends_with(&format!("->127.0.0.1:{}]", trace.fact("port"))),
        "{cause}"
    );
}

#[test]
fn too_many_threads_for_one_cpu_wait_for_it() {
    let trace = planted(&["crowd"]);
    let total = |part: &str| {
        trace
            .of("why")
            .iter()
            .map(|account| number(&account[part]))
            .sum::<i64>()
    };
    assert!(total("runq_ns") > 2 * total("cpu_ns"));
    assert!((1..total("runq_ns")).contains(&total("max_runq_ns")));
    assert!(number(&main_thread(&trace)["wall_ns"]) >= trace.fact("wall"));
}

#[test]
fn a_process_that_hangs_throughout_is_blocked_on_its_pipe() {
    let reader = Process::start(&mut command(&["cat"]));
    reader.wait_until_asleep();
    let trace = Live::attach(&format!("--why --timeout 1s -p {}", reader.pid())).finish();
    let [account] = trace.of("why")[..] else {
        panic!("{:?}", trace.lines)
    };
    let cause = &causes(account)[0];
    let pipe = std::fs::read_link(format!("/proc/{}/fd/0", reader.pid())).unwrap();
    assert_eq!(cause["object"], pipe.to_str().unwrap(), "{account}");
    assert!(
        number(&cause["ns"]) > number(&account["wall_ns"]) * 99 / 100,
        "{account}"
    );
}

/// Some of these tests need a disk, which guests lack.
mod host {
    use regex_lite::Regex;

    use super::*;
    use crate::harness::{facts, run, text_trace};

    fn on_disk() -> tempfile::NamedTempFile {
        tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
    }

    #[test]
    fn fsync_is_named_with_its_file() {
        let file = on_disk();
        let path = file.path().canonicalize().unwrap();
        let trace = planted(&["fsync", path.to_str().unwrap()]);
        let cause = longest_wait(&trace);
        assert_eq!(
            (&cause["call"], &cause["object"]),
            (&"fsync".into(), &path.to_str().into()),
            "{cause}"
        );
    }

    #[test]
    fn a_cold_mapped_file_is_named() {
        let file = on_disk();
        std::fs::write(&file, vec![1; 8 << 20]).unwrap();
        file.as_file().sync_all().unwrap();
        let path = file.path().canonicalize().unwrap();
        let trace = planted(&["cold", path.to_str().unwrap()]);
        let cause = longest_wait(&trace);
        assert_eq!(
            (&cause["kind"], &cause["object"]),
            (&"major_fault".into(), &path.to_str().into()),
            "{cause}"
        );
    }

    #[test]
    fn the_account_agrees_with_the_clock_and_the_scheduler() {
        let trace = planted(&["crowd"]);
        let account = main_thread(&trace);
        // The program cannot time its own exec and exit, so rtrace's figures may be a little
        // higher.
        for (ours, theirs) in [("wall_ns", "wall"), ("runq_ns", "runnable")] {
            let (ours, theirs) = (number(&account[ours]), trace.fact(theirs));
            assert!(
                (theirs * 9 / 10..theirs * 3 / 2).contains(&ours),
                "{ours} against {theirs}"
            );
        }
    }

    #[test]
    fn an_idle_pool_does_not_bury_the_answer() {
        let (text, run) = text_trace("--why", &[&program("planted"), "pool"]);
        assert!(text.lines().count() <= 30, "{text}");
        assert!(
            text.contains(&format!("blocked in futex on lock {:#x}", run.fact("lock"))),
            "{text}"
        );
        assert!(
            text.contains("threads only waited") && text.contains('█'),
            "{text}"
        );
    }

    #[test]
    fn threads_in_a_deadlock_are_named_and_not_called_idle() {
        for arguments in [&[][..], &["retrying"]] {
            let mut target = Process::start(command(&[&program("deadlock")]).args(arguments));
            let stuck = target.wait_for("the deadlock", |target| {
                let stuck = Vec::from_iter(facts(&target.stdout(), "stuck"));
                (stuck.len() == 2).then_some(stuck)
            });
            let server = target.fact("server");
            target.wait_until_asleep();
            let options = format!("--why --timeout 500ms -p {}", target.pid());
            let (trace, (text, _)) = (Live::attach(&options).finish(), text_trace(&options, &[]));
            let idle = trace.of("why").into_iter().filter(|it| it["idle"] == true);
            assert_eq!(Vec::from_iter(idle.map(|it| number(&it["tid"]))), [server]);
            for tid in stuck {
                assert!(text.contains(&format!("deadlock/{tid}")), "{text}");
            }
            assert!(text.lines().count() <= 30, "{text}");
        }
    }

    #[test]
    fn a_filter_is_refused_since_the_parts_would_not_add_up() {
        run("--why -e read", &["true"]).refused(2, &["--why", "filter"]);
    }

    #[test]
    fn minor_faults_are_shared_among_their_places_though_few_have_stacks() {
        let script = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../tests/programs/new_pages.py"
        );
        let ran = run("--why -k", &["/usr/bin/python3", script]).succeeded();
        let share = Regex::new(r"in minor faults \(\d+×\)\n +(\d+)% at large ").unwrap();
        let share = share.captures(&ran.stderr).map(|it| it[1].parse().unwrap());
        // `large` takes 80% of the script's faults, and Python's start takes a few more.
        assert!(
            share.is_some_and(|it| (60..90).contains(&it)),
            "{}",
            ran.stderr
        );
    }
}
