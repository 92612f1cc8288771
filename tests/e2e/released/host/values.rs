//! Checks the contents of each recording against what its traced program printed.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{FOLDER, fact, path, printed, replay};
use crate::harness::{Trace, address, began, facts, run};
use crate::recording::{json, row};
use crate::tracepoints::field;

/// The first line of this type whose `key` has this value.
#[track_caller]
fn find<'a>(trace: &'a Trace, kind: &str, key: &str, value: impl Into<Value>) -> &'a Value {
    let value = value.into();
    let found = trace.of(kind).into_iter().find(|line| line[key] == value);
    found.unwrap_or_else(|| panic!("no {kind} line has {key} = {value}"))
}

fn frames(line: &Value) -> impl Iterator<Item = &Value> {
    line["stack"].as_array().into_iter().flatten()
}

fn has_frame(line: &Value, symbol: &str) -> bool {
    frames(line).any(|frame| frame["symbol"] == symbol)
}

fn report(name: &str, options: &str) -> Value {
    json(&format!("report --json {options} -i {}", path(name)))
}

#[test]
fn calls_signals_forks_and_exits() {
    let trace = replay("calls", "");
    assert_eq!(trace.of("exec")[0]["pid"], fact("calls", "pid"));
    assert_eq!(trace.call("fstat")["args"]["statbuf"]["st_size"], 40);
    let slept = trace.call("clock_nanosleep")["dur_ns"].as_i64().unwrap();
    assert!((100_000_000..=fact("calls", "slept")).contains(&slept));
    let signal = find(&trace, "signal", "signal", "SIGUSR1");
    assert_eq!(signal["sender_pid"], fact("calls", "pid"));
    let child = fact("calls", "child");
    assert_eq!(trace.of("fork")[0]["child_pid"], child);
    assert_eq!(find(&trace, "exit", "pid", child)["status"], 7);
}

#[test]
fn a_32_bit_call_cold_memory_and_long_arguments() {
    let trace = replay("arguments", "");
    let watch = trace.call("inotify_add_watch");
    assert!(watch["abi"] == "i386" && watch["ret"] == fact("arguments", "watch"));
    let cold = trace.call_where("openat", |call| call["args"]["path"] == "/programs/bare");
    assert_eq!(cold["ret"], fact("arguments", "cold_fd"));

    let trace = replay("long_exec", "-v -s 20000");
    let alphabet = String::from_iter(('a'..='z').cycle().take(15_000));
    let expected = json!(["again", alphabet[..100], alphabet]);
    assert!(trace.calls("execve")[1]["args"]["argv"] == expected);
}

#[test]
fn descriptors_have_the_names_that_the_program_read_from_proc() {
    let options = format!("--format strace -e flock -y -i {}", path("decoders"));
    let text = run(&format!("script {options}"), &[]).succeeded().stdout;
    let printed = printed("decoders");
    let expected = Vec::from_iter(printed.lines().filter_map(|it| it.strip_prefix("y: ")));
    assert!(expected.len() > 10);
    for start in expected {
        assert!(text.contains(start), "no {start} in\n{text}");
    }
}

#[test]
fn ptrace_with_an_injected_error_and_with_blocked_calls() {
    let trace = replay("ptrace", "");
    assert_eq!(trace.lines[0]["engine"], "ptrace");
    let results = Vec::from_iter(facts(&printed("ptrace"), "a"));
    assert_eq!(results[1], -i64::from(libc::ENOSPC));
    let failed = trace.call_where("pwrite64", |call| call["errno"] == "ENOSPC");
    assert!(failed["injected"] == true && failed["args"]["offset"] == 1);

    let trace = replay("ptrace_attach", "");
    let diner = find(&trace, "blocked", "tid", fact("ptrace_attach", "diner1"));
    assert!(diner["name"] == "futex" && has_frame(diner, "dine"));
}

#[test]
fn samples_of_two_events() {
    let trace = replay("samples", "");
    let of = |event| {
        trace
            .of("sample")
            .into_iter()
            .filter(move |it| it["event"] == event)
    };
    let expected = fact("samples", "cpu_ns") as f64 * 99e-9;
    assert!((0.9..1.1).contains(&(of("cpu-clock").count() as f64 / expected)));
    assert!(of("page-faults").any(|sample| sample["pid"] == fact("samples", "pid")));

    let options = format!("--binary {FOLDER}/phases.elf -i {}", path("samples"));
    let text = run(&format!("annotate heavy {options}"), &[]).stdout;
    let line = format!("phases.c:{}", fact("samples", "heavy_line"));
    assert!(text.contains(&line), "{text}");
}

