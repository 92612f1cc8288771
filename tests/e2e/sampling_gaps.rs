//! Cases in which the kernel would not take samples. rtrace takes them another way, or reports the
//! gap.

use std::fs;

use crate::{harness::*, recording::record};

/// Options for both ways of sampling: through perf's ring buffers, and through eBPF.
const WAYS: [&str; 2] = ["", "--faults=major"];

#[track_caller]
fn replay(file: &str) -> Trace {
    let run = run(&format!("script --json -i {file}"), &[]).succeeded();
    Trace::parse(&run.stdout.clone(), run)
}

fn lost(trace: &Trace, cause: &str) -> i64 {
    let losses = trace
        .of("lost")
        .into_iter()
        .filter(|line| line["cause"] == cause);
    losses.map(|line| line["count"].as_i64().unwrap()).sum()
}

fn has_frame(trace: &Trace, kind: &str, symbol: &str) -> bool {
    let stacks = trace
        .of(kind)
        .into_iter()
        .filter_map(|line| line["stack"].as_array());
    stacks.flatten().any(|frame| frame["symbol"] == symbol)
}

#[test]
fn a_precise_event_is_sampled_in_every_way() {
    let scratch = Scratch::new();
    for event in ["cpu-clock:p", "cpu-clock:P"] {
        for way in WAYS {
            let (file, _) = record(
                &scratch,
                "data",
                &format!("-F 99 -e {event} {way}"),
                &[&program("burn")],
            );
            assert!(has_frame(&replay(&file), "sample", "burn"), "{event} {way}");
        }
    }
}

#[test]
fn every_hit_of_a_tracepoint_is_a_sample() {
    let (scratch, event) = (Scratch::new(), "syscalls:sys_enter_write");
    let pingpong = [&*program("pingpong"), "2500"];
    // Each process writes once a round, and the parent writes once more to print its result.
    let hits = |trace: Trace| {
        assert!(trace.of("lost").is_empty(), "{:?}", trace.of("lost"));
        let periods = trace
            .of("sample")
            .into_iter()
            .map(|sample| sample["period"].as_i64().unwrap());
        (periods.clone().count(), periods.sum::<i64>())
    };
    for way in WAYS {
        let (file, _) = record(&scratch, "data", &format!("-e {event} {way}"), &pingpong);
        assert!(has_frame(&replay(&file), "sample", "main"));
        assert_eq!(hits(replay(&file)), (5001, 5001));
    }
    let live = |rate| {
        hits(Live::start(&format!("--no-syscalls --sample={event} {rate}"), &pingpong).finish())
    };
    assert_eq!(live(""), (5001, 5001));
    assert!(matches!(live("--period 1000"), (4, 4000) | (5, 5000)));
    let top = run(
        "top --plain -d 100ms -n 5 -e sched:sched_switch",
        &[&program("busy"), &scratch.path("log")],
    )
    .succeeded();
    assert!(top.stdout.contains("schedule"), "{}", top.stdout);
}

mod host {
    use std::os::unix::fs::{PermissionsExt, chown};

    use super::*;

    /// A set-uid copy of `burn`. It is in the build folder, since /tmp may be mounted `nosuid`.
    fn set_uid_burn() -> (tempfile::TempDir, String) {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let path = format!("{}/burn", folder.path().display());
        shell(&format!("cp {} {path}", program("burn"))).succeeded();
        chown(&path, Some(65534), None).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o4755)).unwrap();
        (folder, path)
    }

    #[test]
    fn a_set_uid_command_is_sampled_with_its_stacks() {
        let (scratch, (_folder, burn)) = (Scratch::new(), set_uid_burn());
        for way in WAYS {
            let (file, _) = record(&scratch, "data", way, &[&burn]);
            assert!(has_frame(&replay(&file), "sample", "burn"), "{way}");
        }
    }

    #[test]
    fn a_set_uid_program_under_a_shell_is_told_of() {
        let (scratch, (_folder, burn)) = (Scratch::new(), set_uid_burn());
        let script = ["sh", "-c", &format!("{burn}; /bin/true")];
        for way in WAYS {
            let (file, recorded) = record(&scratch, "data", way, &script);
            assert!(recorded.stderr.contains("set-uid"), "{recorded:?}");
            assert_eq!(lost(&replay(&file), "unfollowed"), 1);
        }
        assert_eq!(
            lost(
                &Live::start("--no-syscalls --sample", &script).finish(),
                "unfollowed"
            ),
            1
        );
        assert!(run("-k -e none", &script).stderr.contains("set-uid"));

        let counted = run("stat -x, -e task-clock,cpu-migrations", &script).succeeded();
        let milliseconds = line_with(&counted.stderr, "task-clock")
            .split(',')
            .next()
            .unwrap();
        assert!(milliseconds.parse::<f64>().unwrap() > 450.0, "{counted:?}");
        assert!(
            line_with(&counted.stderr, ",cpu-migrations").starts_with("<not counted>"),
            "{counted:?}"
        );
    }

    #[test]
    fn a_time_namespace_changes_neither_dates_nor_names() {
        let scratch = Scratch::new();
        for way in WAYS {
            let (file, before) = (scratch.path("data"), now());
            shell(&format!(
                "unshare -fT --monotonic 100000 $RTRACE record -o {file} {way} -- {}",
                program("burn")
            ))
            .succeeded();
            let (trace, after) = (replay(&file), now());
            assert!(
                trace
                    .of("sample")
                    .into_iter()
                    .all(|sample| (before..after).contains(&began(sample)))
            );
            assert!(has_frame(&trace, "sample", "burn"));
        }
    }
}

