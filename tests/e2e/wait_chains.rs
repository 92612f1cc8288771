//! `--why` names the lock holder, peer or child that a thread waits for, follows such chains, and
//! finds deadlocks.

use serde_json::Value;

use crate::harness::{Live, Process, Trace, command, program, wait_until};

fn start(words: &[&str]) -> Process {
    Process::start(command(&[&program("culprit")]).args(words))
}

/// The thread's longest wait in this call.
fn cause<'a>(trace: &'a Trace, tid: i64, call: &str) -> &'a Value {
    let account = trace
        .of("why")
        .into_iter()
        .find(|it| it["tid"] == tid)
        .unwrap();
    let mut causes = account["causes"].as_array().unwrap().iter();
    let found = causes.find(|it| it["kind"] == "blocked" && it["call"] == call);
    found.unwrap_or_else(|| panic!("no {call} in {account}"))
}

fn has_frame(owner: &Value, symbol: &str) -> bool {
    owner["stack"]
        .as_array()
        .into_iter()
        .flatten()
        .any(|it| it["symbol"] == symbol)
}

fn ring(diners: usize) -> (Process, Vec<i64>) {
    let mut target = start(&["ring", &diners.to_string()]);
    target.fact("seated");
    let tids = (0..diners)
        .map(|seat| target.fact(&format!("diner{seat}")))
        .collect();
    (target, tids)
}

/// Starts a parent that waits for its child, while the child is blocked writing to the parent. The
/// caller attaches to them: a command that `--timeout` ends may be gone before a slow rtrace has
/// inspected it.
pub fn unread_child() -> (Process, i64) {
    let mut parent = start(&["unread"]);
    let child = parent.fact("child");
    wait_until("the child to sleep", || {
        std::fs::read_to_string(format!("/proc/{child}/stat")).is_ok_and(|it| it.contains(") S "))
    });
    parent.wait_until_asleep();
    (parent, child)
}

#[test]
fn a_deadlock_that_formed_before_attaching_is_found_with_its_stacks() {
    let (target, tids) = ring(3);
    let trace = Live::attach(&format!("--why --timeout 3s -p {}", target.pid())).finish();
    let [deadlock] = trace.of("deadlock")[..] else {
        panic!("{:?}", trace.lines)
    };
    let mut found: Vec<i64> = serde_json::from_value(deadlock["tids"].clone()).unwrap();
    let first = found.iter().position(|it| *it == tids[0]).unwrap();
    found.rotate_left(first);
    assert_eq!(found, tids);
    assert_eq!(cause(&trace, tids[0], "futex")["holder_tid"], tids[1]);
    let stuck = trace
        .of("why")
        .into_iter()
        .filter(|it| has_frame(it, "dine"));
    assert_eq!(stuck.count(), tids.len());
}

mod host {
    use std::{io::Write, net::TcpListener, thread, time::Duration};

    use super::*;
    use crate::go::GO_ENVIRONMENT;
    use crate::harness::{Scratch, line_with, run, shell, text_trace};

    const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/programs");

    /// Traces `culprit WHAT` from its start, with `input` on its stdin.
    fn launched(options: &str, what: &str, input: &str) -> Trace {
        let script = format!("printf {input} | exec {} {what}", program("culprit"));
        crate::harness::trace(options, &["sh", "-c", &script])
    }

    fn screen(options: &str, target: &Process) -> String {
        text_trace(
            &format!("--why {options} --timeout 1500ms -p {}", target.pid()),
            &[],
        )
        .0
    }

    #[test]
    fn a_cycle_of_any_length_comes_first() {
        for diners in [1, 7] {
            let (target, tids) = ring(diners);
            let text = screen("", &target);
            assert!(
                text.starts_with(&format!("deadlock of {diners} thread")),
                "{text}"
            );
            let line = line_with(&text, &format!("culprit/{} is blocked", tids[diners - 1]));
            assert!(
                line.ends_with(&format!("(forks), held by culprit/{}", tids[0])),
                "{text}"
            );
            assert_eq!(text.matches("at dine ").count(), diners, "{text}");
        }
    }