#[test]
fn waits_and_faults() {
    let trace = replay("profiles", "");
    let wait = find(&trace, "sched", "waker_tid", fact("profiles", "waker"));
    assert!(has_frame(wait, "await_waker"), "{wait}");
    let faults = report("profiles", "--profile faults");
    assert!(row(&faults, "touch_pages")["self"].as_i64() >= Some(fact("profiles", "pages")));

    let trace = replay("faults", "");
    let major = find(&trace, "fault", "major", true);
    assert_eq!(address(&major["addr"]), fact("faults", "file"));
    assert_eq!(major["mapping"], "/disk/file");
}

#[test]
fn native_inlined_and_late_named_frames() {
    let trace = replay("stacks", "");
    let call = find(&trace, "syscall", "comm", "stacked");
    for (frame, symbol) in frames(call).skip(1).zip(["folded", "leaf", "middle"]) {
        assert!(frame["symbol"] == symbol && frame["line"] == fact("stacks", symbol));
    }
    let trace = replay("late_names", "");
    let mut samples = trace.of("sample");
    samples.retain(|sample| has_frame(sample, "called_back"));
    assert!(samples.len() > 5 && samples.iter().all(|it| has_frame(it, "named_at_exit")));
}

#[test]
fn python_and_java_frames() {
    let trace = replay("python", "");
    for line in printed("python").lines() {
        let (path, expected): (String, Vec<Value>) = serde_json::from_str(line).unwrap();
        let calls = trace.calls("access");
        let call = calls.iter().find(|call| call["args"]["path"] == path);
        let python = frames(call.unwrap()).filter(|frame| frame["language"] == "python");
        let shown = python.map(|frame| json!([frame["symbol"], frame["file"], frame["line"]]));
        assert_eq!(Vec::from_iter(shown), expected, "{path}");
    }
    let trace = replay("java", "");
    let blocked_in = |symbol| {
        let threads = trace.of("blocked").into_iter();
        let tids = threads
            .filter(|it| has_frame(it, symbol))
            .map(|it| it["tid"].as_i64());
        BTreeSet::from_iter(tids).len() as i64
    };
    let worker = "java.util.concurrent.ThreadPoolExecutor.runWorker";
    assert_eq!(blocked_in(worker), fact("java", "pool"));
    assert_eq!(blocked_in("Pool.transfer"), 2);
}

#[test]
fn io_uring_operations() {
    let trace = replay("uring", "");
    let write = find(&trace, "uring", "name", "WRITE");
    assert_eq!(write["fd"], fact("uring", "writer"));
    assert_eq!(write["ret"], fact("uring", "written"));
    assert_eq!(find(&trace, "uring", "name", "FSYNC")["errno"], "EBADF");
    assert!(trace.of("uring").last().unwrap()["ret"].is_null());
}

#[test]
fn tracepoints_functions_and_static_probes() {
    let trace = replay("tracepoints", "");
    let fork = find(&trace, "probe", "name", "sched:sched_process_fork");
    assert_eq!(
        field(fork, "child_pid")["int"],
        fact("tracepoints", "child")
    );
    let listen = find(&trace, "probe", "name", "sock:inet_sock_set_state");
    assert_eq!(field(listen, "sport")["int"], fact("tracepoints", "port"));

    let trace = replay("functions", "");
    let typed = find(&trace, "function", "name", "typed");
    assert_eq!(typed["ret"], fact("functions", "typed"));
    assert_eq!(field(typed, "name")["value"], "pear");
    let sale = find(&trace, "probe", "name", "shop:sale");
    assert_eq!(field(sale, "arg0")["int"], 1250);
}

#[test]
fn heap_allocations() {
    let held = report("heap", "--profile heap");
    assert_eq!(held["rows"][0]["symbol"], "leak");
    for symbol in ["hold_large", "hold_mapped"] {
        assert_eq!(row(&held, symbol)["total"], fact("heap", symbol));
    }
}

