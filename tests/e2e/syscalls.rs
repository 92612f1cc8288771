//! Individual syscalls that tracers are known to get wrong.

use crate::harness::*;
use base64::prelude::*;
use serde_json::json;
use std::sync::LazyLock;

static EDGES: LazyLock<Trace> = LazyLock::new(|| {
    let scratch = Scratch::new();
    trace(
        "",
        &[&program("edges"), &scratch.write("cold", "/bin/true\0")],
    )
});

#[test]
fn a_path_in_cold_memory_is_shown() {
    let open = EDGES.call_where("openat", |call| call["args"]["path"] == "/bin/true");
    assert_eq!(open["ret"], EDGES.fact("cold_fd"));
    assert_eq!(open["args"]["flags"], json!(["O_RDONLY", "O_NOCTTY"]));
}

#[test]
fn an_exec_of_a_path_in_cold_memory_is_shown() {
    let exec = EDGES.call_where("execve", |call| call["args"]["path"] == "/bin/true");
    assert_eq!(exec["args"]["argv"], json!(["true", "cold"]));
    assert_eq!(exec["ret"], 0);
    assert_eq!(EDGES.of("exec")[1]["path"], "/bin/true");
}

#[test]
fn the_trace_runs_from_the_exec_of_the_command_to_its_exit() {
    let calls = EDGES.of("syscall");
    assert_eq!(calls[0]["args"]["path"], program("edges"));
    assert!(
        calls
            .iter()
            .all(|call| call["pid"] == EDGES.fact("pid") && call["tid"] == call["pid"])
    );
    let last = calls.last().unwrap();
    assert!(
        last["name"] == "exit_group" && last["ret"].is_null(),
        "{last}"
    );
    assert_eq!(EDGES.of("exit")[0]["status"], 0);
}

#[test]
fn a_bad_pointer_is_null_and_named_unreadable() {
    let open = EDGES.call_where("openat", |call| call["errno"] == "EFAULT");
    assert!(
        open["args"]["path"].is_null() && lists(open, "unreadable", "path"),
        "{open}"
    );
    assert_eq!(open["ret"], -1);
}

#[test]
fn an_empty_path_is_not_taken_for_a_bad_pointer() {
    assert_eq!(EDGES.call("unlinkat")["args"]["path"], "");
}

#[test]
fn ints_keep_their_sign() {
    assert_eq!(EDGES.call("mkdirat")["args"]["dirfd"], libc::AT_FDCWD);
    assert_eq!(EDGES.call("wait4")["args"]["pid"], -1);
    let map = EDGES.call_where("mmap", |call| call["args"]["length"] == 12345);
    assert_eq!(map["args"]["fd"], -1);
    assert_eq!(map["ret"], EDGES.fact("mapped"));
}

#[test]
fn the_newest_calls_have_names_and_arguments() {
    let names = ["file_setattr", "listns", "rseq_slice_yield", "fchroot"];
    let trace = trace(&format!("-e {}", names.join(",")), &[&program("newest")]);
    assert_eq!(trace.names(), names);
    for name in names {
        assert_eq!(trace.call(name)["ret"], trace.fact(name));
        assert!(run(&format!("list {name}"), &[]).stdout.contains(name));
    }
    assert_eq!(trace.call("file_setattr")["args"]["path"], "/no/such/file");
    assert_eq!(trace.call("fchroot")["args"]["fd"], 99);
    let listns = &trace.call("listns")["args"];
    assert!(listns["req"].as_str().unwrap().contains("ns_type=NET_NS"));
    let ids = listns["ids"].as_array().into_iter().flatten();
    let ids = ids.map(|id| id.as_i64().unwrap());
    assert_eq!(Vec::from_iter(ids), trace.run.facts("id"));
}

/// The calling threads preempt the kernel while it frees dead tasks, and rtrace's state for those
/// tasks.
#[test]
fn calls_are_shown_or_counted_as_lost_while_other_tasks_die() {
    let run = Live::start("-e getppid", &[&program("among_deaths")]).finish();
    let shown = run.calls("getppid").len() as i64;
    assert_eq!(shown + run.lost("syscall"), run.fact("calls"));
}

#[test]
fn unknown_numbers_are_calls_that_fail_with_enosys() {
    let names = EDGES.names();
    let after = names.iter().position(|&name| name == "wait4").unwrap() + 1;
    for call in &EDGES.of("syscall")[after..after + 2] {
        assert!(call["errno"] == "ENOSYS" && call["ret"] == -1, "{call}");
    }
    assert_ne!(names[after], names[after + 1]);
    assert_eq!(names[after + 2], "rt_sigaction");
}

#[test]
fn a_handler_that_returns_gives_one_signal_and_one_sigreturn() {
    assert_eq!(EDGES.calls("rt_sigreturn").len(), 1);
    let signals = EDGES.of("signal");
    assert!(
        signals.len() == 1 && signals[0]["signal"] == "SIGUSR1",
        "{signals:?}"
    );
}

