//! Probes are in place before a child, a wrapped command or a new library runs, and outlive the main
//! thread. Where they are not, the trace says so.

use std::{collections::BTreeSet, fs};

use rustix::process::Signal;

use crate::harness::*;
use crate::recording::{json, record, row, script};

const WORK: &str = "--no-syscalls --func work";

pub fn has_linux(least: [u32; 2]) -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let numbers = release.split(['.', '-']).take(2);
    numbers.map(|it| it.parse::<u32>().unwrap()).ge(least)
}

pub fn has_gap(trace: &Trace, kind: &str) -> bool {
    let mut losses = trace.of("lost").into_iter();
    losses.any(|line| line["cause"] == "unprobed" && line["kind"] == kind)
}

pub fn shown(trace: &Trace) -> i64 {
    trace.of("function").len() as i64
}

#[track_caller]
pub fn assert_exact(trace: &Trace, calls: i64) {
    assert_eq!(
        (shown(trace), trace.of("lost")),
        (calls, vec![]),
        "{:?}",
        trace.run
    );
}

/// Runs a command that waits for its probes. Another test that is removing its own can make the wait
/// time out, so a run with a gap is repeated.
#[track_caller]
pub fn assert_exact_after_waiting(options: &str, command: &[&str], calls: impl Fn(&Trace) -> i64) {
    let trace = wait_for("a run without a gap", || {
        Some(Live::start(options, command).finish()).filter(|it| !has_gap(it, "function"))
    });
    assert_exact(&trace, calls(&trace));
}

/// Attaches to offspring.c in the given mode once it is ready, and lets it run to its end. Returns
/// the trace, and the number of calls that the program made.
pub fn attached(options: &str, mode: &str) -> (Trace, i64) {
    let mut target = Process::start(&mut command(&[&program("offspring"), mode, "wait"]));
    target.fact("ready");
    let live = Live::attach(&format!("{options} -p {}", target.pid()));
    target.send("AB");
    let calls = target.finish().succeeded().fact("calls");
    (live.finish(), calls)
}

#[test]
fn forked_and_spawned_children_have_every_kind_of_probe_from_their_start() {
    let offspring = program("offspring");
    let options = format!("{WORK} --usdt offspring:turn");
    let trace = Live::start(&options, &[&offspring, "children"]).finish();
    let calls = trace.fact("calls");
    assert_exact(&trace, calls);
    assert_eq!(trace.of("probe").len() as i64, calls);

    // The heap has enough breakpoints for batches, which the first children wait for.
    let scratch = Scratch::new();
    let (allocated, ran) = wait_for("a run without a gap", || {
        let (file, ran) = record(&scratch, "data", "--heap=1", &[&offspring, "children"]);
        let allocated = json(&format!("report --json --profile allocs -i {file}"));
        allocated["gaps"].is_null().then_some((allocated, ran))
    });
    assert_eq!(row(&allocated, "work")["total"], calls * ran.fact("block"));
}

#[test]
fn the_children_of_a_running_process_have_probes_from_their_start() {
    let (trace, calls) = attached(WORK, "children");
    assert_exact(&trace, calls);
}

#[test]
fn a_child_keeps_its_probes_when_its_own_child_exits() {
    let command = [&program("offspring"), "grandchildren"];
    assert_exact_after_waiting(WORK, &command, |it| it.fact("calls"));
    // Before Linux 6.12 that takes a wait, which a process that rtrace attached to is spared.
    let (trace, calls) = attached(WORK, "grandchildren");
    if has_linux([6, 12]) || !has_gap(&trace, "function") {
        assert_exact(&trace, calls);
    }
}

#[test]
fn probes_outlive_the_main_thread() {
    let trace = Live::start(WORK, &[&program("offspring"), "outlive"]).finish();
    assert_exact(&trace, trace.fact("calls"));
    let (trace, calls) = attached(WORK, "outlive");
    assert_exact(&trace, calls);
}

