//! Python's frames. tests/programs/shop.py prints each stack as Python itself sees it.

mod host {
    use serde_json::{Value, json};

    use crate::{
        harness::*,
        recording::{json as document, record, row, script},
    };

    const SHOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/programs/shop.py");
    /// Debian's Python, which is stripped and has libpython linked in statically.
    const PYTHON: &str = "/usr/bin/python3";

    fn frames(line: &Value) -> &[Value] {
        line["stack"].as_array().unwrap()
    }

    fn in_python(line: &Value) -> Value {
        let own = frames(line)
            .iter()
            .filter(|frame| frame["language"] == "python");
        own.map(|frame| json!([frame["symbol"], frame["file"], frame["line"]]))
            .collect()
    }

    fn printed(text: &str) -> Vec<(String, Value)> {
        text.lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    fn symbols(line: &Value) -> Vec<&str> {
        frames(line)
            .iter()
            .filter_map(|frame| frame["symbol"].as_str())
            .collect()
    }

    fn marked<'a>(trace: &'a Trace, path: &str) -> Vec<&'a Value> {
        trace
            .of("syscall")
            .into_iter()
            .filter(|call| call["args"]["path"] == path)
            .collect()
    }

    #[track_caller]
    fn check_calls(options: &str, python: &[&str]) {
        let trace = trace(
            &format!("-k -e access,faccessat,faccessat2 {options}"),
            // From 3.12, Python warns at a fork if a thread that it has joined has not finished
            // exiting.
            &[python, &["-Wignore::DeprecationWarning", SHOP, "calls"]].concat(),
        );
        let marks = printed(&trace.run.stdout);
        assert!(
            marks.len() > 130 && trace.run.stderr.is_empty(),
            "{:?}",
            trace.run
        );
        for (path, expected) in marks {
            let call = *marked(&trace, &path).last().unwrap();
            assert_eq!(in_python(call), expected, "{python:?} {path}");
            assert!(call["stack_cut"].is_null(), "{python:?} {call}");
            assert!(
                !symbols(call).iter().any(|name| name.contains("PyEval")),
                "{call}"
            );
        }
        let through_c = symbols(marked(&trace, "/absent/callback")[0]);
        let place = |name| {
            through_c
                .iter()
                .position(|symbol| symbol.contains(name))
                .unwrap()
        };
        assert!(
            [
                "compare",
                "qsort",
                "ffi_call",
                "through_c",
                "libc_start_main"
            ]
            .map(place)
            .is_sorted(),
            "{python:?} {through_c:?}"
        );
    }

    #[test]
    fn each_call_has_the_stack_that_python_sees_in_order_among_the_native_frames() {
        check_calls("--engine ebpf", &[PYTHON]);
    }

    #[test]
    fn ptrace_gives_the_same() {
        check_calls("--engine ptrace", &[PYTHON]);
    }

    /// Checks the calls of tests/programs/interpreters.py, whose paths name their callers.
    #[track_caller]
    fn check_two_interpreters(engine: &str, python: &str, mode: &[&str]) {
        let program = SHOP.replace("shop.py", "interpreters.py");
        let options = format!("-k --engine {engine} -e access,faccessat,faccessat2");
        let trace = trace(&options, &[&[python, &program], mode].concat());
        for (callers, count) in [("host/guest", 3), ("alone", 5)] {
            let calls = marked(&trace, &format!("/absent/{callers}"));
            assert_eq!(calls.len(), count, "{:?}", trace.run);
            for call in calls {
                let mut own = symbols(call);
                own.retain(|name| ["host", "guest", "alone"].contains(name));
                own.reverse();
                assert_eq!(own.join("/"), callers, "{python} {mode:?} {call}");
            }
        }
    }

    #[test]
    fn a_thread_has_its_frames_in_every_interpreter_of_its_process() {
        for engine in ["ebpf", "ptrace"] {
            check_two_interpreters(engine, PYTHON, &["sub"]);
        }
    }

    #[test]
    fn a_copy_under_another_name_is_found_in_another_namespace() {
        let scratch = Scratch::new();
        let start = format!(
            "mount -t tmpfs none {0} && cp {PYTHON} {0}/python-app && PYTHONHOME=/usr exec {0}/python-app \"$@\"",
            scratch.folder()
        );
        check_calls("", &["unshare", "-mpf", "sh", "-c", &start, "-"]);
    }

    #[test]
    fn the_interpreters_own_frames_can_be_shown() {
        let trace = trace(
            "-k --interpreter-frames -e access,faccessat,faccessat2",
            &[PYTHON, SHOP, "calls"],
        );
        let shown = symbols(marked(&trace, "/absent/unicode")[0]);
        let place = |name| shown.iter().position(|symbol| *symbol == name).unwrap();
        assert!(
            ["größe_价", "<module>", "PyEval_EvalCode", "Py_RunMain"]
                .map(place)
                .is_sorted(),
            "{shown:?}"
        );
    }

    #[test]
    fn a_thread_that_was_waiting_for_a_lock_already_shows_its_line() {
        let mut target = Process::start(&mut command(&[PYTHON, SHOP, "stuck"]));
        target.wait_for("its mark", |target| target.stdout().find('\n'));
        target.wait_until_asleep();
        for engine in ["ebpf", "ptrace"] {
            let mut live = Live::attach(&format!("-k --engine {engine} -p {}", target.pid()));
            let wait = live.wait_for("the wait", |line| {
                line["type"] == "blocked" && line["name"] == "futex"
            });
            assert_eq!(in_python(&wait), printed(&target.stdout())[0].1, "{engine}");
            live.interrupt();
        }
    }

    #[test]
    fn samples_have_the_shares_that_the_program_timed_and_reach_every_reader() {
        let scratch = Scratch::new();
        let (file, _) = record(&scratch, "data", "-F 999", &[PYTHON, SHOP, "burn"]);
        let report = document(&format!("report --json -i {file}"));
        let total = |name| row(&report, name)["total"].as_f64().unwrap();
        assert!(
            (0.68..0.82).contains(&(total("heavy") / total("burn"))),
            "{report}"
        );
        assert!(row(&report, "spin")["self"].as_f64().unwrap() > 0.9 * total("burn"));
        let replay = script(&format!("-i {file}")).complete();
        assert_eq!(replay.of("sample").len() + 2, replay.lines.len());
        for format in ["folded", "pprof", "firefox"] {
            let out = scratch.path(format);
            run(&format!("export --format {format} -i {file} -o {out}"), &[]).succeeded();
            shell(&format!("zcat -f {out} | grep -aq heavy")).succeeded();
        }
    }

    #[test]
    fn the_manuals_example_finds_the_slow_query_in_a_running_gunicorn() {
        const PAGE: &str = include_str!("../../docs/python.md");
        let scratch = Scratch::new();
        scratch.write("shop.py", include_str!("../../docs/examples/shop.py"));
        let start = |words: &[&str]| Process::start(command(words).current_dir(scratch.folder()));
        let mut redis = start(&["redis-server", "--port", "0", "--unixsocket", "redis.sock"]);
        redis.wait_for("its socket", |_| {
            std::fs::metadata(scratch.path("redis.sock")).ok()
        });
        let mut server = start(&["gunicorn", "-w2", "-b", "unix:web.sock", "shop:app"]);
        server.wait_for("two workers", |it| {
            it.stderr().matches("Booting worker").nth(1).map(drop)
        });

        let typed = line_with(PAGE, "rtrace -k -yy").replace("rtrace", "exec $RTRACE -o trace");
        let typed = typed.replace("-d,", &format!("-d, -g {}", server.pid()));
        let mut rtrace = Process::start(
            command(&["sh", "-c", &typed])
                .env("RTRACE", binary())
                .current_dir(scratch.folder()),
        );
        let text = rtrace.wait_for("a slow read", |_| {
            start(&[
                "curl",
                "-s",
                "--unix-socket",
                "web.sock",
                "http://localhost/",
            ])
            .finish();
            Some(scratch.read("trace")).filter(|text| text.contains("at _start"))
        });
        let shown = PAGE
            .lines()
            .filter_map(|line| line.strip_prefix("      at "));
        shown
            .flat_map(|line| line.split('…'))
            .fold(&*text, |rest, part| {
                rest.split_once(part)
                    .unwrap_or_else(|| panic!("no {part} in\n{text}"))
                    .1
            });
    }

    #[test]
    fn waits_and_faults_have_frames_too() {
        let trace = trace(
            "-k --no-syscalls --sched --faults --buffer 128M",
            &[
                PYTHON,
                "-c",
                "import time\ndef nap(): bytearray(1 << 24); time.sleep(0.05)\nnap()",
            ],
        );
        for kind in ["sched", "fault"] {
            let expected = json!([["nap", "<string>", 2], ["<module>", "<string>", 3]]);
            assert!(
                trace
                    .of(kind)
                    .iter()
                    .any(|line| line["stack"].is_array() && in_python(line) == expected),
                "{kind}"
            );
        }
    }

    #[test]
    fn where_there_can_be_no_frames_one_line_says_why() {
        let scratch = Scratch::new();
        let unprivileged = format!(
            "setpriv --bounding-set=-all --inh-caps=-all $RTRACE record -q -o {} -- {PYTHON} {SHOP} burn",
            scratch.path("data")
        );
        shell(&unprivileged).refused(0, &["no Python frames", "root"]);

        // Fake a future version by patching the version number that this binary exports.
        let forged = scratch.path("python3.99");
        let forge = format!(
            "import sys; code = open('{PYTHON}', 'rb').read(); own = sys.hexversion.to_bytes(8, 'little')\n\
             open('{forged}', 'wb').write(code.replace(own, own[:2] + bytes([99]) + own[3:]))"
        );
        Process::start(&mut command(&[PYTHON, "-c", &forge]))
            .finish()
            .succeeded();
        shell(&format!("chmod +x {forged}")).succeeded();
        let trace = trace(
            "-k -e write",
            &[
                "env",
                "PYTHONHOME=/usr",
                &forged,
                "-c",
                "import os; os.write(1, b'1')",
            ],
        );
        trace
            .run
            .refused(0, &["no Python frames", "python3.99 is not understood"]);
        assert!(symbols(trace.call("write")).contains(&"_PyEval_EvalFrameDefault"));
        assert_eq!(in_python(trace.call("write")), json!([]));
    }

    mod conda {
        use super::*;

        /// xtask installs the versions from conda-forge, and lists their folders in
        /// `RTRACE_TEST_PYTHONS`.
        #[test]
        #[ignore = "needs RTRACE_TEST_PYTHONS"]
        fn every_version_works_as_it_comes_stripped_and_as_a_library() {
            for folder in std::env::var("RTRACE_TEST_PYTHONS").unwrap().split(':') {
                check_calls("", &[&format!("{folder}/python3")]);
                let library = shell(&format!("echo {folder}/../lib/libpython3.*.so.1.0")).stdout;
                for mode in [&["sub"][..], &["copy", library.trim()]] {
                    check_two_interpreters("ebpf", &format!("{folder}/python3"), mode);
                }
                let scratch = Scratch::new();
                let main = scratch.write("main.c", "int Py_BytesMain(int, char **); int main(int n, char **w) { return Py_BytesMain(n, w); }");
                let (stripped, embedding) = (scratch.path("python3"), scratch.path("server"));
                shell(&format!("strip -o {stripped} {folder}/python3 && gcc {main} -o {embedding} -Wl,-rpath,{folder}/../lib {folder}/../lib/libpython3.*.so.1.0")).succeeded();
                let (home, libraries) = (
                    format!("PYTHONHOME={folder}/.."),
                    format!("LD_LIBRARY_PATH={folder}/../lib"),
                );
                check_calls("", &["env", &home, &libraries, &stripped]);
                check_calls("", &["env", &home, &embedding]);
            }
        }
    }
}
