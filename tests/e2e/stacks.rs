//! `-k`: whole stacks, with no frame pointers, for each kind of event.

pub mod host;

use crate::harness::{Live, Process, command, program, run, trace};
use serde_json::Value;

/// The functions of tests/programs/stacked.c, innermost first.
pub const CHAIN: &str = "leaf middle outer";

pub fn frames(line: &Value) -> &[Value] {
    line["stack"]
        .as_array()
        .unwrap_or_else(|| panic!("no stack in {line}"))
}

/// The stack's symbols, innermost first, with a space on both sides of each.
pub fn symbols(line: &Value) -> String {
    let symbols = frames(line)
        .iter()
        .map(|frame| frame["symbol"].as_str().unwrap_or("?"));
    symbols.fold(" ".into(), |text, symbol| text + symbol + " ")
}

#[track_caller]
pub fn frame<'a>(line: &'a Value, symbol: &str) -> &'a Value {
    let found = frames(line).iter().find(|frame| frame["symbol"] == symbol);
    found.unwrap_or_else(|| panic!("no {symbol} in{}", symbols(line)))
}

/// Checks that the stack has the functions of `chain` consecutively, and reaches the thread's
/// outermost frame.
#[track_caller]
pub fn assert_whole(line: &Value, chain: &str) {
    assert!(
        symbols(line).contains(&format!(" {chain} ")),
        "no `{chain}` in{}",
        symbols(line)
    );
    assert_eq!(line["stack_cut"], Value::Null, "{}", symbols(line));
}

/// The samples in a recording, with all their frames.
pub fn samples_in(file: &str) -> Vec<Value> {
    let script = run(&format!("script -i {file} -s 64 --json"), &[]).succeeded();
    let lines = script
        .stdout
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.filter(|line| line["type"] == "sample").collect()
}

/// Checks that there are enough samples to judge by, and that at least `percent` of them satisfy
/// `rule`.
#[track_caller]
pub fn assert_share(samples: &[Value], percent: usize, rule: impl Fn(&Value) -> bool) {
    let others: Vec<_> = samples.iter().filter(|it| !rule(it)).map(symbols).collect();
    assert!(samples.len() >= 100, "only {} samples", samples.len());
    assert!(
        others.len() * 100 <= samples.len() * (100 - percent),
        "{} of {} are like {:#?}",
        others.len(),
        samples.len(),
        &others[..others.len().min(20)]
    );
}

#[test]
fn a_call_has_its_callers_with_their_lines_and_inlined_functions() {
    let trace = trace("-k", &[&program("stacked")]);
    let call = trace.call("getppid");
    assert!(
        symbols(call).starts_with(" getppid folded leaf middle outer main "),
        "{call}"
    );
    assert!(symbols(call).ends_with(" _start "), "{call}");
    assert_eq!(frame(call, "getppid")["module"], "libc.so.6");
    for function in ["folded", "leaf", "middle"] {
        let frame = frame(call, function);
        assert_eq!(frame["line"], trace.fact(function), "{frame}");
        assert!(
            frame["file"].as_str().unwrap().ends_with("/stacked.c"),
            "{frame}"
        );
        assert_eq!(frame["inlined"] == true, function == "folded", "{frame}");
    }
    // Every call has a complete stack, including the dynamic linker's calls and exit_group.
    for call in &trace.of("syscall")[1..] {
        assert!(
            frames(call).len() > 1 && call["stack_cut"].is_null(),
            "{call}"
        );
    }
    assert_whole(trace.call("exit_group"), "exit");
}

