//! Lost events: under a flood or with a slow reader, every event is either shown or counted as
//! lost.

use crate::harness::*;
use std::io::{BufRead, BufReader, read_to_string};

/// Traces the shell script `floods` while nothing reads rtrace's output.
fn unread(options: &str, floods: &str) -> Trace {
    let options = format!("--json --fail-on-loss -e trace=getppid {options}");
    let script = format!("FLOOD={}; read go; {floods}", program("flood"));
    let mut shell = Process::start(&mut command(&["sh", "-c", &script]));
    shell.wait_until_asleep();
    let options = format!("{options} -p {}", shell.pid());
    let (rtrace, output) = Process::piped(&mut rtrace(&options, &[]));
    let (mut output, mut text) = (BufReader::new(output), String::new());
    output.read_line(&mut text).unwrap();
    shell.send("go\n");
    // The script finishes although the output is unread, so the slow reader did not stall it.
    let calls: i64 = shell.finish().succeeded().facts("calls").iter().sum();
    text += &read_to_string(output).unwrap();
    let trace = Trace::parse(&text, rtrace.finish());
    let shown = trace.calls("getppid").len() as i64;
    assert_eq!(shown + trace.lost("syscall"), calls);
    trace
}

#[test]
fn shown_and_lost_add_up_exactly() {
    let calls = if in_guest() { 100_000 } else { 500_000 };
    let trace = unread("--buffer 64K --spool 0", &format!("$FLOOD {calls} 2"));
    assert!(trace.lost("syscall") > 0);
    assert!(
        trace
            .of("lost")
            .iter()
            .all(|line| line["cause"].is_string())
    );
    assert_eq!(trace.run.status, 125);
}

mod host {
    use super::*;
    use rustix::process::Signal;

    #[test]
    fn the_spool_keeps_what_a_slow_reader_has_not_taken() {
        // In total this is more than the ring buffers and the backlog in memory hold. Each burst is
        // small enough for a busy machine to drain.
        let floods = "for i in $(seq 40); do $FLOOD 4000; sleep 0.03; done";
        unread("--buffer 4M", floods).complete();
    }

    #[test]
    fn loss_is_not_a_failure_unless_asked_and_text_reports_it() {
        let options = "-o - -e trace=getppid --buffer 64K --spool 0";
        let (mut rtrace, output) = Process::piped(&mut rtrace(
            options,
            &["sh", "-c", &format!("exec {} 500000 >&2", program("flood"))],
        ));
        let calls = rtrace.fact("calls");
        let text = read_to_string(output).unwrap();
        rtrace.finish().succeeded();
        assert!(text.matches("getppid(").count() < calls as usize);
        assert!(text.contains("lost"));
    }

    /// Simulates a slow machine, by blocking the output for longer than rtrace's time limit after
    /// Ctrl-C.
    #[test]
    fn ctrl_c_prints_a_short_backlog_however_late() {
        let flood = program("flood");
        let script =
            format!("read go; {flood} 600; read go; {flood} 3; echo done=1; read stop; true");
        let mut target = Process::start(&mut command(&["sh", "-c", &script]));
        target.wait_until_asleep();
        let options = format!("--json -e trace=getppid -p {}", target.pid());
        let (rtrace, output) = Process::piped(&mut rtrace(&options, &[]));
        let (mut output, mut text) = (BufReader::new(output), String::new());
        output.read_line(&mut text).unwrap();
        rustix::pipe::fcntl_setpipe_size(output.get_ref(), 4096).unwrap();
        target.send("go\n");
        wait_until("its one page to be taken", || {
            rustix::io::ioctl_fionread(output.get_ref()).unwrap() != 0
        });
        target.send("go\n");
        target.fact("done");
        rtrace.signal(Signal::INT);
        let run = rtrace.finish().succeeded();
        text += &read_to_string(output).unwrap();
        let trace = Trace::parse(&text, run).complete();
        assert_eq!(trace.calls("getppid").len(), 603);
        target.finish().succeeded();
    }

    #[test]
    fn ctrl_c_in_a_flood_ends_on_a_whole_line_and_counts_the_rest() {
        let script = format!("read go; {} 300000; read stop; true", program("flood"));
        let mut target = Process::start(&mut command(&["sh", "-c", &script]));
        target.wait_until_asleep();
        let options = format!("--json -e trace=getppid -p {}", target.pid());
        let (rtrace, output) = Process::piped(&mut rtrace(&options, &[]));
        let mut output = BufReader::new(output);
        let mut text = String::new();
        output.read_line(&mut text).unwrap();
        target.send("go\n");
        let calls = target.fact("calls");
        rtrace.signal(Signal::INT);
        text += &read_to_string(output).unwrap();
        let trace = Trace::parse(&text, rtrace.finish().succeeded());
        assert_eq!(
            trace.calls("getppid").len() as i64 + trace.lost("syscall"),
            calls
        );
        target.finish().succeeded();
    }
}
