//! `--why` names the GIL, Java's monitors, garbage collections and a cgroup's quota.

use serde_json::Value;

use crate::harness::Trace;

fn causes(trace: &Trace, tid: i64) -> &[Value] {
    let account = trace.of("why").into_iter().find(|it| it["tid"] == tid);
    account.unwrap()["causes"].as_array().unwrap()
}

fn sum<'a>(causes: impl IntoIterator<Item = &'a Value>, wanted: impl Fn(&Value) -> bool) -> i64 {
    let causes = causes.into_iter().filter(|it| wanted(it));
    causes.map(|it| it["ns"].as_i64().unwrap()).sum()
}

fn time_of(trace: &Trace, tid: i64, reason: &str) -> i64 {
    sum(causes(trace, tid), |it| it["reason"] == reason)
}

mod host {
    use std::{fs, sync::Once};

    use regex_lite::Regex;

    use super::*;
    use crate::go::GO_ENVIRONMENT;
    use crate::harness::{
        Live, Process, Scratch, command, line_with, rtrace, shell, trace, wait_until,
    };
    use rustix::process::Signal;

    const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/programs");
    const DEBIANS_JDK: &str = "/usr/lib/jvm/java-17-openjdk-amd64";

    fn cause_with<'a>(trace: &'a Trace, tid: i64, reason: &str) -> &'a Value {
        let causes = causes(trace, tid);
        let found = causes.iter().find(|it| it["reason"] == reason);
        found.unwrap_or_else(|| panic!("no {reason} in {causes:#?}"))
    }

    /// Waits until a thread has used this many more ticks of CPU time.
    fn let_run(tid: i64, ticks: u64) {
        let used = || -> u64 {
            let stat = fs::read_to_string(format!("/proc/{tid}/task/{tid}/stat")).unwrap();
            let mut fields = stat.rsplit_once(") ").unwrap().1.split(' ');
            fields.nth(11).unwrap().parse().unwrap()
        };
        let before = used();
        wait_until("the thread to run", || used() >= before + ticks);
    }

    /// `--why` with these options, as text and as JSON, on the same period of a running program.
    struct Both(Process, Live);

    impl Both {
        fn attach(options: &str, pid: i64) -> Self {
            let options = format!("--why {options} -p {pid}");
            let mut text = Process::start(&mut rtrace(&options, &[]));
            let json = Live::attach(&options);
            text.wait_for("attaching", |it| {
                it.stderr().contains("attached").then_some(())
            });
            Self(text, json)
        }

        fn end(self) -> (String, Trace) {
            self.0.signal(Signal::TERM);
            let json = self.1.terminate();
            (self.0.finish().stderr, json)
        }
    }

    fn assert_the_gil_has_its_holder(python: &str, mode: &str, options: &str) -> String {
        let script = format!("{PROGRAMS}/gil.py");
        let mut app = Process::start(&mut command(&[python, &script, mode]));
        let [hog, napper, bystander] = ["hog", "napper", "bystander"].map(|it| app.fact(it));
        let both = Both::attach(options, app.pid());
        app.send("go\n");
        let_run(hog, 100);
        let (text, json) = both.end();
        let cause = cause_with(&json, napper, "gil");
        assert_eq!(cause["holder_tid"], hog, "{python}: {cause}");
        assert!(cause["stack"].is_null(), "{cause}");
        assert_eq!(time_of(&json, bystander, "gil"), 0);
        assert!(text.contains("waiting for the GIL"), "{text}");
        text
    }

    #[test]
    fn the_gil_is_named_with_its_holder_and_the_holders_line() {
        let text = assert_the_gil_has_its_holder("/usr/bin/python3", "loop", "-k");
        let holder = r"waits for the holder python3/\d+, which is (running|waiting for a CPU) at hog \(gil.py:\d+\)";
        assert!(Regex::new(holder).unwrap().is_match(&text), "{text}");
    }

    #[test]
    fn a_holder_that_never_releases_the_gil_is_named_without_stacks() {
        assert_the_gil_has_its_holder("/usr/bin/python3", "stuck", "");
    }

    fn java(jdk: &str, flags: &str, mode: &str) -> Process {
        static BUILT: Once = Once::new();
        let built = concat!(env!("CARGO_TARGET_TMPDIR"), "/monitors");
        let javac = format!("{DEBIANS_JDK}/bin/javac -d {built} {PROGRAMS}/java/Monitors.java");
        BUILT.call_once(|| _ = shell(&javac).succeeded());
        let line = format!("{jdk}/bin/java {flags} -cp {built} Monitors {mode}");
        let mut java = Process::start(&mut command(&Vec::from_iter(line.split_whitespace())));
        java.fact("ready");
        java
    }

    fn assert_a_deadlock_is_jstacks(jdk: &str, flags: &str) {
        let mut java = java(jdk, flags, "deadlock");
        let both = Both::attach("", java.pid());
        let dump = shell(&format!("{jdk}/bin/jstack {}", java.pid()))
            .succeeded()
            .stdout;
        let (_, found) = dump.split_once("Found one Java-level deadlock").unwrap();
        let held = Regex::new(r#"(?s)"(\w+)":\n  waiting to lock .*?held by "(\w+)""#).unwrap();
        let pairs = held.captures_iter(found);
        let pairs = Vec::from_iter(pairs.map(|it| [&it[1], &it[2]].map(|name| java.fact(name))));
        // Some waits for a monitor time out once a second, which must not end the deadlock.
        std::thread::sleep(std::time::Duration::from_secs(2));
        let (text, json) = both.end();
        let [cycle] = json.of("deadlock")[..] else {
            panic!("{text}")
        };
        let mut tids = Vec::from_iter(
            cycle["tids"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it.as_i64().unwrap()),
        );
        tids.sort();
        let mut expected = ["one", "other"].map(|it| java.fact(it));
        expected.sort();
        assert_eq!(tids, expected);
        assert!(pairs.len() >= 2, "{found}");
        for [waiter, owner] in pairs {
            let line = format!("/{waiter} is waiting for a Java monitor, held by ");
            assert!(
                line_with(&text, &line).ends_with(&format!("/{owner}")),
                "{text}"
            );
        }
        let behind = cause_with(&json, java.fact("behind"), "monitor");
        assert_eq!(behind["holder_tid"], java.fact("one"), "{behind}\n{text}");
        assert_eq!(time_of(&json, java.fact("listener"), "monitor"), 0);
        assert!(text.contains("at Monitors.transfer"), "{text}");
    }

    #[cfg(target_arch = "x86_64")]
    #[test]
    fn a_deadlock_of_java_monitors_is_the_cycle_that_jstack_finds() {
        assert_a_deadlock_is_jstacks(DEBIANS_JDK, "");
    }

    fn assert_pauses_are_the_jvms_safepoints(jdk: &str, options: &str) {
        let mut java = java(jdk, "-XX:+UseG1GC -Xlog:safepoint", "collect");
        let live = Live::attach(&format!("--why {options} -p {}", java.pid()));
        let logged = java.stdout().len();
        java.send("\n");
        java.fact("kept");
        let json = live.terminate();
        let log = java.stdout().split_off(logged);
        let total = Regex::new(r"Total: (\d+) ns").unwrap();
        let totals = total
            .captures_iter(&log)
            .map(|it| it[1].parse::<i64>().unwrap());
        let (stopped, napper) = (totals.sum::<i64>(), java.fact("napper"));
        let paused = sum(causes(&json, napper), |it| {
            it["reason"] == "gc" && it["kind"] == "blocked"
        });
        // The thread may be asleep, or waiting for a CPU, for the first part of each safepoint.
        let late = sum(causes(&json, napper), |it| it["kind"] == "runq") + 20_000_000;
        assert!(
            paused + late > stopped * 8 / 10 && paused < stopped * 3 / 2,
            "{paused} ns\n{log}"
        );
        assert!(cause_with(&json, napper, "gc")["stack"].is_null());
    }

    #[cfg(target_arch = "x86_64")]
    #[test]
    fn a_java_thread_is_paused_for_as_long_as_the_jvm_logs_safepoints() {
        for options in ["", "-k"] {
            assert_pauses_are_the_jvms_safepoints(DEBIANS_JDK, options);
        }
    }

    fn assert_nodes_collections_are_v8s(node: &str) {
        let mut node = Process::start(&mut command(&[node, &format!("{PROGRAMS}/garbage.js")]));
        node.fact("ready");
        let live = Live::attach(&format!("--why -k -p {}", node.pid()));
        node.send("\n");
        let collected = 1000 * node.fact("collected");
        let json = live.terminate();
        let charged = time_of(&json, node.pid(), "gc");
        let rest = sum(causes(&json, node.pid()), |it| {
            it["kind"] == "user" && it["reason"].is_null()
        });
        // V8 does not count incremental marking.
        let expected = collected * 6 / 10..collected * 2;
        assert!(
            rest > 0 && expected.contains(&charged),
            "{charged} ns of {collected}"
        );
    }

    #[test]
    fn nodes_collections_take_about_as_long_as_v8_says() {
        assert_nodes_collections_are_v8s("node");
    }

    #[test]
    fn gos_collector_is_told_from_the_programs_own_code() {
        let scratch = Scratch::new();
        let app = scratch.path("app");
        let build =
            format!("{GO_ENVIRONMENT}; go build -ldflags='-s -w' -o {app} {PROGRAMS}/garbage.go");
        shell(&build).succeeded();
        let share = |mode| {
            let json = trace("--why -k", &[&app, mode]);
            let all = json
                .of("why")
                .into_iter()
                .flat_map(|it| it["causes"].as_array().unwrap());
            let running = all.filter(|it| it["kind"] == "user");
            100 * sum(running.clone(), |it| it["reason"] == "gc") / sum(running, |_| true)
        };
        let shares = ["collect", "compute"].map(share);
        assert!(shares[0] > 60 && shares[1] == 0, "{shares:?}");
    }

    mod conda {
        use super::*;

        #[test]
        #[ignore = "needs RTRACE_TEST_PYTHONS"]
        fn every_python_has_the_gils_holder() {
            for folder in std::env::var("RTRACE_TEST_PYTHONS").unwrap().split(':') {
                // No release shows who holds the lock here, so it must be read from the lock.
                assert_the_gil_has_its_holder(&format!("{folder}/python3"), "stuck", "");
            }
        }

        #[test]
        #[ignore = "needs Node 22 and 24"]
        fn later_nodes_have_their_collections_too() {
            for variable in ["RTRACE_TEST_NODE_22", "RTRACE_TEST_NODE_24"] {
                assert_nodes_collections_are_v8s(&(std::env::var(variable).unwrap() + "/node"));
            }
        }

        #[cfg(target_arch = "x86_64")]
        #[test]
        #[ignore = "needs JDK 21 and 25"]
        fn later_jdks_have_the_same_deadlock_with_either_kind_of_locking() {
            let unlock = "-XX:+UnlockExperimentalVMOptions -XX:LockingMode";
            for variable in ["RTRACE_TEST_JDK_21", "RTRACE_TEST_JDK_25"] {
                let jdk = std::env::var(variable).unwrap() + "/..";
                for mode in [1, 2] {
                    assert_a_deadlock_is_jstacks(&jdk, &format!("{unlock}={mode}"));
                }
                assert_pauses_are_the_jvms_safepoints(&jdk, "-k");
            }
        }
    }
}

