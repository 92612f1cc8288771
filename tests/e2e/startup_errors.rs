//! Bad arguments and unsuitable machines. rtrace prints one message, exits with the documented
//! status, and does not start the command.

mod host {
    use crate::harness::*;
    use std::path::Path;

    /// Runs the shell command `start` with a command to trace appended. Checks that rtrace refuses
    /// with `status` and `words`.
    #[track_caller]
    fn refuses(start: &str, status: i32, words: &[&str]) {
        let scratch = Scratch::new();
        let run = shell(&format!("{start} -- touch {}", scratch.path("started")));
        run.refused(status, words);
        assert!(
            run.stderr.lines().count() <= 3 && run.stdout.is_empty(),
            "{run:?}"
        );
        assert!(!Path::new(&scratch.path("started")).exists());
    }

    #[test]
    fn without_privilege_it_suggests_sudo() {
        refuses(
            "setpriv --bounding-set=-all --inh-caps=-all $RTRACE --engine ebpf",
            125,
            &["CAP_BPF", "sudo"],
        );
    }

    #[test]
    fn without_btf_it_names_the_kernel_option() {
        let hide = r#"unshare -m sh -c 'mount -t tmpfs none /sys/kernel/btf && exec "$@"' -"#;
        refuses(
            &format!("{hide} $RTRACE --engine ebpf"),
            125,
            &["CONFIG_DEBUG_INFO_BTF"],
        );
        shell(&format!("{hide} $RTRACE -o /dev/null true")).refused(0, &["using ptrace", "BTF"]);
    }

    #[test]
    fn a_kernel_that_calls_itself_old_is_tried() {
        shell("setarch --uname-2.6 $RTRACE --engine ebpf -o /dev/null true").succeeded();
    }

    #[test]
    fn an_unknown_pid_is_named() {
        // A pid is always below 2^22.
        refuses("$RTRACE -p 4194304", 125, &["4194304"]);
    }

    #[test]
    fn an_unwritable_output_is_named() {
        refuses(
            "$RTRACE -o /absent/trace",
            125,
            &["/absent/trace", "No such file"],
        );
        refuses("$RTRACE -o /", 125, &["directory"]);
    }

    #[test]
    fn an_unknown_user_is_named() {
        let run = run("-u no-such-user", &["echo", "started"]);
        assert!(
            [2, 125].contains(&run.status) && run.stdout.is_empty(),
            "{run:?}"
        );
        run.refused(run.status, &["no-such-user"]);
    }

    #[test]
    fn a_mistyped_syscall_gets_the_nearest_name() {
        refuses("$RTRACE -e trace=opnat", 2, &["opnat", "openat"]);
    }

    #[test]
    fn bad_values_are_named() {
        for (option, value) in [
            ("-e trace=", "%nonsense"),
            ("-e trace=/", "(open"),
            ("-e signal=", "SIGNOPE"),
            ("-e status=", "sometimes"),
            ("-e trace-fds=", "three"),
            ("--errno ", "ENOPE"),
            ("--duration ", "soon"),
            ("--timeout ", "later"),
            ("--buffer ", "big"),
            ("--format ", "xml"),
            ("-c -S ", "colour"),
            ("-p ", "twelve"),
        ] {
            let run = shell(&format!("$RTRACE {option}'{value}' -- echo started"));
            assert!(
                run.status == 2 && run.stdout.is_empty(),
                "{option}: {run:?}"
            );
            assert!(run.stderr.contains(value), "{option}: {run:?}");
        }
    }

    #[test]
    fn straces_flags_that_we_lack_are_refused_by_name() {
        refuses("$RTRACE -e raw=read", 2, &["raw"]);
        refuses("$RTRACE --kill-on-exit", 2, &["--kill-on-exit"]);
    }

    #[test]
    fn s_without_a_number_hints_at_c() {
        let run = run("-s echo started", &[]);
        assert!(
            run.status == 2 && run.stderr.contains("-c") && run.stdout.is_empty(),
            "{run:?}"
        );
    }

    #[test]
    fn tracing_open_hints_at_openat() {
        let run = run("-o /dev/null -e open", &["true"]).succeeded();
        assert!(run.stderr.contains("openat"), "{run:?}");
    }

    #[test]
    fn nothing_to_trace_is_bad_usage() {
        assert_eq!(run("", &[]).status, 2);
        assert_eq!(run("-f", &[]).status, 2);
    }
}
