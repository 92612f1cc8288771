//! `--tree`.

mod host {
    use serde_json::{Value, json};

    use crate::harness::{
        Live, Process, Scratch, Terminal, Trace, binary, command, line_with, program, run,
        text_trace, trace,
    };
    use crate::recording::{record, script};

    const ENGINES: [&str; 2] = ["--engine ebpf", "--engine ptrace"];

    #[track_caller]
    fn process(trace: &Trace, pid: i64) -> &Value {
        let mut found = trace.of("process");
        found.retain(|line| line["pid"] == pid);
        assert_eq!(found.len(), 1, "{pid} in {:?}", trace.lines);
        found[0]
    }

    /// The tolerance allows for the CPU time of a process's exit, which the kernel counts and
    /// ptrace cannot see.
    #[track_caller]
    fn check_cpu(line: &Value, expected: i64) {
        let found = line["cpu_ns"].as_i64().unwrap_or(-1_000_000_000);
        assert!((found - expected).abs() < 10_000_000, "{expected}: {line}");
    }

    fn check_lineage(trace: &Trace, fact: impl Fn(&str) -> i64) {
        let path = program("lineage");
        assert_eq!(trace.of("process").len(), 9);
        for (name, parent, argv, execs, outcome) in [
            ("forked", "root", json!([path]), 0, json!(3)),
            ("vforked", "root", json!([path, "exit", "4"]), 1, json!(4)),
            ("twice", "root", json!([path, "exit", "5"]), 2, json!(5)),
            ("usurped", "root", json!([path, "exit", "6"]), 1, json!(6)),
            ("headless", "root", json!([path]), 0, json!(7)),
            ("threaded", "root", json!([path]), 0, json!("SIGKILL")),
            ("orphan", "deserter", json!([path]), 0, json!(8)),
        ] {
            let line = process(trace, fact(name));
            let end = line.get("signal").unwrap_or(&line["status"]);
            assert_eq!(
                json!([line["ppid"], line["argv"], line["execs"], end]),
                json!([fact(parent), argv, execs, outcome]),
                "{name}"
            );
            if name != "orphan" {
                check_cpu(line, fact(&format!("{name}_cpu")));
            }
        }
        assert!(process(trace, fact("usurped"))["dur_ns"].as_i64() >= Some(30_000_000));
    }

    #[test]
    fn every_way_to_begin_and_end_gives_one_true_line() {
        for engine in ENGINES {
            let trace = trace(&format!("--tree {engine}"), &[&program("lineage")]);
            assert_eq!(trace.lines.len(), trace.of("process").len() + 2);
            check_lineage(&trace, |name| trace.fact(name));
        }
    }

    #[test]
    fn a_process_that_is_shorter_than_a_tick_has_its_cpu_time() {
        let trace = trace("--tree --engine ebpf", &[&program("lineage")]);
        let found = process(&trace, trace.fact("forked"))["cpu_ns"].as_i64();
        // The parent may read the CPU time before the child's last instruction, so its figure can
        // only be lower.
        assert!(found >= Some(trace.fact("forked_cpu").max(1)), "{found:?}");
    }

    #[test]
    fn a_recording_gives_the_same_tree() {
        let scratch = Scratch::new();
        for options in ["--tree", "--syscalls --engine ptrace"] {
            let options = format!("--no-samples {options}");
            let (file, ran) = record(&scratch, "r", &options, &[&program("lineage")]);
            let trace = script(&format!("--tree -i {file}"));
            assert_eq!(trace.run.stderr, "");
            check_lineage(&trace, |name| ran.fact(name));
        }
    }

