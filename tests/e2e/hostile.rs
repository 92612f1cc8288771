//! Programs that try to exhaust or mislead the tracer.

use crate::harness::*;
use serde_json::Value;
use std::sync::LazyLock;

static HOSTILE: LazyLock<Trace> = LazyLock::new(|| trace("", &[&program("hostile")]));

/// The calls that the program labelled with this descriptor.
fn labelled(fd: i64) -> Vec<&'static Value> {
    let is_it = |call: &&Value| call["args"]["fd"] == fd || call["args"]["dirfd"] == fd;
    HOSTILE.of("syscall").into_iter().filter(is_it).collect()
}

fn exec_of(path: &str) -> &'static Value {
    HOSTILE.call_where("execve", |call| call["args"]["path"] == path)
}

fn assert_bounded(trace: &Trace) {
    for line in trace.lines.iter().map(Value::to_string) {
        assert!(line.len() < 16 << 10, "{} bytes: {line:.300}", line.len());
    }
}

#[test]
fn huge_arguments_give_bounded_lines_marked_as_cut() {
    assert_bounded(&HOSTILE);
    for (fd, key) in [(100, "buf"), (101, "iov"), (102, "path"), (103, "msg")] {
        let call = labelled(fd)[0];
        assert!(
            lists(call, "truncated", key),
            "{key}: {}",
            call["truncated"]
        );
    }
    assert!(lists(exec_of("/absent/million"), "truncated", "argv"));
    assert!(lists(HOSTILE.call("ppoll"), "truncated", "pollfds"));
}

#[test]
fn pointers_into_nowhere_are_unreadable_and_spare_their_neighbours() {
    for (fd, key) in [(104, "buf"), (105, "sockaddr"), (108, "path")] {
        let call = labelled(fd)[0];
        assert!(
            call["args"][key].is_null() && lists(call, "unreadable", key),
            "{call}"
        );
    }
    for (call, key) in [
        (labelled(106)[0], "iov"),
        (exec_of("/absent/nowhere"), "argv"),
    ] {
        assert!(call["args"][key].to_string().contains("\"fine\""), "{call}");
        assert!(lists(call, "unreadable", key), "{call}");
    }
}

#[test]
fn data_that_ends_with_its_mapping_is_read() {
    assert_eq!(labelled(107)[0]["args"]["buf"], "eee");
    assert_eq!(labelled(109)[0]["args"]["path"], "ee");
}

#[test]
fn memory_that_changes_gives_a_value_that_it_had_or_none() {
    let calls = labelled(110);
    assert_eq!(calls.len() as i64, HOSTILE.fact("races"));
    for call in calls {
        let path = call["args"]["path"].as_str();
        assert!(matches!(path, Some("a-name" | "b-name")) || lists(call, "unreadable", "path"));
    }
}

#[test]
fn every_syscall_survives_nonsense() {
    let trace = trace("-y", &[&program("nonsense")]);
    assert_bounded(&trace);
    let calls = trace.of("syscall");
    let sandboxed = calls.iter().skip_while(|call| {
        call["args"]["option"] != "PR_SET_SECCOMP" && call["args"]["op"] != "PR_SET_SECCOMP"
    });
    // The prctl before them, and the exit_group after.
    assert_eq!(sandboxed.count() as i64, trace.fact("calls") + 2);
}

mod host {
    use super::*;

    #[test]
    fn text_survives_them_at_any_detail() {
        for name in ["hostile", "nonsense"] {
            // At that detail the program outruns the usual rings on a busy machine.
            for options in ["", "--format strace -v -yy -s 99999 --buffer 128M"] {
                let (text, _) = text_trace(options, &[&program(name)]);
                line_with(&text, "exit_group(0)");
            }
        }
    }
}
