//! Recordings that releases made. Never make one again: add a new one for a new format version.
//!
//! Each is `rtrace record -g -F 199 --syscalls --sched --faults -- ./phases 300 200 /absent` on
//! x86-64. Beside it is what that run of the program printed.

use crate::harness::{Scratch, facts, run};
use crate::recording::{json, row, script};

const RECORDING: &[u8] = include_bytes!("../recordings/version-1.data");
const PRINTED: &str = include_str!("../recordings/version-1.txt");

fn fact(name: &str) -> i64 {
    facts(PRINTED, name).next().unwrap()
}

#[test]
fn a_version_1_recording_opens_whole() {
    let scratch = Scratch::new();
    let file = scratch.write("old", RECORDING);
    assert_eq!(run(&format!("script -i {file}"), &[]).stderr, "");

    let trace = script(&format!("-i {file}")).complete();
    let open = trace.call_where("openat", |call| call["args"]["path"] == "/absent");
    assert_eq!(open["errno"], "ENOENT");
    assert_eq!(open["pid"], fact("pid"));
    let waits = trace.of("sched");
    assert!(waits.iter().any(|it| it["waker_tid"] == fact("waker")));
    assert_eq!(trace.of("fork")[0]["child_tid"], fact("waker"));
    assert_eq!(trace.of("exit").len(), 2);
    let expected = fact("cpu_ns") as f64 * 199e-9;
    assert!((0.9..1.1).contains(&(trace.of("sample").len() as f64 / expected)));

    let of = |what| json(&format!("report --json --profile {what} -i {file}"));
    assert_eq!(row(&of("cpu"), "light")["callers"][0]["symbol"], "through");
    assert!(row(&of("faults"), "touch_pages")["self"].as_i64() >= Some(fact("pages")));
}
