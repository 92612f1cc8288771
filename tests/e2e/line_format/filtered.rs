//! Which forks, execs, exits and signals the timeline shows, and how it words an exit.

mod host {
    use crate::harness::*;

    const SCRIPT: &str = "/bin/true; sh -c 'kill -SEGV $$'; cd /; exit 0";

    /// The lines that are not calls, without their times and threads.
    fn remarks(options: &str) -> Vec<String> {
        let (text, _) = text_trace(options, &["/bin/sh", "-c", SCRIPT]);
        let remarks = text.lines().filter_map(|it| it.split_once("· "));
        let words = remarks.map(|it| it.1.split([' ', ',']).take(2).collect::<Vec<_>>());
        let short = words.map(|it| match it[0].starts_with("SIG") {
            true => it[0].to_owned(),
            false => it.join(" "),
        });
        short.collect()
    }

    #[test]
    fn a_filter_keeps_only_the_commands_start_and_end_and_a_crash() {
        for filter in [
            "-e chdir",
            "-Z",
            "-P /etc",
            "--duration 1000",
            "--errno EPERM",
        ] {
            let expected = ["now runs", "SIGSEGV", "killed by", "exited with"];
            assert_eq!(remarks(filter), expected, "{filter}");
        }
        assert_eq!(remarks("-e chdir -qq"), ["SIGSEGV"]);
    }

    #[test]
    fn what_a_filter_asks_for_is_shown() {
        let count = |options, words| remarks(options).iter().filter(|it| *it == words).count();
        for options in ["", "-e %process", "-e !futex", "-e none"] {
            assert_eq!(count(options, "started process"), 2, "{options}");
            assert_eq!(count(options, "now runs"), 3, "{options}");
            assert_eq!(count(options, "SIGCHLD"), 2, "{options}");
        }
        for options in ["-e chdir -e signal=all", "-e chdir -e signal=CHLD"] {
            assert_eq!(count(options, "SIGCHLD"), 2, "{options}");
        }
        let trace = trace("-e chdir", &["/bin/sh", "-c", SCRIPT]);
        assert_eq!(
            ["fork", "exec", "exit"].map(|it| trace.of(it).len()),
            [2, 3, 3]
        );
    }

    #[test]
    fn only_the_last_threads_exit_reads_as_the_end_of_the_process() {
        let (text, ran) = text_trace("", &[&program("fault_runs")]);
        let ended = text.lines().filter(|it| it.ends_with("· thread ended"));
        assert_eq!(ended.count() as i64, ran.fact("threads"), "{text}");
        let last = line_with(&text, "exited with 0");
        assert!(last.contains(&ran.fact("pid").to_string()), "{last}");
    }
}
