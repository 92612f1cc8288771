//! `rtrace stat`.

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Process, Scratch, Trace, command, program, rtrace, run};

fn stat(options: &str, command: &[&str]) -> Trace {
    let run = run(&format!("stat --json {options}"), command).succeeded();
    Trace::parse(&run.stdout.clone(), run)
}

#[track_caller]
fn counter<'a>(trace: &'a Trace, event: &str) -> &'a Value {
    let found = trace
        .of("counter")
        .into_iter()
        .find(|line| line["event"] == event);
    found.unwrap_or_else(|| panic!("no {event} in {:?}", trace.lines))
}

#[track_caller]
fn value(trace: &Trace, event: &str) -> i64 {
    let line = counter(trace, event);
    line["value"].as_i64().unwrap_or_else(|| panic!("{line}"))
}

/// Runs `rtrace stat` as the user `nobody`, from copies in a folder that this user can read.
fn stat_as_nobody(options: &str, program: &str, arguments: &[&str]) -> Trace {
    use std::{fs, os::unix::fs::PermissionsExt, os::unix::process::CommandExt};
    let scratch = Scratch::new();
    fs::set_permissions(scratch.folder(), fs::Permissions::from_mode(0o755)).unwrap();
    let copy = |from: &str, name| {
        Process::start(&mut command(&["cp", "-p", from, &scratch.path(name)]))
            .finish()
            .succeeded();
        scratch.path(name)
    };
    let mut stat = command(&[&copy(&crate::harness::binary(), "rtrace"), "stat", "--json"]);
    stat.args(options.split_whitespace())
        .arg(copy(program, "program"))
        .args(arguments);
    let run = Process::start(stat.uid(65534).gid(65534))
        .finish()
        .succeeded();
    Trace::parse(&run.stdout.clone(), run)
}

#[test]
fn threads_and_children_are_counted_with_the_command() {
    let trace = stat("", &[&program("counted"), "2000", "50", "1"]);
    assert!((6000..6500).contains(&value(&trace, "page-faults")));
    assert!(value(&trace, "context-switches") >= 25);
    assert!(value(&trace, "task-clock") >= trace.fact("cpu_ns") / 2);
    assert!(value(&trace, "duration_time") >= 50_000_000);
    assert!(value(&trace, "user_time") + value(&trace, "system_time") >= trace.fact("cpu_ns") / 2);
}

#[test]
fn a_hardware_event_has_a_count_or_a_reason_and_never_zero() {
    let trace = stat("", &[&program("counted"), "0", "0", "1000000"]);
    for event in ["cycles", "instructions", "branches"] {
        let line = counter(&trace, event);
        match line["value"].as_i64() {
            Some(value) => assert!(value > 0, "{line}"),
            None => assert!(line["reason"].as_str().unwrap().len() > 10, "{line}"),
        }
    }
}

#[test]
fn tracepoints_are_counted_with_no_tracefs_mounted() {
    let trace = stat(
        "-e sched:sched_process_fork,syscalls:sys_enter_*nanosleep",
        &[&program("counted"), "0", "7", "1"],
    );
    assert_eq!(value(&trace, "sched:sched_process_fork"), 2);
    assert_eq!(value(&trace, "syscalls:sys_enter_clock_nanosleep"), 7);
}

#[test]
fn the_modes_of_a_group_add_up() {
    let trace = stat(
        "-e {faults,faults:u,faults:k},cs:u",
        &[&program("counted"), "100", "0", "1"],
    );
    let (user, kernel) = (value(&trace, "faults:u"), value(&trace, "faults:k"));
    assert!(user >= 300);
    assert_eq!(user + kernel, value(&trace, "faults"));
    assert!(counter(&trace, "cs:u")["value"].is_null());
}

#[test]
fn a_running_process_is_counted_in_all_its_threads_until_it_ends() {
    let mut target = Process::start(&mut command(&[
        &program("counted"),
        "wait",
        "2000",
        "0",
        "1",
    ]));
    target.fact("ready");
    let options = format!("stat --json -e faults -p {}", target.pid());
    let mut stat = Process::start(&mut rtrace(&options, &[]));
    stat.wait_for("the start line", |stat| {
        stat.stdout().contains('\n').then_some(())
    });
    target.finish().succeeded();
    let run = stat.finish().succeeded();
    let trace = Trace::parse(&run.stdout.clone(), run);
    assert!((6000..6300).contains(&value(&trace, "faults")));
}

#[test]
fn ctrl_c_prints_the_counts_and_leaves_the_target_running() {
    let mut target = Process::start(&mut command(&["cat"]));
    target.wait_until_asleep();
    let options = format!("stat --json -e cs -p {}", target.pid());
    let mut stat = Process::start(&mut rtrace(&options, &[]));
    stat.wait_for("the start line", |stat| {
        stat.stdout().contains('\n').then_some(())
    });
    stat.signal(Signal::INT);
    let run = stat.finish().succeeded();
    assert_eq!(value(&Trace::parse(&run.stdout.clone(), run), "cs"), 0);
    assert!(target.is_running());
}

