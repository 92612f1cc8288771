//! `-p`: attaching to running processes, and showing syscalls that are blocked.

use crate::harness::*;

#[test]
fn calls_that_are_blocked_already_are_shown_and_left_alone() {
    let mut target = Process::start(&mut command(&[&program("sleepers")]));
    let (dozer, waiter, reader) = (target.fact("dozer"), target.fact("waiter"), target.pid());
    target.wait_until_asleep();
    let mut live = Live::attach(&format!("-p {reader}"));
    let mut blocked = |tid: i64| {
        live.wait_for("a blocked call", |line| {
            line["type"] == "blocked" && line["tid"] == tid
        })
    };
    let (sleep, futex, read) = (blocked(dozer), blocked(waiter), blocked(reader));
    assert_eq!(sleep["name"], "clock_nanosleep");
    assert!(sleep["args"].to_string().contains(":4321,"), "{sleep}");
    assert_eq!(futex["name"], "futex");
    assert_eq!(address(&futex["args"]["uaddr"]), target.fact("word"));
    assert!(
        read["name"] == "read" && read["args"]["count"] == 77,
        "{read}"
    );

    target.send("hello");
    let read = live.wait_for("the read", |line| line["type"] == "syscall");
    assert!(read["args"]["buf"] == "hello" && read["ret"] == 5, "{read}");
    assert!(read["dur_ns"].is_null(), "{read}");
    let trace = live.interrupt().complete();
    assert!(
        trace
            .lines
            .iter()
            .all(|line| line["name"] != "restart_syscall")
    );
    // The program fails if attaching woke any of its sleeping threads.
    target.finish().succeeded();
}

#[test]
fn several_targets_are_followed_until_all_are_gone() {
    let (mut first, mut second, mut stranger) = (Puppet::start(), Puppet::start(), Puppet::start());
    let live = Live::attach(&format!("-p {},{}", first.pid(), second.pid()));
    let mut expected = vec![first.mark(), first.mark_in_thread(), first.mark_in_child()];
    first.finish();
    stranger.mark();
    expected.push(second.mark());
    second.finish();
    assert_eq!(live.finish().complete().markers(), expected);
}

#[test]
fn a_call_that_blocks_later_is_shown_once_before_it_returns() {
    let mut live = Live::start("-e trace=read", &[&program("puppet")]);
    let is_input = |line: &serde_json::Value| line["name"] == "read" && line["args"]["fd"] == 0;
    let blocked = live.wait_for("the read", is_input);
    assert_eq!(blocked["type"], "blocked");
    let trace = live.finish().complete();
    let read = trace.call_where("read", is_input);
    assert!(read["dur_ns"].as_i64() >= Some(500_000_000), "{read}");
    assert!(
        (began(read) - began(&blocked)).abs() < 1_000_000,
        "{read} {blocked}"
    );
    assert_eq!(
        trace
            .of("blocked")
            .into_iter()
            .filter(|line| is_input(line))
            .count(),
        1
    );
}

#[test]
fn two_rtraces_see_the_same() {
    let mut puppet = Puppet::start();
    let options = format!("-e trace=close -p {}", puppet.pid());
    let both = [Live::attach(&options), Live::attach(&options)];
    let marks = [puppet.mark(), puppet.mark_in_child()];
    puppet.finish();
    for live in both {
        assert_eq!(live.finish().complete().markers(), marks);
    }
}

mod host {
    use crate::harness::*;

    #[test]
    fn pids_may_be_repeated_or_listed_with_spaces() {
        let mut puppets = [Puppet::start(), Puppet::start(), Puppet::start()];
        let [a, b, c] = puppets.each_ref().map(Puppet::pid);
        let mut command = rtrace(&format!("--json -p {a}"), &[]);
        let mut rtrace = Process::start(command.args(["-p", &format!("{b} {c}")]));
        rtrace.wait_for("the start", |rtrace| rtrace.stdout().find('\n'));
        let expected = puppets.each_mut().map(Puppet::mark);
        puppets.into_iter().for_each(Puppet::finish);
        let run = rtrace.finish();
        assert_eq!(
            Trace::parse(&run.stdout.clone(), run).complete().markers(),
            expected
        );
    }

    #[test]
    fn a_timeout_ends_the_trace_and_not_the_target() {
        let mut puppet = Puppet::start();
        let start = now();
        trace(&format!("--timeout 300ms -p {}", puppet.pid()), &[]);
        assert!(now() - start >= 300_000_000);
        puppet.mark();
        puppet.finish();
    }

    #[test]
    fn a_trailing_command_times_the_run_and_is_not_traced() {
        let mut puppet = Puppet::start();
        let mut live = Live::start(&format!("-p {}", puppet.pid()), &[&program("puppet")]);
        live.rtrace.send("c");
        live.rtrace.fact("mark0");
        let mark = puppet.mark();
        assert_eq!(live.finish().complete().markers(), [mark]);
        puppet.finish();
    }
}

#[test]
fn a_stopped_process_is_said_to_be_so() {
    let target = Puppet::start();
    let (pid, options) = (target.pid(), format!("--timeout 0.1s -p {}", target.pid()));
    assert!(!run(&options, &[]).stderr.contains("stopped"));
    shell(&format!(
        "kill -STOP {pid}; until grep -q 'State:.T' /proc/{pid}/status; do :; done"
    ));
    let said = run(&options, &[]).succeeded().stderr;
    assert!(said.contains(&format!("{pid} is stopped")), "{said}");
}

mod guest {
    use crate::harness::*;
    use std::fs;

    #[test]
    #[ignore = "needs a guest"]
    fn a_stranger_that_reuses_a_targets_pid_is_not_traced() {
        require_guest();
        let (gone, mut staying) = (Puppet::start(), Puppet::start());
        let pid = gone.pid();
        let live = Live::attach(&format!("-p {pid},{}", staying.pid()));
        gone.finish();
        let mut stranger = wait_for("the pid to be reused", || {
            fs::write("/proc/sys/kernel/ns_last_pid", (pid - 1).to_string()).unwrap();
            Some(Puppet::start()).filter(|puppet| puppet.pid() == pid)
        });
        stranger.mark();
        let mark = staying.mark();
        staying.finish();
        assert_eq!(live.finish().complete().markers(), [mark]);
    }
}