#[test]
fn stacks_are_whole_in_threads_children_handlers_and_large_frames() {
    let script = "for mode in thread fork signal roomy; do $0 $mode; done";
    let trace = trace(
        "-k -e trace=getppid,rt_sigreturn",
        &["sh", "-c", script, &program("stacked")],
    );
    let mut calls = trace.calls("getppid");
    calls.retain(|call| call["comm"] == "stacked");
    assert_eq!(calls.len(), 4);
    for (call, callers) in calls
        .iter()
        .zip(["thread", "main", "handler", "roomy main"])
    {
        assert_whole(call, &format!("{CHAIN} {callers}"));
    }
    assert_whole(calls[2], "interrupted main");
    assert_whole(
        trace.call_where("rt_sigreturn", |call| call["comm"] == "stacked"),
        "interrupted main",
    );
}

#[test]
fn a_handler_on_its_own_stack_leads_back_to_the_code_that_it_interrupted() {
    let mut live = Live::start("-k -e trace=write", &[&program("elsewhere"), "handler"]);
    let call = live.wait_for("a write", |line| line["name"] == "write");
    live.rtrace.send("x");
    live.finish().complete();
    assert_whole(&call, "waiting handler");
    assert_whole(&call, "interrupted main");
}

#[test]
fn code_that_was_copied_to_anonymous_pages_keeps_its_names() {
    let mut copier = Process::start(&mut command(&[&program("elsewhere"), "copy"]));
    let pid = copier.fact("pid");
    copier.wait_until_asleep();
    let mut attached = Live::attach(&format!("-k -p {pid}"));
    let blocked = attached.wait_for("the read", |line| line["type"] == "blocked");
    assert_whole(&blocked, "waiting copied main");
    let launched = trace("-k -e trace=write", &[&program("elsewhere"), "copy"]);
    assert_whole(launched.call("write"), "waiting copied main");
}

#[test]
fn calls_with_the_same_inner_frames_keep_their_own_outer_ones() {
    let trace = trace("-k", &[&program("alike")]);
    assert_eq!(trace.marks().len() as i64, trace.fact("marks"));
    for mark in trace.marks() {
        let callers = ["left main", "right main", "left wide main"];
        let caller = callers[mark["args"]["fd"].as_u64().unwrap() as usize - 1000];
        assert_whole(mark, &format!("inner {caller}"));
    }
}

#[test]
fn an_exec_has_the_stack_of_the_program_that_it_replaced() {
    let trace = trace("-k -e trace=execve,getppid", &[&program("stacked"), "exec"]);
    let execs = trace.calls("execve");
    assert!(
        frames(execs[0]).is_empty() && execs[0]["stack_cut"].is_null(),
        "{}",
        execs[0]
    );
    assert_whole(execs[1], CHAIN);
    assert_whole(trace.call("getppid"), CHAIN);
}

#[test]
fn a_stack_deeper_than_the_copy_says_that_it_was_cut() {
    let trace = trace("-k -e trace=getppid", &[&program("stacked"), "deep"]);
    let call = trace.call("getppid");
    assert!(
        symbols(call).contains(" outer deep deep ") && !symbols(call).contains(" main "),
        "{call}"
    );
    assert_eq!(call["stack_cut"], "too_deep");
    assert_eq!(call["truncated"][0], "stack");
}

#[test]
fn a_process_that_was_already_asleep_shows_where() {
    let mut sleeper = Process::start(&mut command(&[&program("stacked"), "sleep"]));
    let pid = sleeper.fact("pid");
    sleeper.wait_until_asleep();
    let mut live = Live::attach(&format!("-k -p {pid}"));
    assert_whole(
        &live.wait_for("the read", |line| line["type"] == "blocked"),
        CHAIN,
    );
    sleeper.send("x");
    let trace = live.finish().complete();
    assert_whole(trace.call("read"), CHAIN);
    assert_whole(trace.call("getppid"), CHAIN);
}

#[test]
fn faults_have_stacks() {
    let trace = trace("-k --faults --no-syscalls", &[&program("stacked"), "fault"]);
    let page = format!("{:#x}", trace.fact("page"));
    let faults = trace.of("fault");
    let fault = faults.iter().find(|fault| fault["addr"] == page).unwrap();
    assert!(symbols(fault).starts_with(" leaf "), "{fault}");
    assert_whole(fault, CHAIN);
}

