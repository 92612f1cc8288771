//! Under ptrace, each syscall returns what it would untraced, even if attaching or an ignored
//! signal interrupts it.

use rustix::process::Signal;

use crate::harness::*;

/// Options that make the tracee stop at every syscall, at none, and at some.
const MODES: [&str; 3] = ["", "--tree", "--seccomp-bpf -e write,epoll_pwait"];

fn alone(words: &[&str]) -> String {
    Process::start(&mut command(words))
        .finish()
        .succeeded()
        .stdout
}

#[track_caller]
fn assert_same_as_alone(modes: &[&str], words: &[&str]) {
    let expected = alone(words);
    for mode in modes {
        let traced = run(&format!("--engine ptrace -o /dev/null {mode}"), words);
        assert_eq!(traced.succeeded().stdout, expected, "{mode} {words:?}");
    }
}

#[test]
fn ignored_signals_cut_no_call_short() {
    assert_same_as_alone(&MODES, &[&program("blocking"), "ignored"]);
}

#[test]
fn a_handled_signal_still_interrupts_a_call_that_was_resumed() {
    assert_same_as_alone(&MODES[..2], &[&program("blocking"), "handled"]);
}

#[test]
fn ignored_signals_neither_cut_a_timeout_nor_keep_it_from_ending() {
    assert_same_as_alone(&MODES[..2], &[&program("timeouts")]);
}

#[test]
fn a_reset_during_a_resumed_call_is_reported_by_the_next_call() {
    assert_same_as_alone(&MODES[..2], &[&program("reset")]);
}

fn assert_calls_end_whole_without_rtrace(name: &str, signal: Signal) {
    let path = program(name);
    let expected = alone(&[&path, "quiet"]);
    let mut target = Process::start(&mut command(&[&path, "quiet"]));
    target.fact("ready");
    // The second rtrace attaches to calls that the first one has already resumed.
    for _ in 0..2 {
        target.wait_until_asleep();
        let mut live = Live::attach(&format!("--engine ptrace -p {}", target.pid()));
        live.wait_for("a wait", |line| line["type"] == "blocked");
        target.wait_until_asleep();
        live.rtrace.signal(signal);
        live.rtrace.finish();
    }
    // Once the tracer is gone, a call that is resumed in steps returns after the current step: a
    // long iovec after a few elements, and a read at its minimum of 6 bytes. The program checks the
    // data.
    let ended = target.finish().succeeded();
    assert_eq!(ended.stdout.lines().count(), expected.lines().count());
    for (line, alone) in ended.stdout.lines().zip(expected.lines()) {
        let is_step = ["long_writev=1", "low_water=6", "terminal_minimum=6"].contains(&line);
        assert!(line == alone || is_step, "{line}, but {alone} untraced");
    }
}

#[test]
fn calls_that_attaching_has_cut_end_whole_after_rtrace_detaches_or_is_killed() {
    assert_calls_end_whole_without_rtrace("blocking", Signal::INT);
    assert_calls_end_whole_without_rtrace("blocking", Signal::KILL);
}

mod host {
    use super::*;

    #[test]
    fn the_other_modes_cut_no_call_short() {
        let modes = [
            "-c",
            "-e close",
            "--no-follow",
            "--inject getppid:error=EPERM",
        ];
        let words = [&*program("blocking"), "ignored"];
        assert_same_as_alone(&modes, &words);
        let scratch = Scratch::new();
        let options = format!(
            "record --engine ptrace --syscalls -o {}",
            scratch.path("data")
        );
        assert_eq!(run(&options, &words).succeeded().stdout, alone(&words));
    }

    #[cfg(target_arch = "x86_64")]
    #[test]
    fn a_32_bit_program_has_its_calls_resumed_too() {
        for mode in ["ignored", "handled"] {
            assert_same_as_alone(&MODES, &[&program("blocking32"), mode]);
        }
        assert_calls_end_whole_without_rtrace("blocking32", Signal::KILL);
    }