    #[test]
    fn a_recording_says_what_it_lacks() {
        let scratch = Scratch::new();
        let (file, _) = record(&scratch, "r", "-e cpu-clock", &["true"]);
        run(&format!("script --tree -i {file}"), &[]).refused(125, &["record --tree"]);

        let (file, _) = record(&scratch, "r", "--no-samples --sched", &["true"]);
        let trace = script(&format!("--tree -i {file}"));
        let line = trace.of("process")[0];
        assert_eq!(
            json!([line["argv"], line["cpu_ns"], line["status"]]),
            json!([null, null, 0])
        );
        assert!(
            trace
                .run
                .stderr
                .contains("no command lines and no CPU times")
        );

        let options = "--no-samples --tree --no-follow -s 0";
        let (file, _) = record(&scratch, "r", options, &["sh", "-c", "/bin/true; :"]);
        let trace = script(&format!("--tree -i {file}"));
        let ends = trace.of("process").into_iter();
        let ends = ends.map(|line| json!([line["argv"], line["status"], line["running"]]));
        assert_eq!(
            Value::from_iter(ends),
            json!([[null, 0, null], [null, null, null]])
        );
    }

    #[test]
    fn the_critical_path_of_a_build_is_the_chain_that_its_end_waited_for() {
        let scratch = Scratch::new();
        // `slow` cannot end before `after_quick` has begun, and so after `quick` has ended. It
        // and `link` end only once make is waiting.
        let rules = "AWAITED = until grep -qs '^State:.S' /proc/$$PPID/status; do :; done\n\
            link: slow after_quick\n\t@$(AWAITED) # link\n\
            slow:\n\t@until ! kill -0 $$(cat pid || echo $$$$); do :; done 2>/dev/null; $(AWAITED) # slow\n\
            quick:\n\t@/bin/echo quick\n\
            after_quick: quick\n\t@echo $$$$ > new; mv new pid # after\n";
        scratch.write("Makefile", rules);
        let trace = trace("--tree", &["make", "-j2", "-C", scratch.folder()]);
        let make = &trace.of("process")[0]["pid"];
        let mut steps = trace.of("process");
        steps.retain(|line| line["ppid"] == *make);
        let step = |line: &&Value| {
            let words = line["argv"].as_array().unwrap().last().unwrap();
            json!([words.as_str().unwrap().rsplit(' ').next(), line["critical"]])
        };
        let expected = json!([
            ["slow", true],
            ["quick", false],
            ["after", false],
            ["link", true]
        ]);
        assert_eq!(Value::from_iter(steps.iter().map(step)), expected);
    }

    #[test]
    fn only_a_process_that_was_waited_for_is_on_the_critical_path() {
        let marks = |trace: &Trace, name| {
            let line = process(trace, trace.fact(name));
            json!([line["critical"], line["critical_guess"]])
        };
        let seen = trace("--tree --engine ebpf", &[&program("background")]);
        for name in ["root", "sibling", "awaited"] {
            assert_eq!(marks(&seen, name), json!([true, null]), "{name}");
        }
        assert_eq!(marks(&seen, "background"), json!([false, null]));

        // ptrace shows no wake-ups, and the root sleeps after these two have ended.
        let unseen = trace("--tree --engine ptrace", &[&program("background")]);
        for name in ["awaited", "background"] {
            assert_eq!(marks(&unseen, name), json!([false, null]), "{name}");
        }
    }

    #[test]
    fn hundreds_of_processes_fit_a_screen_that_shows_the_one_that_failed() {
        let path = program("lineage");
        let loops =
            format!("for n in $(seq 300); do {path} exit $((n == 123 ? 9 : 0)) file$n.c; done");
        let (text, _) = text_trace("--tree", &["sh", "-c", &loops]);
        assert!(
            text.starts_with("302 processes in ") && text.lines().count() < 50,
            "{text}"
        );
        assert!(line_with(&text, "file123.c").contains(" exit 9 "), "{text}");
        let counts = text
            .lines()
            .filter(|line| line.contains(['█', '▒']))
            .map(|line| {
                let count = line.split(' ').find_map(|word| word.strip_suffix('×'));
                count.map_or(1, |count| count.parse().unwrap())
            });
        assert_eq!(counts.sum::<u32>(), 302, "{text}");
    }