#[test]
fn a_wait_has_the_kernel_frames_and_then_the_programs() {
    let mut live = Live::start("-k --sched -e trace=read", &[&program("stacked"), "sleep"]);
    live.wait_for("the read", |line| {
        line["type"] == "blocked" && line["args"]["fd"] == 0
    });
    live.rtrace.send("x");
    let trace = live.finish().complete();
    let wait = *trace
        .of("sched")
        .iter()
        .find(|wait| symbols(wait).contains("pipe_read "))
        .unwrap();
    assert_whole(wait, CHAIN);
    let first = &frames(wait)[0];
    assert!(
        first["symbol"] == "__schedule" && first["module"] == "[kernel]",
        "{wait}"
    );
    assert!(
        frames(wait).is_sorted_by_key(|frame| frame["kernel"] != true),
        "{wait}"
    );
}

#[test]
fn samples_unwind_from_any_instruction_and_out_of_the_vdso() {
    let trace = trace(
        "-k --sample --freq 199 --no-syscalls",
        &[&program("stacked"), "spin"],
    );
    let samples = trace.of("sample");
    let whole = samples
        .iter()
        .filter(|sample| sample["stack_cut"].is_null())
        .count();
    assert!(
        whole * 10 >= samples.len() * 9,
        "{whole} of {}",
        samples.len()
    );
    let in_vdso = |sample: &&&Value| {
        frames(sample)
            .iter()
            .any(|frame| frame["module"] == "[vdso]")
    };
    assert!(
        samples
            .iter()
            .filter(in_vdso)
            .any(|sample| symbols(sample).contains(CHAIN))
    );
}

#[test]
fn a_crash_shows_where_it_happened() {
    let trace = Live::start("-k -e trace=none", &[&program("stacked"), "crash"]).finish();
    let signal = trace.of("signal")[0];
    assert!(symbols(signal).starts_with(" leaf "), "{signal}");
    assert_whole(signal, CHAIN);
}

#[test]
fn generated_code_is_named_from_its_perf_map() {
    let mut live = Live::start("-k -e trace=getppid", &[&program("jitted")]);
    let call = live.wait_for("the call", |line| line["name"] == "getppid");
    live.rtrace.send("x");
    live.finish().complete();
    assert_eq!(frame(&call, "JS:*hot loop.js:3")["module"], "[jit]");
    assert!(
        symbols(&call).contains(" called_back JS:*hot loop.js:3 main "),
        "{call}"
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_program_unwinds() {
    let trace = trace("-k -e trace=getppid", &[&program("stacked32")]);
    assert_whole(trace.call("getppid"), "getppid leaf outer main");
}

#[test]
fn without_k_there_are_no_stacks() {
    let trace = trace("--sched --faults", &[&program("stacked")]);
    assert!(trace.lines.iter().all(|line| line["stack"].is_null()));
}

mod guest {
    use super::*;
    use crate::harness::{require_guest, shell};

    #[test]
    #[ignore = "changes a sysctl"]
    fn hidden_kernel_symbols_are_explained_once() {
        require_guest();
        let run = shell(
            "was=$(cat /proc/sys/kernel/kptr_restrict); echo 2 > /proc/sys/kernel/kptr_restrict
             $RTRACE -k --sched --no-syscalls -- sleep 0.1; echo $was > /proc/sys/kernel/kptr_restrict",
        );
        assert_eq!(run.stderr.matches("kptr_restrict or").count(), 1, "{run:?}");
        assert!(run.stderr.contains("at [kernel]+0xffff"), "{run:?}");
    }

    #[test]
    #[ignore = "watches the whole machine"]
    fn a_target_chosen_by_name_has_stacks() {
        require_guest();
        let trace = trace("-k --comm stacked -e trace=getppid", &[&program("stacked")]);
        assert_whole(trace.call("getppid"), CHAIN);
    }
}
