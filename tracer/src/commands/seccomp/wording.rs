//! The text that `--check` and `--merge` print.

use std::collections::BTreeSet;

use rtrace_format::value::escape;
use rtrace_model::{Abi, failure::printable};
use rtrace_seccomp::{MergeChanges, RefusedCall};

/// Formats one line of `--check`: a syscall that the profile would deny.
pub fn refusal(call: RefusedCall<'_>) -> String {
    let name = match call.abi {
        Abi::NATIVE => call.name.to_owned(),
        other => format!("{}:{}", other.name(), call.name),
    };
    let mut thread = Vec::new();
    escape::text(&mut thread, call.thread);
    let (thread, action) = (String::from_utf8_lossy(&thread), printable(call.action));
    let (calls, noun) = (call.calls, if call.calls == 1 { "call " } else { "calls" });
    format!("{name:<24} {calls:>9} {noun}  {thread:<15}  {action}\n")
}

/// One message for each way in which the merged profile differs from its inputs.
pub fn changes(changes: &MergeChanges) -> Vec<String> {
    let mut notices = Vec::new();
    let mut list = |what: &str, names: &BTreeSet<String>| {
        if !names.is_empty() {
            let names = Vec::from_iter(names.iter().map(String::as_str));
            notices.push(format!("{what}: {}", names.join(" ")));
        }
    };
    list("now also allowed", &changes.added);
    list(
        "now also allowed, for the container runtime, signals and clocks",
        &changes.added_unseen,
    );
    list(
        "now also allowed, as architectures",
        &changes.added_architectures,
    );
    list(
        "left to their own rules, though the container runtime may need them",
        &changes.withheld,
    );
    for (names, why) in [
        (
            &changes.widened_for_run,
            "the profile would have refused a call",
        ),
        (
            &changes.widened_for_profile,
            "another merged profile allows it",
        ),
    ] {
        notices.extend(names.iter().map(|name| {
            format!("{name} had a rule of its own, and is now allowed outright: {why}")
        }));
    }
    if changes.keeps_clone3_out {
        let notice = "clone3 stays refused with ENOSYS, on which the C library falls back on clone";
        notices.push(notice.to_owned());
    }
    notices
}
