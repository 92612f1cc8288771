//! What names a descriptor, a path or a sender.

use crate::harness::*;
use serde_json::Value;

#[test]
fn an_ignored_signal_has_the_sender_that_a_queued_one_would() {
    let trace = trace("-e kill", &[&program("senders")]);
    let signals = trace.of("signal");
    let named = |name: &'static str| signals.iter().filter(move |line| line["signal"] == name);
    for (field, fact) in [("si_pid", "pid"), ("si_uid", "uid")] {
        let shown = named("SIGCONT").map(|line| line["info"][field].as_i64().unwrap());
        assert_eq!(Vec::from_iter(shown), trace.run.facts(fact), "{field}");
    }
    assert!(named("SIGCONT").all(|line| line["info"]["si_code"] == "SI_USER"));
    let pipe = named("SIGPIPE").next().unwrap();
    assert_eq!(pipe["sender_pid"], trace.fact("writer"));
}

/// The start of the path that `far_paths` passes and the kernel finds too long.
const CUT: &str = "////////////////////";

/// The start of each thing that `far_paths` wrote or tested, under `-P`. `@` in `path` stands for its folder.
fn touching(path: &str) -> Vec<String> {
    let scratch = Scratch::new();
    let path = path.replace('@', scratch.folder());
    let options = format!("-e write,/^faccessat -P {path}");
    let trace = trace(&options, &[&program("far_paths"), scratch.folder()]);
    let word = |call: &Value| {
        let args = &call["args"];
        let word = args.get("buf").unwrap_or(&args["path"]);
        word.as_str().unwrap().chars().take(20).collect()
    };
    trace.of("syscall").into_iter().map(word).collect()
}

#[test]
fn a_path_too_long_to_be_known_whole_is_kept_by_the_filter() {
    assert_eq!(touching("@/deep"), ["deep", "bottom", CUT]);
}

#[test]
fn a_file_in_a_chroot_is_matched_by_its_path_inside_and_outside() {
    let expected = [
        "deep",
        "bottom",
        CUT,
        "jailed",
        "/../etc/secret",
        "etc/secret",
    ];
    assert_eq!(touching("/etc/secret"), expected);
    assert_eq!(touching("@/jail/etc/secret"), expected);
    assert_eq!(touching("@/jail").len(), expected.len() + 2);
}

#[test]
fn a_file_in_a_chroot_is_shown_by_its_path_inside() {
    let scratch = Scratch::new();
    let (text, _) = text_trace("-y -e write", &[&program("far_paths"), scratch.folder()]);
    let line = line_with(&text, "\"jailed\"");
    assert!(line.contains("</etc/secret>"), "{line}");
}