#[test]
fn a_restarted_read_is_shown_twice_around_its_signal() {
    let trace = trace("", &[&program("restart")]);
    let story: Vec<_> = (trace.lines.iter())
        .filter(|line| line["tid"] == trace.fact("reader") && line["type"] != "blocked")
        .filter(|line| line["signal"] != "SIGCHLD")
        .skip_while(|line| !(line["name"] == "read" && line["args"]["fd"] == 50))
        .collect();
    assert_eq!(story[0]["errno"], "ERESTARTSYS");
    assert_eq!(story[1]["signal"], "SIGUSR1");
    assert_eq!(story[2]["name"], "write");
    assert_eq!(story[3]["name"], "rt_sigreturn");
    assert!(
        story[4]["name"] == "read" && story[4]["ret"] == 1,
        "{}",
        story[4]
    );
    assert_eq!(story[4]["args"]["buf"], "x");
}

#[test]
fn a_call_that_seccomp_denies_is_shown_with_its_path() {
    for options in ["", "-Z"] {
        let trace = trace(options, &[&program("denied"), "/absent/denied"]);
        let call = trace.call("mkdirat");
        assert!(
            call["args"]["path"] == "/absent/denied" && call["errno"] == "EPERM",
            "{call}"
        );
    }
}

#[test]
fn odd_bytes_can_be_recovered_from_json() {
    let trace = trace("", &[&program("odd_bytes")]);
    let exact =
        |value: &serde_json::Value| BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap();
    let [invalid, valid] = trace.calls("unlinkat")[..] else {
        panic!()
    };
    assert_eq!(
        invalid["args"]["path"],
        "/absent/q\"b\\n\ne\x1b[31m\u{fffd}\u{fffd}"
    );
    assert_eq!(
        exact(&invalid["args"]["path_b64"]),
        b"/absent/q\"b\\n\ne\x1b[31m\xff\xfe"
    );
    assert_eq!(valid["args"]["path"], "/absent/é\"\\\n\x1b\u{9b}");
    assert!(valid["args"].get("path_b64").is_none());
    assert_eq!(
        exact(&trace.call("write")["args"]["buf_b64"]),
        b"\x1b]0;title\x07\r\0\xff"
    );
    assert_eq!(valid["comm"], "\x1b[1mééééé\u{fffd}");
    assert_eq!(exact(&valid["comm_b64"]), &"\x1b[1méééééé".as_bytes()[..15]);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn int_0x80_uses_the_32_bit_table() {
    let trace = trace("", &[&program("int80")]);
    let call = trace.call_where("getppid", |call| call["abi"].is_string());
    assert_eq!(call["ret"], trace.fact("parent"));
    assert_eq!(trace.calls("getppid").len(), 2);
    assert!(trace.calls("semget").is_empty());
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_32_bit_program_is_decoded_with_its_own_layouts() {
    let scratch = Scratch::new();
    let trace = trace("", &[&program("compat"), scratch.folder()]);
    let watch = trace.call("inotify_add_watch");
    assert_eq!(watch["args"]["path"], scratch.folder());
    assert!(
        watch["ret"] == trace.fact("watch") && watch["abi"].is_string(),
        "{watch}"
    );
    let socket = trace.call("socket");
    assert!(socket["args"]["domain"] == "AF_UNIX" && socket["ret"] == trace.fact("socket"));
    let parts = trace.call("writev")["args"].to_string();
    assert!(
        parts.contains(r#""first ""#) && parts.contains(r#""second\n""#),
        "{parts}"
    );
    assert!(
        trace.call("nanosleep")["args"]
            .to_string()
            .contains(":1234567}")
    );
    assert_eq!(trace.call("mkdir")["errno"], "EEXIST");
    let map = trace.call_where("mmap2", |call| call["args"]["length"] == 12345);
    assert!(
        map["ret"] == trace.fact("mapped") && map["args"]["fd"] == -1,
        "{map}"
    );
}

mod host {
    use crate::harness::*;

    #[test]
    fn text_shows_a_bad_pointer_as_its_address_and_names_at_fdcwd() {
        let scratch = Scratch::new();
        let cold = scratch.write("cold", "/bin/true\0");
        let (text, _) = text_trace("", &[&program("edges"), &cold]);
        assert!(line_with(&text, "EFAULT").contains("openat(AT_FDCWD, 0x1, O_RDONLY)"));
        line_with(&text, "mkdirat(AT_FDCWD, \"/\", 0700)");
        line_with(&text, "wait4(-1, ");
        assert!(line_with(&text, ", 12345, ").contains(", -1, 0)"));
    }

    #[test]
    fn no_control_character_reaches_the_terminal() {
        for options in ["", "--format strace", "-e write=all", "-C"] {
            let (text, _) = text_trace(options, &[&program("odd_bytes")]);
            assert_eq!(text.matches("\"/absent/").count(), 2, "{text}");
            assert!(
                !text.chars().any(|c| c.is_control() && c != '\n'),
                "{text:?}"
            );
        }
    }
}
