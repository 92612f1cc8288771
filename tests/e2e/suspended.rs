//! `--why -k` lists waiting goroutines and asyncio tasks. tests/programs/waiting.go and waiting.py
//! print the stacks that their own runtimes report.

pub mod host {
    use std::collections::BTreeMap;

    use rustix::process::Signal;
    use serde_json::{Value, json};

    use crate::{go::GO_ENVIRONMENT, harness::*, recording::script};

    pub const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/programs");
    const PYTHON: &str = "/usr/bin/python3";

    /// Builds a stripped Go program of tests/programs, with the command `go`.
    pub fn build(scratch: &Scratch, go: &str, name: &str) -> String {
        let app = scratch.path("app");
        let build = format!("{go} -ldflags='-s -w' -o {app} {PROGRAMS}/{name}.go");
        shell(&format!("{GO_ENVIRONMENT}; {build}")).succeeded();
        app
    }

    fn start(words: &[&str]) -> Process {
        let mut process = Process::start(&mut command(words));
        process.fact("ready");
        process
    }

    /// How many tasks the program printed with each stack.
    fn printed(output: &str) -> BTreeMap<String, u64> {
        let mut counts = BTreeMap::new();
        for line in output.lines().filter(|it| it.starts_with('[')) {
            let stack: Value = line.parse().unwrap();
            *counts.entry(stack.to_string()).or_default() += 1;
        }
        assert!(counts.values().any(|&count| count == 300), "{output}");
        counts
    }

    /// The same from a trace, without Go's main goroutine, which cannot print where it will wait.
    fn shown(trace: &Trace, runtime: &str) -> BTreeMap<String, u64> {
        let group = |line: &&Value| {
            assert!(
                line["runtime"] == runtime && line["stack_cut"].is_null(),
                "{line}"
            );
            let frames = line["stack"].as_array().unwrap().iter();
            let stack =
                Value::from_iter(frames.map(|it| json!([it["symbol"], it["file"], it["line"]])));
            (stack.to_string(), line["count"].as_u64().unwrap())
        };
        let mut counts = BTreeMap::new();
        for (stack, count) in trace.of("parked").iter().map(group) {
            if !stack.contains("\"runtime.main\"") {
                assert_eq!(counts.insert(stack, count), None, "a stack has two lines");
            }
        }
        counts
    }

    #[track_caller]
    fn check_attached(words: &[&str], runtime: &str) {
        let target = start(words);
        let trace = trace(
            &format!("--why -k --descendants -p {}", target.pid()),
            &["true"],
        );
        assert_eq!(
            shown(&trace, runtime),
            printed(&target.stdout()),
            "{words:?} {:?}",
            trace.run
        );
        let is_targets = |it: &&Value| it["pid"] == target.pid() && it["exited"].is_null();
        assert!(trace.of("parked").iter().all(is_targets));
    }

    fn check_python(python: &str) {
        check_attached(&[python, &format!("{PROGRAMS}/waiting.py")], "asyncio");
    }

    #[test]
    fn goroutines_that_hung_earlier_are_those_of_gos_profile() {
        check_attached(&[&build(&Scratch::new(), "go build", "waiting")], "go");
    }

    #[test]
    fn tasks_that_hung_earlier_are_all_tasks_with_their_await_chains() {
        check_python(PYTHON);
    }

    #[test]
    fn the_text_ends_with_the_largest_groups_live_and_from_a_recording() {
        let scratch = Scratch::new();
        let target = start(&[&build(&scratch, "go build", "waiting")]);
        let (pid, file) = (target.pid(), scratch.path("data"));
        let live = Live::attach(&format!("--why -k -p {pid}")).interrupt();
        assert_eq!(shown(&live, "go"), printed(&target.stdout()));
        run(
            &format!("record --syscalls --sched -k -o {file} -p {pid}"),
            &["true"],
        )
        .succeeded();
        assert_eq!(
            shown(&script(&format!("--why -k -i {file}")), "go"),
            shown(&live, "go")
        );
        let text = run(&format!("script --why -k -i {file}"), &[])
            .succeeded()
            .stdout;
        let groups = Vec::from_iter(text.lines().filter(|it| it.contains(" goroutine")));
        let first = format!("300 goroutines of app/{pid} wait at main.leak (waiting.go:21)");
        assert!(groups[0].starts_with(&first), "{text}");
        assert!(groups[1].starts_with("7 goroutines of"), "{text}");
        assert!(
            groups[2].starts_with(&format!("1 goroutine of app/{pid} waits at main.")),
            "{text}"
        );
        assert!(
            trace(&format!("--why -p {pid}"), &["true"])
                .of("parked")
                .is_empty()
        );
    }

    #[test]
    fn a_command_is_read_before_it_ends() {
        let scratch = Scratch::new();
        let app = build(&scratch, "go build", "waiting");
        let mut timed = Live::start("--why -k --timeout 2s", &[&app]);
        // Go keeps ignoring SIGINT if it inherits that, as it does when the tests run in the background.
        let mut killed = Live::start_under(&["env", "--default-signal=INT"], "--why -k", &[&app]);
        killed.rtrace.fact("ready");
        // Finishing a trace closes its command's input, so wait for the timeout first.
        wait_until("the timeout", || !timed.rtrace.is_running());
        // A reading is due a few times a second, but nothing shows when one has been made.
        std::thread::sleep(std::time::Duration::from_secs(1));
        killed.rtrace.signal(Signal::INT);
        wait_until("the signal", || !killed.rtrace.is_running());
        for trace in [timed.finish(), killed.finish()] {
            assert_eq!(shown(&trace, "go"), printed(&trace.run.stdout));
            assert!(trace.of("parked").iter().all(|it| it["exited"] == true));
        }
    }

    #[test]
    fn a_go_that_is_not_understood_gets_a_notice_and_no_goroutines() {
        let scratch = Scratch::new();
        let app = build(&scratch, "go build", "waiting");
        shell(&format!(
            "LC_ALL=C sed -i s/atomicstatus/renamedfield/g {app}"
        ))
        .succeeded();
        let target = start(&[&app]);
        let trace = trace(&format!("--why -k -p {}", target.pid()), &["true"]);
        let has_notice =
            |trace: &Trace, code: &str| trace.of("notice").iter().any(|it| it["code"] == code);
        assert!(trace.of("parked").is_empty() && has_notice(&trace, "no_waiting_tasks"));
        let events = crate::harness::trace(&format!("-k -p {}", target.pid()), &["true"]);
        assert!(events.lines.iter().all(|it| it["task"].is_null()));
        assert!(has_notice(&events, "no_current_task"));
    }

    mod conda {
        use super::*;

        #[test]
        #[ignore = "needs a recent Go"]
        fn a_recent_go_that_is_position_independent_has_its_goroutines() {
            let go = std::env::var("RTRACE_TEST_GO").unwrap() + "/go build -buildmode=pie";
            check_attached(&[&build(&Scratch::new(), &go, "waiting")], "go");
        }

        #[test]
        #[ignore = "needs RTRACE_TEST_PYTHONS"]
        fn every_python_has_its_tasks() {
            for folder in std::env::var("RTRACE_TEST_PYTHONS").unwrap().split(':') {
                check_python(&format!("{folder}/python3"));
            }
        }
    }
}