    #[test]
    fn a_resumed_call_is_one_line_with_the_programs_arguments_and_result() {
        let path = program("blocking");
        let options = "--engine ptrace -e write,epoll_pwait";
        let mut target = Process::start(&mut command(&[&path, "quiet"]));
        target.fact("ready");
        let mut live = Live::attach(&format!("{options} -p {}", target.pid()));
        live.wait_for("a wait", |line| line["type"] == "blocked");
        let size = target.finish().succeeded().fact("pipe_write");
        for trace in [live.finish(), trace(options, &[&path, "ignored"])] {
            let mut writes = trace.calls("write");
            writes.retain(|call| call["args"]["count"].as_i64() > Some(100));
            let is_whole =
                |call: &&serde_json::Value| call["args"]["count"] == size && call["ret"] == size;
            assert!(
                !writes.is_empty() && writes.iter().all(is_whole),
                "{writes:?}"
            );
            let waits = Vec::from_iter(
                trace
                    .calls("epoll_pwait")
                    .iter()
                    .map(|call| call["ret"].as_i64()),
            );
            assert_eq!(waits, [Some(1); 2]);
        }
    }

    #[test]
    fn a_signal_for_the_process_fails_no_other_threads_wait() {
        let modes = [&MODES[..], &["--no-follow"]].concat();
        assert_same_as_alone(&modes, &[&program("bystanders"), "300"]);
    }

    #[test]
    fn a_burst_of_children_that_end_fails_no_wait() {
        assert_same_as_alone(&MODES, &[&program("crowd")]);
    }

    #[test]
    fn attaching_and_detaching_fail_no_wait_while_children_exit() {
        let mut target = Process::start(&mut command(&[&program("bystanders")]));
        target.fact("ready");
        let options = format!(
            "--engine ptrace -o /dev/null --timeout 30ms -p {}",
            target.pid()
        );
        (0..20).for_each(|_| drop(run(&options, &[]).succeeded()));
        assert_eq!(target.finish().succeeded().fact("failures"), 0);
    }

    #[test]
    fn stopping_and_continuing_fails_a_wait_as_it_does_untraced() {
        let path = program("bystanders");
        let failures = |launcher: &str| {
            let script = format!("exec {launcher} sh -c 'echo pid=$$; exec {path}'");
            let mut running = Process::start(&mut command(&["sh", "-c", &script]));
            let (pid, _) = (running.fact("pid"), running.fact("ready"));
            let waiters_are = |states: [char; 2]| {
                let threads = std::fs::read_dir(format!("/proc/{pid}/task"))
                    .unwrap()
                    .skip(1);
                threads.map(|it| it.unwrap().path()).all(|thread| {
                    let read = |name| std::fs::read_to_string(thread.join(name)).unwrap();
                    states
                        .iter()
                        .any(|state| read("status").contains(&format!("State:\t{state}")))
                })
            };
            for (signal, states) in [("STOP", ['S'; 2]), ("CONT", ['T', 't'])] {
                wait_until("the waiting threads", || waiters_are(states));
                std::thread::sleep(std::time::Duration::from_millis(300));
                shell(&format!("kill -{signal} {pid}")).succeeded();
            }
            wait_until("the waiting threads", || waiters_are(['S'; 2]));
            running.finish().succeeded().fact("failures")
        };
        let expected = failures("");
        for mode in MODES {
            let launcher = format!("{} --engine ptrace -o /dev/null {mode} --", binary());
            assert_eq!(failures(&launcher), expected, "{mode}");
        }
    }

    #[test]
    fn an_injected_interruption_is_not_undone() {
        let options = "--engine ptrace --inject epoll_pwait:error=EINTR:signal=WINCH";
        let trace = Live::start(options, &[&program("endless")]).finish();
        assert_eq!(trace.call("epoll_pwait")["errno"], "EINTR");
        assert!(
            trace.run.stderr.contains("Interrupted system call"),
            "{:?}",
            trace.run
        );
    }
}