    #[test]
    fn the_tree_fits_a_terminal_of_80_columns() {
        let (scratch, words) = (Scratch::new(), "abcdefghi ".repeat(20));
        let loops = format!("for n in $(seq 50); do sh -c '/bin/true {words}; :'; done");
        let (file, _) = record(&scratch, "r", "--tree --no-samples", &["sh", "-c", &loops]);
        for (flag, rows) in [("", 50), ("-v", 2000)] {
            let terminal = Terminal(Scratch::new());
            let line = format!(
                "{} script --tree {flag} -i {file}; echo done; cat",
                binary()
            );
            terminal.tmux(&["new-session", "-d", "-x80", &format!("-y{rows}"), &line]);
            terminal.wait_for("\ndone");
            // -J joins the lines that the terminal had to break.
            let screen = terminal.tmux(&["capture-pane", "-pJ"]);
            let fits = |line: &str| line.trim_end().chars().count() <= 80;
            assert!(screen.lines().all(fits), "{screen}");
            let all = screen.split_whitespace().map(|it| it.trim_end_matches(';'));
            let shown = Vec::from_iter(all.filter(|word| word.starts_with("ab")));
            assert!(shown.iter().all(|word| *word == "abcdefghi"), "{screen}");
            assert!(
                shown.len() > if flag == "-v" { 2000 } else { 0 },
                "{screen}"
            );
        }
    }

    #[test]
    fn a_hostile_command_line_stays_text_and_a_long_one_says_that_it_is_cut() {
        let script = r#"/bin/true "$(printf '\033[2J\n\377')"; /bin/true "$(printf '%9000s' | tr ' ' '\001')""#;
        let (text, _) = text_trace("--tree -v", &["sh", "-c", script]);
        assert!(!text.contains(|it: char| it.is_control() && it != '\n'));
        line_with(&text, r#"/bin/true "\33[2J\n\377""#);
        for engine in ENGINES {
            let trace = trace(&format!("--tree {engine}"), &["sh", "-c", script]);
            let mut lines = trace.of("process");
            lines.retain(|line| line["comm"] == "true");
            assert_eq!(lines[0]["argv_b64"][1], "G1sySgr/");
            assert_eq!(lines[1]["truncated"], json!(["argv"]));
            assert!(lines[1].to_string().len() < 16 << 10);
        }
    }

    #[test]
    fn of_a_running_process_only_the_time_in_the_trace_counts() {
        for engine in ENGINES {
            let mut master = Process::start(&mut command(&[&program("workers")]));
            let (worker, middle) = (master.fact("worker"), master.fact("middle"));
            let live = Live::attach(&format!(
                "--tree {engine} --descendants -p {}",
                master.pid()
            ));
            master.send("x");
            let used = master.fact("served") - master.fact("before");
            let trace = live.interrupt().complete();
            let line = process(&trace, worker);
            assert_eq!(
                json!([
                    line["ppid"],
                    line["argv"],
                    line["attached"],
                    line["running"],
                    line["status"]
                ]),
                json!([middle, [program("workers")], true, true, null])
            );
            check_cpu(line, used);
            assert_eq!(trace.of("process").len(), 3);
        }
    }

    /// The kernel makes `epoll_wait` fail when a tracer intercepts a signal, even an ignored one.
    #[test]
    fn under_ptrace_an_ignored_signal_does_not_end_a_wait() {
        let waits = "import ctypes, os, select, signal, time
ends, poll, parent = os.pipe(), select.epoll(), os.getpid()
poll.register(ends[0], select.EPOLLIN)
if os.fork() == 0:
    for _ in range(20):
        os.kill(parent, signal.SIGWINCH)
        time.sleep(0.005)
    os.write(ends[1], b'x')
    os._exit(0)
print('ready=%d' % ctypes.CDLL(None).epoll_wait(poll.fileno(), ctypes.create_string_buffer(16), 1, -1))";
        let trace = trace("--tree --engine ptrace", &["/usr/bin/python3", "-c", waits]);
        assert_eq!(trace.fact("ready"), 1);
    }

    #[test]
    fn a_flag_that_cannot_go_with_it_is_named() {
        for flag in [
            "--why",
            "-c",
            "--last 5",
            "--sched",
            "-k",
            "--no-follow",
            "--func main",
        ] {
            let name = flag.split(' ').next().unwrap();
            run(&format!("--tree {flag}"), &["true"]).refused(2, &["--tree", name]);
        }
        run("--tree -e openat", &["true"]).refused(2, &["--tree", "filters"]);
    }
}