#[test]
fn vm_exits_and_guest_samples() {
    let trace = replay("vm_exits", "");
    let exits = trace.of("vm_exit").into_iter();
    let port_writes = exits.filter(|exit| exit["name"] == "io").count();
    assert_eq!(port_writes as i64, fact("vm_exits", "outs"));
    let samples = trace.of("sample");
    assert!(samples.iter().any(|it| it["stack"][0]["guest"] == true));
}

#[test]
fn the_process_tree_with_command_lines_and_cpu_times() {
    let trace = replay("tree", "--tree");
    let process = |name| find(&trace, "process", "pid", fact("tree", name));
    let vforked = process("vforked");
    assert_eq!(vforked["argv"], json!(["/programs/lineage", "exit", "4"]));
    assert!(vforked["status"] == 4 && vforked["ppid"] == fact("tree", "root"));
    let cpu = process("threaded")["cpu_ns"].as_f64().unwrap();
    assert!((0.9..1.1).contains(&(cpu / fact("tree", "threaded_cpu") as f64)));
}

#[test]
fn a_container_and_a_step_of_the_wall_clock() {
    let trace = replay("container", "");
    let child = find(&trace, "exit", "status", 7);
    assert_eq!(child["ns_pid"], fact("container", "child"));
    assert_eq!(child["container"], "0123456789abcdef".repeat(4));

    let trace = replay("clock_step", "");
    let [before, after] = ["/before", "/after"]
        .map(|path| began(trace.call_where("newfstatat", |it| it["args"]["path"] == path)));
    let seconds = (after - before) / 1_000_000_000 - fact("clock_step", "step");
    assert!((0..5).contains(&seconds), "{seconds}");
}

#[test]
fn why_names_deadlocks_lock_holders_and_untraced_peers() {
    let trace = replay("deadlock", "--why");
    let tids = trace.of("deadlock")[0]["tids"].as_array().unwrap();
    let diners = ["diner0", "diner1", "diner2"].map(|it| json!(fact("deadlock", it)));
    assert!(tids.len() == 3 && diners.iter().all(|tid| tids.contains(tid)));

    let trace = replay("mutex", "--why");
    let causes = find(&trace, "why", "tid", fact("mutex", "pid"))["causes"].as_array();
    let lock = causes.unwrap().iter().find(|it| it["symbol"] == "ledger");
    assert_eq!(lock.unwrap()["holder_tid"], fact("mutex", "holder"));

    let trace = replay("peers", "--why");
    let causes = |name| &find(&trace, "why", "tid", fact("peers", name))["causes"];
    // The recording has looks at the peers only in its last second, when most of the relay's waits
    // were over.
    assert_eq!(causes("relay")[0]["peer_pid"], fact("peers", "middle"));
    for (waiter, awaited, state) in [
        ("reader", "spinner", "user"),
        ("waiter", "owner", "blocked"),
    ] {
        let link = &causes(waiter)[0]["chain"][0];
        assert!(link["pid"] == fact("peers", awaited) && link["kind"] == state);
    }
    let pipe = format!("pipe:[{}]", fact("peers", "pipe"));
    assert_eq!(causes("loop")[1]["object"], pipe);
}

#[test]
fn http_redis_and_postgresql_requests() {
    let trace = replay("http", "--requests");
    let slow = find(&trace, "request", "pid", fact("http", "server"));
    assert!(slow["name"] == "GET /slow" && slow["blocked_ns"].as_i64() >= Some(300_000_000));
    assert_eq!(
        find(&trace, "request", "name", "GET /second")["status"],
        404
    );

    let trace = replay("protocols", "--requests");
    for end in ["pid", "server"] {
        let mut requests = trace.of("request");
        requests.retain(|request| request["pid"] == fact("protocols", end));
        let protocols = requests.iter().map(|it| it["protocol"].as_str().unwrap());
        assert_eq!(
            Vec::from_iter(protocols).join(" "),
            "http http redis redis postgres postgres"
        );
    }
    let trace = replay("event_loop", "--requests");
    let mut served = trace.of("request");
    served.retain(|request| request["role"] == "server" && request["overlapped"] == true);
    assert_eq!(served.len() as i64, fact("event_loop", "connected"));
}

#[test]
fn shown_and_lost_calls_add_up() {
    let trace = replay("full_ring", "");
    let mut calls = trace.calls("getppid");
    calls.retain(|call| call["pid"] == fact("full_ring", "pid"));
    assert_eq!(
        calls.len() as i64 + trace.lost("syscall"),
        fact("full_ring", "calls")
    );
}
