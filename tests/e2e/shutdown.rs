//! How rtrace ends. It waits for its command to exit, but a second signal always ends it.

mod group_signals;

use rustix::process::Signal;

use crate::harness::*;

/// A script that takes three seconds to exit on SIGTERM, which is longer than any of rtrace's grace
/// periods.
const SLOW_SHUTDOWN: &str =
    "trap 'sleep 3; echo closed=1; exit 9' TERM; echo ready=1; while :; do sleep 0.1; done";

#[test]
fn a_slow_shutdown_is_traced_to_its_end() {
    let mut live = Live::start("-e write", &["sh", "-c", SLOW_SHUTDOWN]);
    live.rtrace.fact("ready");
    let trace = live.terminate();
    assert_eq!((trace.run.status, trace.fact("closed")), (9, 1));
    assert_eq!(trace.of("exit").last().unwrap()["status"], 9);
}

#[test]
fn every_source_ends_at_one_instant() {
    let target = Process::start(&mut command(&[&program("pingpong"), "1000000000"]));
    let options = format!(
        "--sched --faults --sample -p {} --timeout 200ms",
        target.pid()
    );
    let trace = Live::start(&options, &[]).finish();
    let last = |kind| trace.of(kind).into_iter().map(began).max().unwrap();
    // The program sleeps in each round. If both sources stop together, at most one sleep begins
    // after the last syscall.
    let calls_end = last("syscall");
    let later = trace
        .of("sched")
        .into_iter()
        .filter(|wait| wait["state"] == "sleeping" && began(wait) > calls_end);
    assert!(later.count() <= 1 || !trace.of("lost").is_empty());
    assert!(last("sched") <= last("end"));
}

mod host {
    use super::*;

    #[test]
    fn after_the_timeout_each_launcher_waits_for_its_command() {
        let launchers = [
            "",
            "record",
            "record --sched",
            "stat",
            "top --plain",
            "seccomp",
        ];
        let scratch = Scratch::new();
        let start = |(index, launcher): (usize, &str)| {
            let output = if launcher.starts_with("top") {
                String::new()
            } else {
                format!("-o {}", scratch.path(&index.to_string()))
            };
            Process::start(&mut rtrace(
                &format!("{launcher} {output} --timeout 2s"),
                &["sh", "-c", SLOW_SHUTDOWN],
            ))
        };
        for running in Vec::from_iter(launchers.into_iter().enumerate().map(start)) {
            let run = running.finish();
            assert_eq!((run.status, run.fact("closed")), (9, 1), "{run:?}");
        }
    }

    #[test]
    fn a_second_signal_leaves_a_command_that_ignores_the_first() {
        let scratch = Scratch::new();
        for launcher in ["", "record", "stat", "seccomp"] {
            let options = format!("{launcher} -o {}", scratch.path("out"));
            let script = "trap '' TERM; echo pid=$$; exec sleep 999";
            let mut running = Process::start(&mut rtrace(&options, &["sh", "-c", script]));
            let pid = running.fact("pid");
            running.signal_until_it_ends(Signal::TERM);
            assert!(std::fs::exists(format!("/proc/{pid}")).unwrap());
            assert_eq!(running.finish().status, 143, "{launcher}");
        }
    }

    #[test]
    fn signals_end_an_rtrace_whose_reader_is_stuck() {
        let noisy = "head -c 3000000 /dev/urandom | dd bs=64 of=/dev/null 2>&-; echo done=1";
        for options in ["--json", "record --syscalls -s 64 -o -", "stat --json -I 1"] {
            for (signal, rest) in [
                (Signal::INT, ""),
                (Signal::TERM, ""),
                (Signal::TERM, "; sleep 999"),
            ] {
                let script = format!("{noisy}{rest}");
                let (mut running, _unread) =
                    Process::piped(&mut rtrace(options, &["sh", "-c", &script]));
                running.fact("done");
                running.signal_until_it_ends(signal);
                assert!(running.finish().status >= 0, "{options}");
            }
        }
    }

    #[test]
    fn an_output_command_that_fails_is_rtraces_failure() {
        for (options, reader) in [
            ("--fail-on-loss", "nosuchcmd"),
            ("", "cat >/dev/null; exit 3"),
            ("stat", "nosuchcmd"),
        ] {
            let run = shell(&format!("$RTRACE {options} -o '|{reader}' -- true"));
            run.refused(125, &["the output command", reader]);
        }
        shell("$RTRACE -o '|grep never' -- true").succeeded();
    }

    #[test]
    fn a_zombie_is_refused_by_every_command() {
        let zombie = Process::start(&mut command(&["true"]));
        let status = format!("/proc/{}/status", zombie.pid());
        wait_until("its end", || {
            std::fs::read_to_string(&status)
                .unwrap()
                .contains("State:\tZ")
        });
        let scratch = Scratch::new();
        let record = format!("record -o {}", scratch.path("data"));
        for options in [
            "",
            &record,
            "stat",
            "top",
            "serve --listen 127.0.0.1:0",
            "seccomp",
        ] {
            run(&format!("{options} -p {}", zombie.pid()), &[]).refused(125, &["has ended"]);
        }
    }
}