mod guest {
    use std::fs;

    use super::*;
    use crate::harness::{Process, command, program, require_guest, trace};

    /// Runs tests/programs/quota.c in a new cgroup, under a parent that has this `cpu.max`. Returns
    /// the trace, and the nanoseconds for which the kernel says that the parent was throttled.
    fn under_quota(name: &str, quota: &str) -> (Trace, i64) {
        require_guest();
        let parent = format!("/sys/fs/cgroup/{name}");
        fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+cpu").unwrap();
        fs::create_dir_all(format!("{parent}/app")).unwrap();
        fs::write(format!("{parent}/cgroup.subtree_control"), "+cpu").unwrap();
        fs::write(format!("{parent}/cpu.max"), quota).unwrap();
        let script = format!(
            "echo $$ >{parent}/app/cgroup.procs; exec {}",
            program("quota")
        );
        let trace = trace("--why", &["taskset", "1", "sh", "-c", &script]);
        let stat = fs::read_to_string(format!("{parent}/cpu.stat")).unwrap();
        let micros = stat
            .lines()
            .find_map(|it| it.strip_prefix("throttled_usec "));
        (trace, 1000 * micros.unwrap().parse::<i64>().unwrap())
    }

    #[test]
    #[ignore = "changes the cgroups"]
    fn throttling_lasts_as_long_as_the_cgroup_counts() {
        let (trace, counted) = under_quota("limited", "20000 100000");
        let throttled = time_of(&trace, trace.fact("pid"), "throttled");
        assert!(counted > 500_000_000, "{counted}");
        assert!(
            (counted * 7 / 10..counted * 11 / 10).contains(&throttled),
            "{throttled} of {counted}"
        );
        // This thread is woken in the middle of a throttling, and is charged only for the rest.
        let napper = time_of(&trace, trace.fact("napper"), "throttled");
        assert!(
            (counted / 4..throttled).contains(&napper),
            "{napper} of {counted}"
        );
    }

    #[test]
    #[ignore = "changes the cgroups"]
    fn a_busy_cpu_is_not_throttling() {
        require_guest();
        let _hog = Process::start(&mut command(&[
            "taskset",
            "1",
            "sh",
            "-c",
            "while :; do :; done",
        ]));
        let (trace, counted) = under_quota("generous", "200000 100000");
        let causes = causes(&trace, trace.fact("pid"));
        assert!(
            sum(causes, |it| it["kind"] == "runq") > 200_000_000,
            "{causes:?}"
        );
        assert_eq!(
            (counted, sum(causes, |it| it["reason"] == "throttled")),
            (0, 0)
        );
    }
}