#[test]
fn a_library_is_probed_before_dlopen_returns_or_else_there_is_a_gap() {
    let (options, offspring) = ("--no-syscalls --func cbrt", program("offspring"));
    assert_exact_after_waiting(options, &[&offspring, "load"], |it| it.fact("calls"));
    // A process that rtrace attached to never waits, so only a named library is probed in time.
    assert!(has_gap(&attached(options, "load").0, "function"));
    let (trace, calls) = attached("--no-syscalls --func libm:cbrt", "load");
    assert_exact(&trace, calls);
}

mod host {
    use std::{thread, time::Duration};

    use rustix::{
        fs::{Mode, OFlags},
        io::Errno,
    };

    use super::*;

    #[test]
    fn a_program_is_probed_whatever_starts_it() {
        let (scratch, offspring) = (Scratch::new(), program("offspring"));
        let wrapped = format!("nice {offspring} once");
        let trace = Live::start(WORK, &["env", "A=B", "sh", "-c", &wrapped]).finish();
        assert_exact(&trace, 1);
        // Nothing on this command line names the program.
        let script = scratch.write("run", format!("#!/bin/sh\nA={offspring}X\n${{A%X}} once\n"));
        shell(&format!("chmod +x {script}")).succeeded();
        assert_exact_after_waiting(WORK, &[&script], |_| 1);
    }

    /// Builds a program whose `work` returns 7, and comes after `padding` instructions.
    fn build(scratch: &Scratch, name: &str, flags: &str, padding: usize) -> String {
        let source = format!(
            "int before(void) {{ __asm__(\".rept {padding}; nop; .endr\"); return 3; }}
            int work(int turn) {{ return turn + before(); }}
            int main(void) {{ return work(4) - 7; }}"
        );
        let (source, path) = (scratch.write("app.c", source), scratch.path(name));
        shell(&format!("cc {flags} {source} -o {path}")).succeeded();
        path
    }

    #[test]
    fn a_static_program_that_was_not_foreseen_is_a_gap_in_the_recording() {
        let scratch = Scratch::new();
        let (app, file) = (build(&scratch, "app", "-static", 1), scratch.path("data"));
        let options = format!("record --no-samples --func work --fail-on-loss -o {file}");
        let ran = run(&options, &["sh", "-c", &format!("A={app}X; ${{A%X}}")]);
        assert_eq!(ran.status, 125, "{ran:?}");
        let replayed = run(&format!("script -i {file}"), &[]).succeeded();
        line_with(
            &replayed.stdout,
            "lost an unknown number of function events",
        );

        run(&options, &["sh", "-c", &format!("true; {app}")]).succeeded();
        assert_exact(&script(&format!("-i {file}")), 1);
    }

    #[test]
    fn a_program_that_is_overwritten_gets_no_breakpoint_from_its_old_code() {
        let scratch = Scratch::new();
        let (old, new) = (
            build(&scratch, "old", "", 1),
            build(&scratch, "new", "", 40),
        );
        let line = format!("{old} && cp {new} {old} && {old}");
        let trace = Live::start(WORK, &["sh", "-c", &line]).finish();
        assert_eq!(trace.run.status, 0, "{:?}", trace.run);
        assert!(trace.of("function").iter().all(|call| call["ret"] == 7));
        assert!(
            shown(&trace) == 2 || has_gap(&trace, "function"),
            "{:?}",
            trace.lines
        );
    }

    #[test]
    fn a_run_that_ends_during_a_slow_removal_of_probes_has_no_gap() {
        let scratch = Scratch::new();
        let functions = (0..10).map(|it| format!("int work{it}(void) {{ return {it}; }}\n"));
        let source = String::from_iter(functions) + "int main(void) { return 0; }";
        let (source, app) = (scratch.write("app.c", source), scratch.path("app"));
        shell(&format!("cc {source} -o {app}")).succeeded();
        let line = format!("echo ready=1; read line; exit; {app}");
        let mut live = Live::start("--no-syscalls --func app:work*", &["sh", "-c", &line]);
        live.rtrace.fact("ready");
        // A writer makes rtrace remove the file's 20 breakpoints, which takes about two seconds.
        let flags = OFlags::WRONLY | OFlags::NONBLOCK;
        let opened = rustix::fs::open(&app, flags, Mode::empty());
        assert_eq!(opened.err(), Some(Errno::WOULDBLOCK));
        thread::sleep(Duration::from_millis(200));
        live.rtrace.send("\n");
        assert_exact(&live.finish(), 0);
    }