#[test]
fn intervals_add_up_to_the_whole() {
    let trace = stat(
        "-I 20 -e syscalls:sys_enter_clock_nanosleep",
        &[&program("counted"), "0", "200", "1"],
    );
    let values = trace
        .of("counter")
        .into_iter()
        .map(|line| line["value"].as_i64().unwrap());
    let values: Vec<_> = values.collect();
    assert!(values.len() > 1);
    assert_eq!(values.iter().sum::<i64>(), 200);
}

mod host {
    use super::*;

    fn notices(trace: &Trace) -> String {
        String::from_iter(trace.of("notice").iter().map(ToString::to_string))
    }

    #[test]
    fn even_a_short_set_uid_program_makes_the_counts_incomplete() {
        let scratch = Scratch::new();
        let path = scratch.path("true");
        shell(&format!(
            "cp /bin/true {path}; chown nobody {path}; chmod 4755 {path}"
        ))
        .succeeded();
        let of_command = stat("-e page-faults", &["sh", "-c", &format!("{path}; true")]);
        assert!(
            notices(&of_command).contains("set-uid"),
            "{:?}",
            of_command.lines
        );
        let plain = stat("-e page-faults", &["sh", "-c", "/bin/true; true"]);
        assert!(!notices(&plain).contains("set-uid"), "{:?}", plain.lines);

        let mut target = Process::start(&mut command(&[
            "sh",
            "-c",
            &format!("read go; {path}; true"),
        ]));
        target.wait_until_asleep();
        let mut counting = Process::start(&mut rtrace(
            &format!("stat --json -p {}", target.pid()),
            &[],
        ));
        counting.wait_for("the start", |it| it.stdout().find("start"));
        target.send("go\n");
        target.finish().succeeded();
        counting.finish().refused(0, &["too low", "set-uid"]);
    }

    #[test]
    fn a_child_that_outlives_the_command_makes_the_counts_incomplete() {
        // The child ends when rtrace, the shell's parent, is gone.
        let script = "while kill -0 $PPID 2>&-; do sleep 0.1; done >&- &";
        let trace = stat("-e page-faults", &["sh", "-c", script]);
        assert!(
            notices(&trace).contains("children running"),
            "{:?}",
            trace.lines
        );
    }
    use crate::harness::shell;

    #[test]
    fn software_counts_are_within_a_percent_of_perfs() {
        let work = [&program("counted"), "10000", "0", "1"];
        let events = "page-faults,minor-faults,page-faults:u";
        let perf = shell(&format!("perf stat -x, -e {events} {}", work.join(" "))).succeeded();
        let ours = run(&format!("stat -x, -e {events}"), &work).succeeded();
        assert_eq!(ours.stderr.lines().count(), 3);
        for (ours, perfs) in ours.stderr.lines().zip(perf.stderr.lines()) {
            let [ours, perfs] = [ours, perfs].map(|line| line.split(',').collect::<Vec<_>>());
            assert_eq!((ours.len(), &ours[1..3]), (perfs.len(), &perfs[1..3]));
            let ratio = ours[0].parse::<f64>().unwrap() / perfs[0].parse::<f64>().unwrap();
            assert!((0.99..1.01).contains(&ratio), "{ours:?} {perfs:?}");
        }
    }

    #[test]
    fn an_ordinary_user_gets_the_true_context_switches() {
        let trace = stat_as_nobody("", &program("counted"), &["0", "100", "1"]);
        assert!(value(&trace, "context-switches") >= trace.fact("switches"));
        assert!(value(&trace, "task-clock") > 0);
    }

    #[test]
    fn repeated_runs_give_a_mean_and_its_spread() {
        let scratch = Scratch::new();
        // Each run forks once more than the one before.
        let script = format!(
            "echo >>{0}; while read _; do /bin/true; done <{0}",
            scratch.path("runs")
        );
        let trace = stat("-r 3 -e sched:sched_process_exit", &["sh", "-c", &script]);
        let line = counter(&trace, "sched:sched_process_exit");
        assert_eq!((&line["value"], &line["runs"]), (&3.into(), &3.into()));
        let expected = 100.0 / 3.0 / 3f64.sqrt();
        assert!((line["spread_percent"].as_f64().unwrap() - expected).abs() < 0.01);
    }

    #[test]
    fn the_table_goes_to_stderr_and_the_status_is_the_commands() {
        let run = run("stat", &["sh", "-c", "echo hello; exit 3"]);
        assert_eq!((run.status, run.stdout.as_str()), (3, "hello\n"));
        for word in [
            "task-clock",
            "CPUs utilized",
            "branch-misses",
            "elapsed",
            "user",
            "system",
        ] {
            assert!(run.stderr.contains(word), "{}", run.stderr);
        }
    }