    #[test]
    fn a_recording_keeps_a_deadlock_between_a_parent_and_its_child() {
        let scratch = Scratch::new();
        let file = scratch.path("data");
        let (parent, child) = unread_child();
        let options = "record --syscalls --sched --faults --no-samples --timeout 1s --descendants";
        run(&format!("{options} -o {file} -p {}", parent.pid()), &[]).succeeded();
        let text = run(&format!("script --why -i {file}"), &[])
            .succeeded()
            .stdout;
        assert!(text.starts_with("deadlock of 2 threads"), "{text}");
        let line = line_with(
            &text,
            &format!("culprit/{child} is blocked in write on pipe"),
        );
        assert!(
            line.ends_with(&format!("for culprit/{}", parent.pid())),
            "{text}"
        );
    }

    #[test]
    fn a_mutex_has_its_name_its_holder_and_what_that_was_doing() {
        let script = format!("sleep 4 | exec {} hold", program("culprit"));
        let trace = crate::harness::trace("--why -k", &["sh", "-c", &script]);
        let wait = cause(&trace, trace.fact("pid"), "futex");
        assert_eq!(
            (&wait["symbol"], &wait["holder_tid"]),
            (&"ledger".into(), &trace.fact("holder").into()),
            "{wait}"
        );
        assert_eq!(wait["chain"][0]["call"], "clock_nanosleep", "{wait}");
        assert!(has_frame(wait, "post"), "{wait}");
    }

    #[test]
    fn a_chain_is_followed_to_its_end() {
        let script = format!("echo | exec {} relay", program("culprit"));
        let (text, run) = text_trace("--why -k", &["sh", "-c", &script]);
        let (first, [middle, back]) = (
            text.lines().next().unwrap(),
            ["middle", "back"].map(|it| run.fact(it)),
        );
        let parts = [
            &format!("waits for middle/{middle}"),
            "at ask (culprit.c:",
            &format!("which waits for back/{back}"),
            "which is ",
        ];
        parts.iter().fold(first, |rest, part| {
            rest.split_once(part)
                .unwrap_or_else(|| panic!("no {part} in\n{text}"))
                .1
        });
        assert!(text.contains("at crunch (culprit.c:"), "{text}");
    }

    #[test]
    fn so_is_one_through_processes_that_are_not_traced() {
        let mut target = start(&["relay"]);
        let [middle, back] = ["middle", "back"].map(|it| target.fact(it));
        target.send(&"x".repeat(40));
        // Inspection must cover most of the trace. On a crowded machine, loading the first stack's
        // symbols can delay the first inspection by a second.
        let trace = Live::attach(&format!("--why --timeout 5s -p {}", target.pid())).finish();
        let wait = cause(&trace, target.pid(), "read");
        assert_eq!(
            (&wait["peer_pid"], &wait["peer_comm"]),
            (&middle.into(), &"middle".into()),
            "{wait}"
        );
        let last = &wait["chain"][1];
        assert_eq!(
            (&last["pid"], &last["kind"]),
            (&back.into(), &"user".into()),
            "{wait}"
        );
        assert_eq!(trace.of("why").len(), 1);
    }

    #[test]
    fn a_file_lock_has_its_owner() {
        let scratch = Scratch::new();
        let python = |call: &str| {
            let script = format!(
                "import fcntl, sys; f = open('{}', 'w'); fcntl.{call}(f, fcntl.LOCK_EX); print('held=1', flush=True); sys.stdin.read()",
                scratch.path(call)
            );
            Process::start(&mut command(&["/usr/bin/python3", "-c", &script]))
        };
        for (function, call) in [("flock", "flock"), ("lockf", "fcntl")] {
            let mut owner = python(function);
            owner.fact("held");
            let waiter = python(function);
            waiter.wait_until_asleep();
            let trace =
                Live::attach(&format!("--why --timeout 1500ms -p {}", waiter.pid())).finish();
            let wait = cause(&trace, waiter.pid(), call);
            assert_eq!(
                (&wait["holder_tid"], &wait["peer_pid"]),
                (&owner.pid().into(), &owner.pid().into()),
                "{wait}"
            );
        }
    }

