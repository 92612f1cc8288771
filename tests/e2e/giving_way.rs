//! On a busy machine, records for a file that nobody reads wait to be decoded.

mod host {
    use std::{
        fs, thread,
        time::{Duration, Instant},
    };

    use rustix::process::Signal;

    use crate::harness::*;

    /// Keeps a CPU busy. rtrace gives way only if it needs 5% of a CPU, so the calls must be frequent
    /// enough for that even when both tests share the CPU.
    const BUSY: &str = "
import os
print('ready=1', flush=True)
while True:
    os.getppid()
    sum(range(250))
";
    const STALL: Duration = Duration::from_secs(2);

    struct Stalled {
        target: Process,
        rtrace: Process,
        scratch: Scratch,
        /// When the file last grew, and to what size.
        grew: (Instant, u64),
    }

    /// The size of the trace. Asking for that does not count as reading it.
    fn size(scratch: &Scratch) -> u64 {
        fs::metadata(scratch.path("trace")).map_or(0, |it| it.len())
    }

    /// Traces a busy program on the one CPU that both may use, until the file has stopped growing.
    fn stall() -> Stalled {
        let allowed = rustix::thread::sched_getaffinity(None).unwrap();
        let cpu = (0..).find(|it| allowed.is_set(*it)).unwrap().to_string();
        let pinned = |words: &[&str]| command(&[&["taskset", "-c", &cpu], words].concat());
        let mut target = Process::start(&mut pinned(&["/usr/bin/python3", "-c", BUSY]));
        target.fact("ready");
        let (scratch, pid) = (Scratch::new(), target.pid().to_string());
        let words = [
            &binary(),
            "--json",
            "-o",
            &scratch.path("trace"),
            "-p",
            &pid,
        ];
        let rtrace = Process::start(&mut pinned(&words));
        let mut grew = (Instant::now(), 0);
        wait_until("the trace to stop growing", || {
            if size(&scratch) != grew.1 {
                grew = (Instant::now(), size(&scratch));
            }
            grew.1 != 0 && grew.0.elapsed() > STALL
        });
        Stalled {
            target,
            rtrace,
            scratch,
            grew,
        }
    }

    #[test]
    fn ctrl_c_loses_nothing_that_was_put_off() {
        let stalled = stall();
        stalled.rtrace.signal(Signal::INT);
        let run = stalled.rtrace.finish().succeeded();
        stalled.target.signal(Signal::KILL);
        assert!(size(&stalled.scratch) > stalled.grew.1);
        Trace::parse(&stalled.scratch.read("trace"), run).complete();
    }

    #[test]
    fn a_reader_ends_the_delay() {
        let stalled = stall();
        stalled.scratch.read("trace");
        while size(&stalled.scratch) == stalled.grew.1 {
            // Without a reader, the delay ends after ten seconds.
            assert!(stalled.grew.0.elapsed() < Duration::from_secs(9));
            thread::sleep(Duration::from_millis(10));
        }
        stalled.target.signal(Signal::KILL);
        let run = stalled.rtrace.finish().succeeded();
        Trace::parse(&stalled.scratch.read("trace"), run).complete();
    }
}
