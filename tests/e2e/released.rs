//! Recordings made by released versions must stay readable. Never regenerate one: add a new one.
//!
//! `version-1.data` is from the first release, on x86-64:
//! `rtrace record -g -F 199 --syscalls --sched --faults -- ./phases 300 200 /absent`.
//! `version-1.txt` is what the program printed in that run.
//!
//! `8b3d68e/` has two recordings of `15d7aeb/make.sh`, made again by the rtrace of that later commit.
//! Its `record --requests` stores the steps of pairing requests (record kind 258), and no buffers.

mod host;

use serde_json::{Value, json};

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

#[test]
fn requests_that_were_paired_while_recording_are_replayed() {
    let scratch = Scratch::new();
    let requests = |recording: &[u8], printed: &str| {
        let file = scratch.write("old", recording);
        let trace = script(&format!("--requests -i {file}")).complete();
        let server = facts(printed, "server").next().unwrap();
        let served = trace.of("request").into_iter();
        let names = served
            .filter(|it| it["pid"] == server)
            .map(|it| it["name"].clone());
        Value::from_iter(names)
    };
    let http = requests(
        include_bytes!("../recordings/8b3d68e/http.data"),
        include_str!("../recordings/8b3d68e/http.txt"),
    );
    assert_eq!(
        http,
        json!(["GET /slow", "GET /first", "GET /second", null])
    );
    let protocols = requests(
        include_bytes!("../recordings/8b3d68e/protocols.data"),
        include_str!("../recordings/8b3d68e/protocols.txt"),
    );
    let expected = json!([
        "GET /item/{id}",
        "POST /item/{id}",
        "GET",
        "INCR",
        "select price from fruit where id = ?",
        "select ? / $1"
    ]);
    assert_eq!(protocols, expected);
}