    fn groups() -> BTreeSet<String> {
        let listed = in_tracefs("cat uprobe_events").succeeded().stdout;
        let group = |line: &str| Some(line.split_once('/')?.0.to_owned());
        listed.lines().filter_map(group).collect()
    }

    #[test]
    fn the_definitions_of_a_run_that_died_long_ago_are_deleted() {
        let (offspring, group) = (program("offspring"), "p:rtrace_0_1");
        let definition = format!("echo {group}/probe_1 {offspring}:0 >>uprobe_events");
        in_tracefs(&definition).succeeded();
        assert_exact(&Live::start(WORK, &[&offspring, "once"]).finish(), 1);
        assert!(!groups().contains(group));
    }

    #[test]
    fn a_sigkill_leaves_no_definition_and_an_untraced_process_has_no_breakpoint() {
        let offspring = program("offspring");
        let start = || {
            let mut target = Process::start(&mut command(&[&offspring, "children", "wait"]));
            target.fact("ready");
            target
        };
        let (mut target, bystander) = (start(), start());
        // Setting a breakpoint gives a process a private copy of a page of code.
        let has_breakpoints = |pid: i64| {
            let maps = fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap();
            let mut code = maps.lines().skip_while(|line| !line.contains(" r-xp "));
            !code
                .find(|line| line.starts_with("Anonymous:"))
                .unwrap()
                .ends_with(" 0 kB")
        };
        let earlier = groups();
        let live = Live::attach(&format!("{WORK} -p {}", target.pid()));
        let ours = &groups() - &earlier;
        assert!(!ours.is_empty() && has_breakpoints(target.pid()));
        assert!(!has_breakpoints(bystander.pid()));
        live.rtrace.signal(Signal::KILL);
        wait_until("the definitions to go", || groups().is_disjoint(&ours));
        target.send("AB");
        target.finish().succeeded();
    }

    #[test]
    fn without_tracefs_a_child_is_a_gap_and_without_privilege_the_error_says_why() {
        let (scratch, offspring) = (Scratch::new(), program("offspring"));
        shell(&format!(
            "cp $RTRACE {offspring} {0} && chmod 777 {0}",
            scratch.folder()
        ))
        .succeeded();
        // tracefs's files belong to root.
        let as_nobody = |held: &str, arguments: &str| {
            shell(&format!(
                "cd {} && setpriv --reuid 65534 --regid 65534 --clear-groups --inh-caps {held} \
                 --ambient-caps {held} ./rtrace {arguments}",
                scratch.folder()
            ))
        };
        let options = format!("{WORK} --fail-on-loss -- ./offspring");
        let admin = "+bpf,+perfmon,+sys_admin";
        let plain = as_nobody(admin, &format!("{options} once")).succeeded();
        line_with(&plain.stderr, " work(");
        for mode in ["children", "outlive"] {
            let ran = as_nobody(admin, &format!("{options} {mode}"));
            assert_eq!(ran.status, 125, "{ran:?}");
        }
        // Older kernels ask for no more than these two.
        let ran = as_nobody("+bpf,+perfmon", &format!("{options} once"));
        let doctor = as_nobody("+bpf,+perfmon", "doctor").stdout;
        match ran.status {
            0 => {
                _ = (
                    line_with(&ran.stderr, " work("),
                    line_with(&doctor, "ok  probes"),
                )
            }
            _ => {
                _ = (
                    line_with(&ran.stderr, "CAP_SYS_ADMIN"),
                    line_with(&doctor, "NO  probes"),
                )
            }
        }
    }
}