    #[test]
    fn epoll_is_charged_to_the_descriptor_that_ended_it_and_a_stall_is_told() {
        let mut target = start(&["loop"]);
        let (pipe, feeder) = (target.fact("pipe"), target.fact("feeder"));
        target.send("xxxxxxxxxxxx");
        let attached = Live::attach(&format!("--why --timeout 2s -p {}", target.pid())).finish();
        let from_start = launched("--why", "loop", "xx");
        let expected = [target.pid(), pipe, feeder];
        for (trace, [pid, pipe, feeder]) in [
            (&attached, expected),
            (
                &from_start,
                ["pid", "pipe", "feeder"].map(|it| from_start.fact(it)),
            ),
        ] {
            let account = trace
                .of("why")
                .into_iter()
                .find(|it| it["tid"] == pid)
                .unwrap();
            let is_named = |it: &Value| {
                it["object"] == format!("pipe:[{pipe}]")
                    && it["peer_pid"] == feeder
                    && it["call"].as_str().unwrap().starts_with("epoll")
            };
            assert!(
                account["causes"].as_array().unwrap().iter().any(is_named),
                "{account}"
            );
            assert_eq!(account["stall"]["call"], "clock_nanosleep", "{account}");
            assert!(
                account["stall"]["ns"].as_i64().unwrap() >= 200_000_000,
                "{account}"
            );
        }
        target.send("xxxxxxxxxxxxxxxxxxxxxxxx");
        let top = run(
            &format!("top --plain -d 1500ms -n 1 -p {}", target.pid()),
            &[],
        )
        .succeeded()
        .stdout;
        assert!(
            line_with(&top, &format!("pipe:[{pipe}]")).contains("ms "),
            "{top}"
        );
    }

    /// The report's first line must have `first`, and the `places` must follow `before_stacks`.
    fn assert_stuck_apart_from_the_pool(
        mut target: Process,
        idle: i64,
        [first, before_stacks]: [&str; 2],
        places: &[&str],
    ) {
        target.fact("pool");
        target.wait_until_asleep();
        let text = screen("", &target);
        assert!(text.lines().next().unwrap().contains(first), "{text}");
        let (_, stacks) = text.split_once(before_stacks).expect(&text);
        assert!(places.iter().all(|it| stacks.contains(it)), "{text}");
        let counted: i64 = line_with(&text, " idle threads")
            .split(' ')
            .next()
            .unwrap()
            .parse()
            .unwrap();
        assert!(counted >= idle, "{text}");
    }

    #[test]
    fn pythons_stuck_threads_are_shown_with_their_stacks_and_its_pool_is_idle() {
        let target = Process::start(&mut command(&[
            "/usr/bin/python3",
            &format!("{PROGRAMS}/pool.py"),
        ]));
        assert_stuck_apart_from_the_pool(
            target,
            8,
            ["futex", "never came back from:"],
            &["at pay ", "at refund "],
        );
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn so_are_javas() {
        let java = "/usr/lib/jvm/java-17-openjdk-amd64/bin/java";
        let target = Process::start(&mut command(&[java, &format!("{PROGRAMS}/java/Pool.java")]));
        assert_stuck_apart_from_the_pool(
            target,
            6,
            ["deadlock of 2 threads", "a Java monitor, held by"],
            &["at Pool.transfer "],
        );
    }

    #[test]
    fn a_go_servers_first_line_is_its_slow_upstream() {
        let scratch = Scratch::new();
        let app = scratch.path("proxy");
        shell(&format!(
            "{GO_ENVIRONMENT}; go build -o {app} {PROGRAMS}/proxy.go"
        ))
        .succeeded();
        let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = upstream.local_addr().unwrap();
        thread::spawn(move || {
            for client in upstream.incoming() {
                thread::sleep(Duration::from_millis(300));
                _ = client.unwrap().write_all(b"at last");
            }
        });
        let mut server = Process::start(&mut command(&[&app, &address.to_string()]));
        let url = format!("http://127.0.0.1:{}/[1-100]", server.fact("port"));
        let _client = Process::start(&mut command(&["curl", "-s", "--noproxy", "*", &url]));
        let text = screen("", &server);
        assert!(
            text.lines()
                .next()
                .unwrap()
                .contains(&format!("->{address}]")),
            "{text}"
        );
    }
}
