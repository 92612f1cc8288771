//! Rotation, SIGHUP, tags, the rate limit, periodic summaries and SIGTERM.

mod host {
    use crate::harness::{
        Finished, Live, Process, Puppet, Scratch, Trace, began, command, program, rtrace, run,
        trace, wait_until,
    };
    use rustix::process::Signal;
    use serde_json::{Value, json};
    use std::fs;
    use std::path::Path;

    /// The text of `trace.N` … `trace.1` and `trace`.
    fn oldest_first(scratch: &Scratch) -> Vec<String> {
        let rotated = (1..).map(|age| scratch.read(&format!("trace.{age}")));
        let mut files: Vec<_> = rotated.take_while(|text| !text.is_empty()).collect();
        files.reverse();
        files.push(scratch.read("trace"));
        files
    }

    fn flood(scratch: &Scratch, options: &str) -> Finished {
        let options = format!("-o {} -e getppid {options}", scratch.path("trace"));
        run(&options, &[&program("flood"), "2000"])
    }

    fn first_line(text: &str) -> Value {
        serde_json::from_str(text.lines().next().unwrap()).unwrap()
    }

    fn attach(scratch: &Scratch, puppet: &Puppet, options: &str) -> Process {
        let (file, pid) = (scratch.path("trace"), puppet.pid());
        let options = format!("--json -o {file} -p {pid} {options}");
        let mut tracer = Process::start(&mut rtrace(&options, &[]));
        tracer.wait_for("start", |_| scratch.read("trace").find('\n'));
        tracer
    }

    #[test]
    fn rotated_files_are_bounded_and_together_hold_every_line() {
        let scratch = Scratch::new();
        let run = flood(&scratch, "--json --rotate 16K");
        let files = oldest_first(&scratch);
        let trace = Trace::parse(&files.concat(), run).complete();
        assert_eq!(trace.calls("getppid").len() as i64, trace.fact("calls"));
        assert!(files.len() > 10 && trace.of("start").len() == files.len());
        for file in &files {
            assert!(file.len() <= 16 << 10 && file.ends_with('\n'));
            assert_eq!(first_line(file)["run"], trace.lines[0]["run"]);
        }
        let events = trace.lines.len() - files.len() - 1;
        assert_eq!(trace.of("end")[0]["events"], events);
    }

    #[test]
    fn keep_leaves_only_the_newest_files() {
        for keep in [0, 1, 3] {
            let scratch = Scratch::new();
            let run = flood(&scratch, &format!("--json --rotate 8K --keep {keep}"));
            assert_eq!(fs::read_dir(scratch.folder()).unwrap().count(), keep + 1);
            Trace::parse(&oldest_first(&scratch).concat(), run).complete();
        }
    }

    #[test]
    fn text_rotates_too() {
        let scratch = Scratch::new();
        let run = flood(&scratch, "--rotate 16K").succeeded();
        let files = oldest_first(&scratch);
        assert!(files.len() > 1 && files.iter().all(|file| file.ends_with('\n')));
        let calls = files.concat().matches("getppid()").count();
        assert_eq!(calls as i64, run.fact("calls"));
    }