    #[test]
    fn bad_input_is_named_and_the_command_is_not_started() {
        for (options, status, words) in [
            ("-e cylces", 2, "try: cycles"),
            ("-p 4194999", 125, "4194999"),
            ("-o /no/such/file", 125, "/no/such/file"),
            ("-r 0", 2, "--repeat"),
        ] {
            let run = run(&format!("stat {options}"), &["echo", "started"]);
            assert_eq!((run.status, run.stdout.as_str()), (status, ""), "{options}");
            assert!(run.stderr.contains(words), "{}", run.stderr);
        }
        assert_eq!(run("stat", &["no-such-command"]).status, 127);
        assert_eq!(run("stat", &[]).status, 2);
    }
}

mod guest {
    use std::fs;

    use super::*;
    use crate::harness::{require_guest, shell};

    #[test]
    #[ignore = "counts the whole machine"]
    fn the_whole_machine_includes_a_bystander() {
        require_guest();
        let mut other = Process::start(&mut command(&[
            &program("counted"),
            "wait",
            "2000",
            "0",
            "1",
        ]));
        other.fact("ready");
        let mut stat = Process::start(&mut rtrace("stat --json -a", &["cat"]));
        stat.wait_for("the start line", |stat| {
            stat.stdout().contains('\n').then_some(())
        });
        other.finish().succeeded();
        let run = stat.finish().succeeded();
        assert!(value(&Trace::parse(&run.stdout.clone(), run), "page-faults") >= 6000);
    }

    #[test]
    #[ignore = "changes a sysctl"]
    fn what_paranoia_forbids_is_never_shown_as_zero() {
        require_guest();
        const PARANOIA: &str = "/proc/sys/kernel/perf_event_paranoid";
        let before = fs::read(PARANOIA).unwrap();
        for (level, faults) in [("2", "page-faults:u"), ("3", "page-faults")] {
            fs::write(PARANOIA, level).unwrap();
            let trace = stat_as_nobody("", &program("counted"), &["100", "20", "1"]);
            assert!(value(&trace, faults) >= 300);
            assert!(value(&trace, "context-switches") >= trace.fact("switches"));
            let line = counter(&trace, "cpu-migrations");
            assert!(line["value"].is_null());
            assert!(
                line["reason"]
                    .as_str()
                    .unwrap()
                    .contains("perf_event_paranoid")
            );
        }
        fs::write(PARANOIA, before).unwrap();
    }

    #[test]
    #[ignore = "makes a set-uid program"]
    fn a_set_uid_program_is_not_passed_off_as_idle() {
        require_guest();
        let scratch = Scratch::new();
        let path = scratch.path("counted");
        shell(&format!(
            "cp {} {path}; chown nobody {path}; chmod 4755 {path}",
            program("counted")
        ))
        .succeeded();
        let trace = stat("", &[&path, "1000", "0", "1"]);
        assert!(value(&trace, "page-faults") >= 3000);
        assert!(
            counter(&trace, "cpu-migrations")["reason"]
                .as_str()
                .unwrap()
                .contains("set-uid")
        );
    }
}

mod pmu {
    use super::*;

    #[test]
    #[ignore = "needs the guest's PMU"]
    fn events_that_take_turns_are_scaled_and_marked() {
        crate::harness::require_guest();
        let events = ["cycles"; 12].join(",");
        let trace = stat(
            &format!("-e {events},task-clock"),
            &[&program("counted"), "0", "0", "300000000"],
        );
        // QEMU's cycle counter ticks once a nanosecond.
        let nanos = value(&trace, "task-clock") as f64;
        for line in &trace.of("counter")[..12] {
            assert_eq!(line["scaled"], true, "{line}");
            assert!(
                (0.75..1.25).contains(&(line["value"].as_f64().unwrap() / nanos)),
                "{line} {nanos}"
            );
        }
    }
}

mod icount {
    use super::*;

    #[test]
    #[ignore = "needs a guest that counts instructions"]
    fn instructions_match_a_loop_of_known_length_however_they_are_spelt() {
        crate::harness::require_guest();
        let pmus = std::fs::read_dir("/sys/bus/event_source/devices").unwrap();
        let mut pmus = pmus.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let pmu = pmus.find(|name| name.starts_with("armv8")).unwrap();
        let events = [
            "instructions:u",
            "r8:u",
            "inst_retired:u",
            &format!("{pmu}/event=0x8/u"),
        ];
        let count = |turns| {
            stat(
                &format!("-e {}", events.join(",")),
                &[&program("counted"), "0", "0", turns],
            )
        };
        let (short, long) = (count("1000000"), count("6000000"));
        for event in events {
            let more = value(&long, event) - value(&short, event);
            assert!((more - 10_000_000).abs() < 1_000, "{event}: {more}");
        }
    }
}
