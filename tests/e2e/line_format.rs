//! Flags that change the text of a line: string limits, escapes, times and strace's forms.

mod filtered;
mod frames;
mod idle_flags;
mod terminal;

use crate::harness::*;

mod host {
    use super::*;
    use regex_lite::Regex;

    fn assorted(options: &str) -> (String, Finished) {
        let scratch = Scratch::new();
        text_trace(
            &format!("--format strace {options}"),
            &[&program("assorted"), scratch.folder()],
        )
    }

    #[track_caller]
    fn assert_shows(options: &str, pattern: &str) {
        let (text, _) = assorted(options);
        let found = Regex::new(&format!("(?m){pattern}"))
            .unwrap()
            .is_match(&text);
        assert!(found, "{options}: no {pattern} in:\n{text}");
    }

    #[test]
    fn data_is_cut_at_the_string_limit() {
        assert_shows(
            "",
            r#"pwrite64\(20, "0123456789abcdefghijklmnopqrstuv"\.\.\., 40, 0\) += 40$"#,
        );
        assert_shows("-s4", r#"pread64\(20, "0123"\.\.\., 64, 0\) += 40$"#);
        assert_shows(
            "--string-limit=40",
            r#"pwrite64\(20, "0123\w+ABCD", 40, 0\)"#,
        );
    }

    #[test]
    fn json_names_what_was_cut_and_keeps_paths_whole() {
        let scratch = Scratch::new();
        let trace = trace("-s 4", &[&program("assorted"), scratch.folder()]);
        let write = trace.call("pwrite64");
        assert!(
            write["args"]["buf"] == "0123" && lists(write, "truncated", "buf"),
            "{write}"
        );
        assert_eq!(trace.call("mkdirat")["args"]["path"], scratch.folder());
        assert!(trace.call("mkdirat").get("truncated").is_none());
    }

    #[test]
    fn bytes_are_escaped_in_octal_or_hex() {
        assert_shows("", r#"write\(21, "a\\1\\377", 3\)"#);
        assert_shows("-x", r#"write\(21, "\\x61\\x01\\xff", 3\)"#);
        assert_shows("-x -s4", r#"pwrite64\(20, "0123""#);
        assert_shows("-xx -s2", r#"pwrite64\(20, "\\x30\\x31""#);
    }

    #[test]
    fn data_of_chosen_descriptors_is_dumped_whole() {
        for options in ["-e write=20", "-e read=20"] {
            let (text, _) = assorted(options);
            assert!(
                line_with(&text, " | 00020 ").contains("77 78 79 7a 41 42 43 44"),
                "{text}"
            );
            line_with(&text, " | 00000 ");
        }
    }

    #[test]
    fn verbose_shows_whole_structures() {
        assert!(!assorted("").0.contains("st_ino"));
        let (text, run) = assorted("-v");
        assert!(line_with(&text, "fstat(20,").contains(&format!("st_ino={},", run.fact("inode"))));
    }

    #[test]
    fn times_come_in_straces_forms() {
        assert_shows("-t", r"^\d+ +\d\d:\d\d:\d\d socket\(");
        assert_shows("-tt", r"^\d+ +\d\d:\d\d:\d\d\.\d{6} socket\(");
        assert_shows("-r", r"^\d+ +\d+\.\d{6} socket\(");
    }

    #[test]
    fn times_and_lengths_agree_with_the_programs_clock() {
        let start = now() as f64 / 1e9;
        let (text, run) = assorted("-ttt -T");
        let sleep = line_with(&text, "clock_nanosleep(");
        let began: f64 = sleep.split_whitespace().nth(1).unwrap().parse().unwrap();
        assert!(start < began && began < now() as f64 / 1e9, "{sleep}");
        let length: f64 = sleep.rsplit(['<', '>']).nth(1).unwrap().parse().unwrap();
        assert!(
            0.1 <= length && length <= run.fact("slept") as f64 / 1e9 + 1e-6,
            "{sleep}"
        );
    }

    #[test]
    fn the_number_and_the_instruction_pointer_can_be_shown() {
        assert_shows("-n", &format!(r"\[ *{}\] socket\(", libc::SYS_socket));
        assert_shows("-i", r"\[0000[0-9a-f]{12}\] socket\(");
    }

    #[test]
    fn flags_can_be_bundled() {
        let line =
            r#"^\d+ +[\d:]+\.\d{6} pwrite64\(20</.*/text>, "\w{40}", 40, 0\) += 40 <[\d.]+>$"#;
        assert_shows("-fttTyy -s1024", line);
    }

    #[test]
    fn signals_and_exits_have_straces_lines_unless_quiet() {
        let (text, run) = assorted("");
        let (pid, child) = (run.fact("pid"), run.fact("child"));
        line_with(
            &text,
            &format!("--- SIGUSR1 {{si_signo=SIGUSR1, si_code=SI_USER, si_pid={pid}, "),
        );
        assert!(line_with(&text, "+++ exited with 7 +++").starts_with(&child.to_string()));
        assert!(!assorted("-qq").0.contains("+++"));
    }

    #[test]
    fn under_the_name_strace_children_are_followed_only_with_f() {
        let scratch = Scratch::new();
        std::os::unix::fs::symlink(binary(), scratch.path("strace")).unwrap();
        let exits = |flag| {
            let script = format!(
                "{} {flag} sh -c '/bin/true; exit 0'",
                scratch.path("strace")
            );
            shell(&script)
                .succeeded()
                .stderr
                .matches("+++ exited with 0 +++")
                .count()
        };
        assert_eq!((exits(""), exits("-f")), (1, 2));
    }
}
