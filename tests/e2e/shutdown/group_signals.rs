//! A signal reaches the command once, whether it is sent to rtrace or to the whole process group.

use rustix::process::{Pid, Signal, kill_process_group};

use crate::harness::*;

fn signals_counted(launcher: &str, signal: Signal, place: &[&str], send: impl Fn(&Process)) -> i64 {
    let (scratch, path, number) = (
        Scratch::new(),
        program("signal_count"),
        signal.as_raw().to_string(),
    );
    let options = format!("{launcher} -o {}", scratch.path("out"));
    let mut running = Process::start(&mut rtrace(&options, &[&[&*path, &number], place].concat()));
    running.fact("ready");
    send(&running);
    running.finish().fact("signals")
}

fn signal_group(running: &Process, signal: Signal) {
    kill_process_group(Pid::from_raw(running.pid() as i32).unwrap(), signal).unwrap();
}

#[test]
fn a_signal_for_the_group_arrives_once() {
    let count = signals_counted("", Signal::TERM, &[], |it| signal_group(it, Signal::TERM));
    assert_eq!(count, 1);
}

mod host {
    use super::*;

    #[test]
    fn each_launcher_passes_on_only_what_the_command_has_not_had() {
        for (launcher, signal) in [
            ("", Signal::INT),
            ("record", Signal::QUIT),
            ("stat", Signal::TERM),
            ("seccomp", Signal::TERM),
        ] {
            assert_eq!(
                signals_counted(launcher, signal, &[], |it| signal_group(it, signal)),
                1,
                "{launcher}"
            );
            assert_eq!(
                signals_counted(launcher, signal, &[], |it| it.signal(signal)),
                1,
                "{launcher}"
            );
        }
    }

    #[test]
    fn a_command_that_has_left_the_group_still_gets_the_signal() {
        let count = signals_counted("", Signal::TERM, &["apart"], |it| {
            signal_group(it, Signal::TERM)
        });
        assert_eq!(count, 1);
    }

    /// In a container the process group can be 1. Signalling it with `kill(-1)` would reach every
    /// process.
    #[test]
    fn a_command_in_group_1_gets_no_other_process_signalled() {
        let init = r#"
import os, signal, subprocess, sys
os.setsid()
os.open(os.ttyname(os.openpty()[1]), os.O_RDWR)
def suspend(job):
    job.send_signal(signal.SIGTSTP)
    os.waitpid(job.pid, os.WUNTRACED)
bystander = subprocess.Popen(["sleep", "1000"], process_group=0)
suspend(bystander)
code = "import os, sys; os.setpgid(0, 1); print(flush=True); sys.stdin.read()"
words = [sys.argv[1], "-o", "/dev/null", "--", sys.executable, "-c", code]
job = subprocess.Popen(words, process_group=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
job.stdout.readline()
suspend(job)
job.send_signal(signal.SIGCONT)
job.communicate()
print(f"status={job.returncode}")
print(f"woken={os.waitpid(bystander.pid, os.WCONTINUED | os.WNOHANG)[0]}")"#;
        let mut words = command(&["unshare", "-pf", "--mount-proc", "--kill-child"]);
        words.args(["/usr/bin/python3", "-c", init, &binary()]);
        let run = Process::start(&mut words).finish().succeeded();
        assert_eq!((run.fact("status"), run.fact("woken")), (0, 0));
    }

    /// timeout(1) sends its signal this way.
    #[test]
    fn a_signal_for_rtrace_and_then_for_the_group_arrives_once() {
        let send = |running: &Process| {
            running.signal(Signal::TERM);
            signal_group(running, Signal::TERM);
        };
        assert_eq!(signals_counted("", Signal::TERM, &[], send), 1);
    }

    /// Sends the signal to rtrace, and to each child of rtrace that `pkill` or `pidof` would match
    /// as rtrace.
    #[test]
    fn a_signal_for_every_process_named_rtrace_is_passed_on() {
        let send = |running: &Process| {
            let script = format!(
                r#"for p in $(grep -lsx "PPid:.{0}" /proc/[0-9]*/status | cut -d/ -f3) {0}; do
                    if grep -q rtrace /proc/$p/comm || grep -qF "$RTRACE" /proc/$p/cmdline || [ /proc/$p/exe -ef "$RTRACE" ]
                    then kill $p; fi
                done"#,
                running.pid()
            );
            shell(&script).succeeded();
        };
        assert_eq!(signals_counted("", Signal::TERM, &[], send), 1);
    }
}
