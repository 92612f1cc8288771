//! Rarely used syscalls, with their arguments at the very end of a mapping. The programs print the
//! line that rtrace should show for each call.

mod meanings;

use crate::harness::*;
use serde_json::json;

/// Each line that the program printed must be in the trace, in the same order.
#[track_caller]
fn assert_lines(trace: &str, expected: &str) {
    let mut lines = trace.lines().filter_map(|line| {
        let without_pid = line.trim_start_matches(|it: char| it.is_ascii_digit() || it == ' ');
        let (call, result) = without_pid.rsplit_once(" = ")?;
        Some(format!("{} = {result}", call.trim_end()))
    });
    assert!(expected.lines().count() > 5, "{expected}");
    for wanted in expected.lines() {
        let (name, _) = wanted.split_once('(').unwrap();
        let alike = Vec::from_iter(lines.clone().filter(|line| line.starts_with(name)).take(9));
        assert!(
            lines.any(|line| line == wanted),
            "no\n{wanted}\nin\n{}",
            alike.join("\n")
        );
    }
}

#[track_caller]
fn assert_shown(command: &[&str]) {
    let (trace, run) = text_trace("--format strace", command);
    assert_lines(&trace, &run.stdout);
}

#[test]
fn each_rare_call_has_the_line_that_its_program_expects() {
    assert_shown(&[&program("rare_calls")]);
}

#[test]
fn options_control_messages_and_routes_have_the_lines_that_their_program_expects() {
    assert_shown(&[&program("rare_sockets")]);
}

mod host {
    use super::*;

    #[test]
    fn a_recording_has_all_that_those_lines_need() {
        for name in ["rare_calls", "rare_sockets"] {
            let scratch = Scratch::new();
            let file = scratch.path("data");
            let recorded = run(
                &format!("record --syscalls --no-samples -o {file}"),
                &[&program(name)],
            )
            .succeeded();
            let replay = run(&format!("script --format strace -i {file}"), &[]).succeeded();
            assert_lines(&replay.stdout, &recorded.stdout);
        }
    }

    #[test]
    fn json_has_a_rare_structure_as_text_beside_the_keys_that_it_always_had() {
        let trace = trace("", &[&program("rare_sockets")]);
        let sent = &trace.calls("sendto")[0]["args"];
        assert!(
            sent["buf"].is_string() && sent["nlmsgs"][0]["nlmsg_type"] == "RTM_SETLINK",
            "{sent}"
        );
        let body = sent["nlmsgs"][0]["body"].as_str().unwrap();
        assert!(
            body.starts_with("{ifi_family=")
                && line_with(&trace.run.stdout, "sendto(4, [{nlmsg_len=68").contains(body),
            "{body}"
        );

        let option =
            |name| &trace.call_where("setsockopt", |call| call["args"]["optname"] == name)["args"];
        assert_eq!(option("SO_REUSEADDR")["buf"], json!("\u{1}\0\0\0\0\0\0\0"));
        let group = option("MCAST_JOIN_GROUP");
        assert!(
            group["buf"].is_string() && group["attr"].as_str().unwrap().contains("224.0.0.9"),
            "{group}"
        );
    }

    #[test]
    fn json_names_an_array_that_runs_into_a_bad_page_as_truncated() {
        let trace = trace("-e writev", &[&program("rare_calls"), "edges"]);
        let call = trace.call_where("writev", |call| call["args"]["iovcnt"] == 2);
        assert_eq!(
            call["args"]["iov"],
            json!([{ "iov_base": "ab", "iov_len": 2 }])
        );
        assert!(lists(call, "truncated", "iov"), "{call}");
    }
}
