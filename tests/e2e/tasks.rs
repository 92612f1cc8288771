//! Threads, children, and the ways in which a command starts and ends.

use crate::harness::*;

#[test]
fn exec_by_a_second_thread_keeps_the_trace() {
    let trace = trace("", &[&program("thread_exec")]);
    let exec = trace.call_where("execve", |call| call["args"]["path"] == "/bin/echo");
    assert_eq!(exec["ret"], 0);
    let write = trace.call_where("write", |call| call["args"]["buf"] == "hi\n");
    assert!(
        write["tid"] == trace.fact("leader") && write["comm"] == "echo",
        "{write}"
    );
    assert!(write["seq"].as_i64() > exec["seq"].as_i64());
    assert!(trace.call("ppoll")["ret"].is_null() || trace.call("ppoll")["errno"].is_string());
    assert_eq!(trace.of("exit").len(), 2);
}

#[test]
fn children_are_followed_and_strangers_are_not() {
    let runs = if in_guest() { 50 } else { 1000 };
    let _stranger = Process::start(&mut command(&[
        "sh",
        "-c",
        "while :; do /bin/true; sleep 0.01; done",
    ]));
    let script = format!("i=0; while [ $i -lt {runs} ]; do /bin/true; i=$((i + 1)); done");
    let trace = trace("-e trace=execve", &["sh", "-c", &script]);
    let execs = trace.calls("execve");
    assert_eq!(
        execs
            .iter()
            .filter(|call| call["args"]["path"] == "/bin/true")
            .count(),
        runs
    );
    assert_eq!(execs.len(), runs + 1);
    assert_eq!(trace.of("exit").len(), runs + 1);
}

#[test]
fn a_fork_comes_before_all_that_its_child_does() {
    let mut live = Live::start("", &[&program("puppet")]);
    live.rtrace.send("tf");
    let trace = live.finish().complete();
    let (pid, thread, child) = (trace.fact("pid"), trace.fact("mark0"), trace.fact("mark1"));
    assert_eq!(trace.markers(), [thread, child]);
    let forks = trace.of("fork");
    assert_eq!(forks.len(), 2);
    for (fork, (child_pid, child_tid)) in forks.iter().zip([(pid, thread), (child, child)]) {
        assert!(
            fork["child_pid"] == child_pid && fork["child_tid"] == child_tid,
            "{fork}"
        );
        let own: Vec<_> = trace
            .lines
            .iter()
            .filter(|line| line["tid"] == child_tid)
            .collect();
        assert!(own[0]["seq"].as_i64() > fork["seq"].as_i64());
        // The child returns from its parent's fork, but must not be shown as having made that call.
        assert!(
            !own[0]["name"]
                .as_str()
                .unwrap_or_default()
                .starts_with("clone"),
            "{}",
            own[0]
        );
        assert_eq!(own.last().unwrap()["type"], "exit");
    }
}

#[test]
fn no_follow_leaves_out_children_but_not_threads() {
    let mut live = Live::start("--no-follow", &[&program("puppet")]);
    live.rtrace.send("tf");
    let trace = live.finish().complete();
    assert_eq!(trace.markers(), [trace.fact("mark0")]);
}

#[test]
fn a_fatal_signal_is_in_the_exit_line_and_the_status() {
    for (signal, status) in [("KILL", 137), ("SEGV", 139)] {
        let scratch = Scratch::new();
        let script = format!("cd {}; ulimit -c 64; kill -{signal} $$", scratch.folder());
        let trace = Live::start("", &["sh", "-c", &script]).finish();
        assert_eq!(trace.run.status, status);
        assert_eq!(trace.of("exit")[0]["signal"], format!("SIG{signal}"));
    }
}

mod host {
    use crate::harness::*;

    #[test]
    fn the_commands_status_is_rtraces() {
        let trace = Live::start("", &["sh", "-c", "exit 3"]).finish();
        assert_eq!(trace.run.status, 3);
        assert_eq!(trace.of("exit")[0]["status"], 3);
    }

    #[test]
    fn a_command_that_cannot_run_gives_one_error_and_a_whole_trace() {
        let scratch = Scratch::new();
        let (absent, plain) = (scratch.path("absent"), scratch.write("plain", "text"));
        for (command, status) in [(&*absent, 127), ("absent-from-path", 127), (&plain, 126)] {
            Live::start("", &[command])
                .finish()
                .run
                .refused(status, &[command]);
        }
    }

    #[test]
    fn a_child_that_outlives_the_command_is_traced_to_its_end() {
        let script = "(while kill -0 $$; do sleep 0.01; done; exec echo late) 2>/dev/null &";
        let trace = trace("-e trace=write", &["sh", "-c", script]);
        trace.call_where("write", |call| call["args"]["buf"] == "late\n");
    }

    #[test]
    fn another_user_gets_their_ids_and_groups_and_no_capabilities() {
        let status = trace("-u nobody", &["cat", "/proc/self/status"]).run.stdout;
        let field = |name| {
            line_with(&status, name)
                .split_whitespace()
                .skip(1)
                .collect::<Vec<_>>()
        };
        let id = |option| shell(&format!("id {option} nobody")).stdout;
        assert_eq!(field("Uid:"), [id("-u").trim(); 4]);
        assert_eq!(field("Gid:"), [id("-g").trim(); 4]);
        assert_eq!(field("Groups:").join(" "), id("-G").trim());
        for set in ["CapPrm:", "CapEff:", "CapAmb:"] {
            assert_eq!(field(set), ["0000000000000000"]);
        }
    }

    #[test]
    fn variables_can_be_set_and_removed() {
        let run = shell(r#"GONE=1 $RTRACE -o /dev/null -E 'NEW=a b=c' -E GONE env"#).succeeded();
        assert_eq!(line_with(&run.stdout, "NEW="), "NEW=a b=c");
        assert!(!run.stdout.contains("GONE="));
    }

    #[test]
    fn the_command_inherits_what_it_would_untraced() {
        let probe = "sh -c 'grep -E \"^Sig(Blk|Ign)|^Umask\" /proc/self/status; ulimit -a; ls /proc/self/fd'";
        let run = |tracer| {
            shell(&format!("trap '' USR1; {tracer} {probe}"))
                .succeeded()
                .stdout
        };
        assert_eq!(run("$RTRACE -o /dev/null --sample"), run(""));
    }

    #[test]
    fn sigterm_to_rtrace_reaches_the_command() {
        let mut live = Live::start("", &["sleep", "1000"]);
        live.wait_for("the sleep", |line| line["type"] == "blocked");
        let trace = live.terminate();
        assert_eq!(trace.run.status, 143);
    }

    #[test]
    fn only_the_first_word_is_a_subcommand() {
        for options in ["-- stat", "-f stat"] {
            let run = run(&format!("-o /dev/null {options} --format=%n /"), &[]).succeeded();
            assert_eq!(run.stdout, "/\n");
        }
    }
}