mod guest {
    use super::*;

    /// A changed kernel setting, which is restored on drop.
    struct Setting(&'static str, String);

    impl Setting {
        fn new(path: &'static str, value: &str) -> Self {
            require_guest();
            let old = fs::read_to_string(path).unwrap();
            fs::write(path, value).unwrap();
            Self(path, old)
        }
    }

    impl Drop for Setting {
        fn drop(&mut self) {
            fs::write(self.0, &self.1).unwrap();
        }
    }

    #[test]
    #[ignore = "changes a sysctl"]
    fn the_default_rate_gives_way_and_throttling_is_a_loss() {
        // The kernel refuses a new maximum rate while perf_cpu_time_max_percent is 100, as in our
        // guests.
        let _lowering = Setting::new("/proc/sys/kernel/perf_cpu_time_max_percent", "99");
        let _limit = Setting::new("/proc/sys/kernel/perf_event_max_sample_rate", "200");
        let scratch = Scratch::new();
        for way in WAYS {
            let (file, recorded) = record(
                &scratch,
                "data",
                &format!("-e cpu-clock {way}"),
                &[&program("burn")],
            );
            assert!(
                recorded.stderr.contains("sampling at 200 Hz"),
                "{recorded:?}"
            );
            assert!(!replay(&file).of("sample").is_empty());

            let (file, recorded) = record(
                &scratch,
                "data",
                &format!("-e cpu-clock -c 500000 {way}"),
                &[&program("burn")],
            );
            let trace = replay(&file);
            // The program uses over half a second of CPU time, sampled at 2,000 Hz. The kernel
            // enforces its limit at each timer tick. Emulated ticks come late, so several times 200
            // Hz gets through.
            let (taken, withheld) = (trace.of("sample").len() as i64, lost(&trace, "throttled"));
            assert!(
                withheld > 10 && taken < 800 && taken + withheld < 2500,
                "{taken} and {withheld}"
            );
            assert!(recorded.stderr.contains("throttled"), "{recorded:?}");
        }
    }

    #[test]
    #[ignore = "changes a sysctl"]
    fn debians_strictest_paranoia_is_named_to_a_holder_of_cap_perfmon() {
        let _level = Setting::new("/proc/sys/kernel/perf_event_paranoid", "3");
        let scratch = Scratch::new();
        for options in [
            "--why",
            "--faults",
            &format!("record -o {}", scratch.path("data")),
        ] {
            let rtrace = rtrace(options, &["true"]);
            let rtrace = [rtrace.get_program().to_owned()]
                .into_iter()
                .chain(rtrace.get_args().map(Into::into));
            let run = Process::start(command(&[&program("without_admin")]).args(rtrace)).finish();
            run.refused(125, &["perf_event_paranoid is 3", "CAP_SYS_ADMIN"]);
        }
    }

    #[test]
    #[ignore = "samples the whole machine"]
    fn other_sessions_records_of_mappings_are_left_as_they_are() {
        require_guest();
        for options in ["-a -F 9", "-F 9", "-a -F 9 --faults=major"] {
            let (_, recorded) = record(
                &Scratch::new(),
                "data",
                options,
                &[&program("own_mappings")],
            );
            assert_eq!(recorded.fact("has_build_id"), 0, "{options}");
        }
    }

    #[test]
    #[ignore = "takes a CPU offline"]
    fn a_cpu_that_comes_online_later_is_sampled() {
        let scratch = Scratch::new();
        let script = format!(
            "echo 1 >/sys/devices/system/cpu/cpu1/online; sleep 1; taskset 2 {}",
            program("burn")
        );
        for options in ["", "-a", "--faults=major", "-a --faults=major"] {
            let _offline = Setting::new("/sys/devices/system/cpu/cpu1/online", "0");
            let (file, recorded) = record(
                &scratch,
                "data",
                &format!("-e cpu-clock -F 49 {options}"),
                &["sh", "-c", &script],
            );
            let trace = replay(&file);
            let samples = trace.of("sample").into_iter();
            let burning = samples
                .filter(|sample| sample["pid"] == recorded.fact("pid") && sample["cpu"] == 1);
            assert!(burning.count() > 5, "{options}: {recorded:?}");
        }
    }
}
