//! A flag changes the output as it says, or is refused by name.

mod host {
    use crate::harness::*;
    use crate::recording::record;

    #[test]
    fn a_flag_that_would_change_nothing_is_refused_by_name() {
        for (options, flag) in [
            ("-c -k", "-k"),
            ("-c --sched", "--sched"),
            ("-c --uring", "--uring"),
            ("-c -y", "-y"),
            ("--requests -c -k", "-k"),
            ("--requests -n", "-n"),
            ("--why -e read=0", "-e read"),
            ("--tree -tt", "-t"),
            ("--json -xx", "-x"),
            ("--json --decode-fds=dev", "--decode-fds"),
            ("--columns 60", "--columns"),
            ("--no-syscalls -P /etc", "-P"),
            ("--no-syscalls --trigger signal=TERM", "--trigger"),
            ("-A", "-A"),
            ("-f --no-follow", "--no-follow"),
            ("-yy --decode-fds=path", "-y"),
            ("--interpreter-frames", "--interpreter-frames"),
            ("record --no-samples --tree --debuginfod", "--debuginfod"),
        ] {
            run(options, &["true"]).refused(2, &[flag]);
        }
    }

    #[test]
    fn flags_that_name_frames_are_refused_for_a_recording() {
        let scratch = Scratch::new();
        let (file, _) = record(&scratch, "recording", "--syscalls", &["true"]);
        for command in [format!("report -i {file}"), format!("diff {file} {file}")] {
            for flag in ["--kallsyms=/proc/kallsyms", "--debuginfod"] {
                let name = flag.split('=').next().unwrap();
                run(&format!("{command} {flag}"), &[]).refused(2, &[name, "no effect"]);
            }
        }
    }

    #[test]
    fn under_the_name_strace_such_a_flag_gets_a_warning() {
        let scratch = Scratch::new();
        let strace = scratch.path("strace");
        std::os::unix::fs::symlink(binary(), &strace).unwrap();
        shell(&format!("{strace} -c -tt true")).refused(0, &["-t has no effect", "execve"]);
    }

    #[test]
    fn decode_fds_shows_only_the_details_that_it_lists() {
        let script = "exec 7</dev/null 8</etc/passwd; exec 7<&- 8<&-";
        let shown = |set: &str| {
            let options = format!("-e close --decode-fds={set}");
            let (text, _) = text_trace(&options, &["sh", "-c", script]);
            ["close(7</dev/null", "<char 1:3>", "close(8</etc/passwd>"].map(|it| text.contains(it))
        };
        assert_eq!(shown("dev"), [true, true, false]);
        assert_eq!(shown("path,socket"), [true, false, true]);
        assert_eq!(shown("socket"), [false; 3]);
    }

    #[test]
    fn quiet_hides_each_kind_of_exit_separately() {
        let shown = |set: &str| {
            let options = format!("--format strace -e none --quiet={set}");
            let (text, _) = text_trace(&options, &[&program("thread_exec")]);
            ["+++ superseded", "+++ exited"].map(|it| text.contains(it))
        };
        assert_eq!(shown("thread-execve"), [false, true]);
        assert_eq!(shown("exit"), [true, false]);
        assert!(trace("-qq", &["true"]).of("exit").is_empty());
    }

    #[test]
    fn a_child_that_is_not_followed_puts_no_pid_on_the_lines() {
        let run = run(
            "--format strace --no-follow",
            &["sh", "-c", "/bin/true; true"],
        )
        .succeeded();
        assert!(
            run.stderr.contains("exit_group") && !run.stderr.contains("[pid"),
            "{run:?}"
        );
    }
}