    #[test]
    fn a_restart_rotates_the_last_runs_file_unless_it_appends() {
        let scratch = Scratch::new();
        scratch.write("trace", "not yet shipped\n");
        flood(&scratch, "--json --rotate 1G").succeeded();
        flood(&scratch, "--json --rotate 1G -A").succeeded();
        let files = oldest_first(&scratch);
        assert_eq!((files.len(), &*files[0]), (2, "not yet shipped\n"));
        assert_eq!(files[1].matches(r#""type":"end""#).count(), 2);
    }

    #[test]
    fn a_rotation_that_fails_ends_the_trace_whole() {
        let scratch = Scratch::new();
        fs::create_dir(scratch.path("trace.1")).unwrap();
        let run = flood(&scratch, "--json --rotate 8K --keep 1");
        run.refused(125, &["cannot rotate", "Is a directory"]);
        Trace::parse(&scratch.read("trace"), run);
    }

    #[test]
    fn only_a_plain_file_is_rotated() {
        let scratch = Scratch::new();
        std::os::unix::fs::symlink(scratch.write("real", "x"), scratch.path("trace")).unwrap();
        flood(&scratch, "--rotate 8K").refused(2, &["not a regular file"]);
        assert!(Path::new(&scratch.path("trace")).is_symlink());
    }

    #[test]
    fn sighup_reopens_the_file_and_sigterm_ends_it() {
        let (scratch, mut puppet) = (Scratch::new(), Puppet::start());
        let tracer = attach(&scratch, &puppet, "");
        puppet.mark();
        wait_until("the mark", || scratch.read("trace").contains("mark0"));
        fs::rename(scratch.path("trace"), scratch.path("trace.1")).unwrap();
        tracer.signal(Signal::HUP);
        wait_until("a new file", || !scratch.read("trace").is_empty());
        puppet.mark();
        tracer.signal(Signal::TERM);
        let run = tracer.finish();
        let files = oldest_first(&scratch);
        assert_eq!(first_line(&files[1])["type"], "start");
        assert!(files[1].contains("mark1") && !files[1].contains("mark0"));
        let trace = Trace::parse(&files.concat(), run).complete();
        assert_eq!(trace.marks().len(), 2);
        puppet.finish();
    }

    #[test]
    fn a_file_that_cannot_be_reopened_stays_in_use() {
        let (scratch, mut puppet) = (Scratch::new(), Puppet::start());
        let mut tracer = attach(&scratch, &puppet, "");
        fs::rename(scratch.path("trace"), scratch.path("old")).unwrap();
        fs::create_dir(scratch.path("trace")).unwrap();
        tracer.signal(Signal::HUP);
        tracer.wait_for("a notice", |tracer| tracer.stderr().find("old file"));
        puppet.mark();
        puppet.finish();
        let run = tracer.finish();
        let trace = Trace::parse(&scratch.read("old"), run).complete();
        assert_eq!(trace.marks().len(), 1);
    }

    #[test]
    fn a_terminal_that_hangs_up_still_ends_the_trace() {
        const ON_A_TERMINAL: &str = "import os, pty, signal, sys
signal.signal(signal.SIGHUP, signal.SIG_DFL)
pid, terminal = pty.fork()
if pid == 0: os.execv(sys.argv[1], sys.argv[1:])
os.read(terminal, 1)
os.close(terminal)
os.waitpid(pid, 0)";
        let (scratch, puppet) = (Scratch::new(), Puppet::start());
        let options = format!("-o {} -p {}", scratch.path("trace"), puppet.pid());
        let mut python = command(&["python3", "-c", ON_A_TERMINAL, &crate::harness::binary()]);
        Process::start(python.args(options.split(' ')))
            .finish()
            .succeeded();
        assert!(scratch.read("trace").contains("read(0"));
        puppet.finish();
    }

    #[test]
    fn every_line_has_its_tags_and_identity() {
        let options = r#"--tag env=old --tag env=a="é" --tag port=80 --identify -C"#;
        let trace = trace(options, &["sh", "-c", "true | true"]);
        let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
        for line in &trace.lines {
            assert_eq!(line["tags"], json!({ "env": "a=\"é\"", "port": "80" }));
            assert_eq!(line["host"], host.trim_end());
            assert_eq!(line["run"], trace.lines[0]["run"].as_str().unwrap());
        }
    }

    #[test]
    fn what_the_rate_limit_drops_is_counted_exactly() {
        let flood = [&program("flood"), "5000"];
        let trace = Live::start("--rate-limit 100 --fail-on-loss -C", &flood).finish();
        trace.run.refused(125, &["lost", "--rate-limit"]);
        let summaries = trace.of("summary");
        let calls = |line: &&Value| line["calls"].as_i64().unwrap();
        // The summary leaves out exit_group, which never returns.
        let made = summaries.iter().map(calls).sum::<i64>() + 1;
        let shown = trace.of("syscall").len() as i64;
        assert!(made > 5000 && shown + trace.lost("syscall") == made);
        let seconds = (began(trace.of("end")[0]) - began(&trace.lines[0])) / 1_000_000_000;
        assert!((99..=100 * (seconds + 1)).contains(&shown), "{shown}");
        let lost = trace.of("lost");
        assert!(lost.iter().all(|line| line["cause"] == "rate_limit"));
    }

    #[test]
    fn drops_are_told_while_the_target_is_quiet_and_then_events_pass_again() {
        let mut puppet = Puppet::start();
        let mut live = Live::attach(&format!(
            "--rate-limit 1 -e close,write -p {}",
            puppet.pid()
        ));
        // The rate limit lets the close through, and drops the write that follows it.
        puppet.mark();
        live.wait_for("the loss", |line| line["type"] == "lost");
        puppet.mark();
        live.wait_for("the next mark", |line| line["args"]["fd"] == 1001);
    }

    #[test]
    fn periodic_summaries_come_as_they_are_due_and_add_up() {
        // A filter that needs decoded events makes rtrace count in user space, and not in the
        // kernel.
        for counting in ["", "--max-events 1000"] {
            let mut puppet = Puppet::start();
            let options = format!(
                "-c --interval 100ms -e close {counting} -p {}",
                puppet.pid()
            );
            let mut live = Live::attach(&options);
            for seq in 1..=3 {
                puppet.mark();
                live.wait_for("a summary", |line| line["seq"] == seq);
            }
            let trace = live.interrupt().complete();
            let summaries = trace.of("summary");
            assert_eq!(summaries.len(), 3);
            let mut last_end = 0;
            for line in summaries {
                assert!(line["calls"] == 1 && line["errors"] == 1, "{line}");
                assert!(began(line) + 1_000_000 >= last_end, "{line}");
                last_end = began(line) + line["interval_ns"].as_i64().unwrap();
            }
        }
    }

    #[test]
    fn flags_that_cannot_work_are_refused() {
        let long = format!("--json --tag a={}", "x".repeat(2000));
        for (options, word) in [
            ("--rotate 1M", "-o FILE"),
            ("--rotate 10", "too small"),
            ("--keep 3", "--rotate"),
            ("--tag a=b", "--json"),
            ("--json --tag web", "service=web"),
            ("--json --tag k8s.pod=x", "k8s_pod"),
            (&long, "shorter"),
            ("--rate-limit 0", "events a second"),
            ("--interval 1s", "-c"),
            ("-c --interval 0", "too short"),
        ] {
            run(options, &["true"]).refused(2, &[word]);
        }
    }
}
