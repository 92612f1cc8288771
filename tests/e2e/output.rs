//! The destinations of a trace (stderr, stdout, files and pipes), and failures to write to them.

mod host {
    use crate::harness::*;
    use std::fs;
    use std::io::{BufRead, BufReader};

    #[test]
    fn text_goes_to_stderr_and_the_command_keeps_stdout() {
        let run = run("", &["echo", "hi"]).succeeded();
        assert_eq!(run.stdout, "hi\n");
        line_with(&run.stderr, r#"write(1, "hi\n", 3) = 3"#);
    }

    #[test]
    fn json_has_stdout_to_itself() {
        let run = shell(r#"$RTRACE --json -- echo hi | jq -c 'select(.name == "write").args.buf'"#);
        assert_eq!((&*run.stdout, &*run.stderr), ("\"hi\\n\"\n", "hi\n"));
    }

    #[test]
    fn a_dash_is_stdout_and_a_bar_is_a_command() {
        line_with(&run("-o -", &["true"]).succeeded().stdout, "exit_group(0)");
        let run = shell("$RTRACE -o '|tr a-z A-Z' true").succeeded();
        line_with(&run.stdout, "EXIT_GROUP(0)");
    }

    #[test]
    fn a_file_is_replaced_unless_appended_to() {
        let scratch = Scratch::new();
        let file = scratch.write("trace", "old\n".repeat(10_000));
        run(&format!("-o {file}"), &["true"]).succeeded();
        assert!(!scratch.read("trace").contains("old\n"));
        run(&format!("-A -o {file}"), &["true"]).succeeded();
        assert_eq!(scratch.read("trace").matches("exit_group(").count(), 2);
    }

    #[test]
    fn ff_writes_a_file_for_each_thread() {
        let scratch = Scratch::new();
        let options = format!("-ff -o {}", scratch.path("trace"));
        let mut rtrace = Process::start(&mut rtrace(&options, &[&program("puppet")]));
        rtrace.send("ctf");
        let run = rtrace.finish().succeeded();
        assert_eq!(fs::read_dir(scratch.folder()).unwrap().count(), 3);
        for mark in 0..3 {
            let text = scratch.read(&format!("trace.{}", run.fact(&format!("mark{mark}"))));
            assert!(line_with(&text, "close(100").contains(&format!("close(100{mark})")));
        }
    }

    #[test]
    fn colour_is_for_terminals_unless_forced() {
        assert!(!run("", &["true"]).stderr.contains('\x1b'));
        assert!(run("--color=always", &["true"]).stderr.contains("\x1b["));
    }

    #[test]
    fn a_line_is_written_without_waiting_for_more() {
        let mut puppet = Puppet::start();
        let mut live = Live::attach(&format!("-e trace=close -p {}", puppet.pid()));
        let tid = puppet.mark();
        assert_eq!(
            live.wait_for("the mark", |line| line["name"] == "close")["tid"],
            tid
        );
    }

    #[test]
    fn a_closed_pipe_ends_the_trace_quietly_even_if_the_target_is_idle() {
        let mut puppet = Puppet::start();
        let options = format!("--json -p {}", puppet.pid());
        let (rtrace, output) = Process::piped(&mut rtrace(&options, &[]));
        let mut lines = BufReader::new(output).lines();
        lines.next().unwrap().unwrap();
        puppet.mark();
        assert_eq!(lines.take(2).count(), 2);
        assert_eq!(rtrace.finish().succeeded().stderr, "");
        puppet.mark();
        puppet.finish();
    }

    #[test]
    fn a_closed_pipe_does_not_harm_the_command() {
        let (mut rtrace, output) = Process::piped(&mut rtrace("--json", &[&program("puppet")]));
        rtrace.fact("pid");
        drop(output);
        rtrace.send("ctf");
        rtrace.fact("mark2");
        assert_eq!(rtrace.finish().fact("marks"), 3);
    }

    #[test]
    fn a_full_disk_gives_one_line_and_does_not_harm_the_command() {
        let scratch = Scratch::new();
        let (folder, flood) = (scratch.folder(), program("flood"));
        let run = shell(&format!(
            "unshare -m sh -c 'mount -t tmpfs -o size=64k small {folder} &&
             $RTRACE -o {folder}/trace {flood} 1000 1 1'"
        ));
        run.refused(125, &["No space left", folder]);
        assert!(run.fact("calls") >= 1000);
    }
}
