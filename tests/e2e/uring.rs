//! `--uring`.

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Live, Process, Trace, program, rtrace};

fn tagged(trace: &Trace, user_data: u32) -> Vec<&Value> {
    let mut operations = trace.of("uring");
    operations.retain(|operation| operation["user_data"] == format!("{user_data:#x}"));
    operations
}

#[test]
fn operations_have_their_descriptor_result_and_latency() {
    let mut live = Live::start("--uring --no-syscalls", &[&program("uring")]);
    live.rtrace.fact("done");
    live.rtrace.send("x");
    let trace = live.finish().complete();
    let only = |user_data| match tagged(&trace, user_data)[..] {
        [operation] => operation,
        ref others => panic!("{user_data}: {others:?}"),
    };
    for (user_data, name, fd, result) in [
        (1, "WRITE", "writer", "written"),
        (2, "READ", "reader", "read"),
    ] {
        let operation = only(user_data);
        assert_eq!(operation["name"], name);
        assert_eq!(operation["tid"], trace.fact("pid"));
        assert_eq!(operation["fd"], trace.fact(fd));
        assert_eq!(operation["ret"], trace.fact(result));
    }
    let failures = [
        (3, "closed", libc::EBADF, "EBADF"),
        (4, "refused", libc::EINVAL, "EINVAL"),
        (5, "timed_out", libc::ETIME, "ETIME"),
    ];
    for (user_data, fact, errno, name) in failures {
        assert_eq!(trace.fact(fact), -i64::from(errno));
        assert_eq!(
            (&only(user_data)["ret"], &only(user_data)["errno"]),
            (&(-1).into(), &name.into())
        );
    }
    assert!((50_000_000..=trace.fact("delay")).contains(&only(5)["dur_ns"].as_i64().unwrap()));
    assert!(only(5).get("fd").is_none());
    assert_eq!(
        tagged(&trace, 6)
            .iter()
            .filter(|poll| poll["more"] == true)
            .count(),
        2
    );
}

#[test]
fn an_operation_in_flight_at_the_end_is_shown_without_a_result() {
    // The program inherits an ignored SIGTERM from the shell, and so outlives the trace.
    let script = format!("trap '' TERM; exec {}", program("uring"));
    let mut live = Live::start("--uring --no-syscalls", &["sh", "-c", &script]);
    live.rtrace.fact("done");
    live.rtrace.signal_until_it_ends(Signal::TERM);
    let trace = live.finish();
    let last = *tagged(&trace, 6).last().unwrap();
    assert_eq!(
        (&last["name"], &last["ret"]),
        (&"POLL_ADD".into(), &Value::Null)
    );
}

mod host {
    use super::*;

    #[test]
    fn text_shows_only_failures_under_capital_z() {
        let mut tracer = Process::start(&mut rtrace(
            "--uring --no-syscalls -Z",
            &[&program("uring")],
        ));
        tracer.send("x");
        let text = tracer.finish().succeeded().stderr;
        assert!(
            text.contains("io_uring FSYNC(999, user_data=0x3) = -1 EBADF"),
            "{text}"
        );
        assert!(!text.contains("WRITE"), "{text}");
    }
}
