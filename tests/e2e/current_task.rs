//! With `-k`, events name the goroutine or asyncio task that they ran for. tests/programs/running.go
//! and running.py put their runtimes' own answers in the paths of some syscalls.

mod host {
    use serde_json::Value;

    use crate::{
        harness::*,
        recording::{record, script},
        suspended::host::{PROGRAMS, build},
    };

    const PYTHON: &str = "/usr/bin/python3";
    const MARKS: &str = "-k -e access,faccessat,faccessat2";

    /// Checks the key `key` of each marked call's task, and of its `related` task. Returns how many
    /// calls name a related task.
    #[track_caller]
    fn check_marks(trace: &Trace, key: &str, related: &str) -> usize {
        let text = |value: &Value| match value {
            Value::Null => String::new(),
            other => other.to_string().replace('"', ""),
        };
        let (mut marks, mut with_related) = (0, 0);
        for call in trace.of("syscall") {
            let path = call["args"]["path"].as_str().unwrap_or_default();
            let Some((own, other)) = path
                .strip_prefix("/absent/")
                .and_then(|it| it.split_once('/'))
            else {
                continue;
            };
            let task = &call["task"];
            assert_eq!(text(&task[key]), own.replace("none", ""), "{path} {task}");
            assert_eq!(text(&task[related][key]), other, "{path} {task}");
            if task["runtime"] == "asyncio" {
                assert_eq!(
                    text(&task["id"]),
                    own.strip_prefix("Task-").unwrap_or_default()
                );
            }
            marks += 1;
            with_related += usize::from(!other.is_empty());
        }
        assert!(marks > 100, "{marks} {:?}", trace.run);
        with_related
    }

    /// Events of this type that are in `function` must belong to the task whose id it printed.
    #[track_caller]
    fn check_events(trace: &Trace, ran: &Finished, kind: &str, function: &str) {
        let is_inside = |line: &&Value| {
            let mut frames = line["stack"].as_array().into_iter().flatten();
            frames.any(|it| it["symbol"] == function)
        };
        let inside = Vec::from_iter(trace.of(kind).into_iter().filter(is_inside));
        assert!(!inside.is_empty(), "no {kind} in {function}");
        for line in inside {
            assert_eq!(line["task"]["id"], ran.fact(function), "{line}");
        }
    }

    fn recorded(command: &[&str]) -> (Trace, Finished) {
        let scratch = Scratch::new();
        let options = "-k -F 499 --sched --syscalls=access,faccessat,faccessat2 -s 64";
        let (file, ran) = record(&scratch, "data", options, command);
        (script(&format!("-i {file}")), ran)
    }

    /// Returns how many calls name the goroutine that started theirs.
    fn check_go(app: &str) -> usize {
        let (trace, ran) = recorded(&[app]);
        check_events(&trace, &ran, "sample", "main.spinFirst");
        check_events(&trace, &ran, "sample", "main.spinSecond");
        check_events(&trace, &ran, "sched", "main.nap");
        check_marks(&trace, "id", "started_by")
    }

    fn check_python(python: &str) {
        let (trace, ran) = recorded(&[python, "-Wignore", &format!("{PROGRAMS}/running.py")]);
        check_events(&trace, &ran, "sample", "spin");
        check_events(&trace, &ran, "sched", "nap");
        assert_eq!(check_marks(&trace, "name", "awaited_by"), 101);
    }

    #[test]
    fn calls_waits_and_samples_name_their_goroutine() {
        let scratch = Scratch::new();
        let app = build(&scratch, "go build", "running");
        check_go(&app);
        let by_ptrace = trace(&format!("{MARKS} --engine ptrace"), &[&app]);
        check_marks(&by_ptrace, "id", "started_by");
        let (text, _) = text_trace(MARKS, &[&app]);
        assert!(text.contains("\n      in goroutine 1\n"), "{text}");
    }

    #[test]
    fn calls_waits_and_samples_name_their_asyncio_task() {
        check_python(PYTHON);
        let command = [PYTHON, &format!("{PROGRAMS}/running.py")];
        check_marks(
            &trace(&format!("{MARKS} --engine ptrace"), &command),
            "name",
            "awaited_by",
        );
        let (text, _) = text_trace(MARKS, &command);
        line_with(
            &text,
            "      in asyncio task \"worker 7\", awaited by asyncio task Task-1",
        );
    }

    #[test]
    fn a_recording_of_requests_has_no_name_that_the_program_gave_a_task() {
        let scratch = Scratch::new();
        let command = [PYTHON, "-Wignore", &format!("{PROGRAMS}/running.py")];
        let (file, _) = record(&scratch, "data", "--requests -k", &command);
        let trace = script(&format!("-i {file}"));
        let named = trace
            .of("syscall")
            .into_iter()
            .find(|it| it["args"]["path"] == "/absent/worker 7/Task-1");
        let task = &named.unwrap()["task"];
        assert!(task["name"].is_null() && task["addr"].is_string(), "{task}");
        assert_eq!(task["awaited_by"]["id"], 1);
    }

    #[test]
    fn a_call_that_hung_earlier_names_its_goroutine_only_with_stacks() {
        let scratch = Scratch::new();
        let app = build(&scratch, "go build", "running");
        let mut target = Process::start(&mut command(&[&app, "hang"]));
        let id = target.fact("main.hang");
        target.wait_until_asleep();
        let attach = |flags| {
            let mut live = Live::attach(&format!("{flags} --sched -p {}", target.pid()));
            let read = live.wait_for("the read", |it| {
                it["type"] == "blocked" && it["name"] == "read"
            });
            (read, live.terminate())
        };
        let ((read, with), (_, without)) = (attach("-k"), attach(""));
        assert_eq!(read["task"]["id"], id, "{read}");
        // The other threads wait in the scheduler, for no goroutine.
        for line in with.of("sched").into_iter().chain(with.of("syscall")) {
            let expected = (line["tid"] == read["tid"]).then_some(id);
            assert_eq!(line["task"]["id"].as_i64(), expected, "{line}");
        }
        assert!(without.lines.iter().all(|it| it["task"].is_null()));
    }

    mod conda {
        use super::*;

        #[test]
        #[ignore = "needs a recent Go"]
        fn a_recent_go_names_the_goroutine_that_started_each() {
            let go = std::env::var("RTRACE_TEST_GO").unwrap() + "/go build -buildmode=pie";
            assert_eq!(check_go(&build(&Scratch::new(), &go, "running")), 103);
        }

        #[test]
        #[ignore = "needs RTRACE_TEST_PYTHONS"]
        fn every_python_names_its_tasks() {
            for folder in std::env::var("RTRACE_TEST_PYTHONS").unwrap().split(':') {
                check_python(&format!("{folder}/python3"));
            }
        }
    }
}
