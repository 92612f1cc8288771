//! Filters that choose syscalls and signals, such as `-e`, `-P` and `--errno`.

use crate::harness::*;
use serde_json::Value;

/// Traces tests/programs/assorted.c. `FOLDER` in `options` is replaced by the folder of its files.
#[track_caller]
fn assorted(options: &str) -> Trace {
    let scratch = Scratch::new();
    trace(
        &options.replace("FOLDER", scratch.folder()),
        &[&program("assorted"), scratch.folder()],
    )
}

#[test]
fn a_path_matches_by_name_and_by_descriptor() {
    let trace = assorted("-P FOLDER/text -e trace=!dup2,dup3");
    assert_eq!(trace.names(), ["openat", "pwrite64", "pread64", "fstat"]);
}

#[test]
fn a_bare_name_and_a_glob_match_in_any_folder() {
    for path in ["text", "t?x*", "FOLDER/te*", "/**/text"] {
        let trace = assorted(&format!("-P {path} -e trace=!dup2,dup3"));
        assert_eq!(trace.names(), ["openat", "pwrite64", "pread64", "fstat"]);
        assert_eq!(trace.run.stderr, "", "{path}");
    }
}

#[test]
fn a_replayed_path_filter_finds_a_relative_path_in_its_folder() {
    let scratch = Scratch::new();
    let (folder, file) = (scratch.folder(), scratch.path("r"));
    let script = format!("cd {folder} && mkdir made");
    let options = format!("record --no-samples --syscalls -o {file}");
    run(&options, &["sh", "-c", &script]).succeeded();
    let shown = run(&format!("script -i {file} -P {folder}/made"), &[]).succeeded();
    assert!(shown.stdout.contains(r#""made", 0777) = 0"#), "{shown:?}");
}

#[test]
fn each_path_that_matched_nothing_gets_a_notice() {
    let trace = assorted("-P FOLDER -P text -P libabsent.so");
    let [notice] = trace.of("notice")[..] else {
        panic!("{:?}", trace.run)
    };
    assert_eq!(notice["code"], "path_unmatched");
    trace.run.refused(0, &["'libabsent.so' matched no syscall"]);
}

#[test]
fn an_errno_chooses_the_calls_that_fail_so() {
    assert_eq!(assorted("--errno EEXIST").names(), ["mkdirat"]);
}

/// The first 20 bytes of the path that `far_paths` passes and the kernel rejects as too long.
const CUT: &str = "////////////////////";

/// Traces `far_paths` under `-P path`, where `@` stands for the program's folder. Returns the first
/// 20 characters of the buffer or path of each call that passed the filter.
fn touching(path: &str) -> Vec<String> {
    let scratch = Scratch::new();
    let path = path.replace('@', scratch.folder());
    let options = format!("-e write,/^faccessat -P {path}");
    let trace = trace(&options, &[&program("far_paths"), scratch.folder()]);
    let word = |call: &Value| {
        let args = &call["args"];
        let word = args.get("buf").unwrap_or(&args["path"]);
        word.as_str().unwrap().chars().take(20).collect()
    };
    trace.of("syscall").into_iter().map(word).collect()
}

#[test]
fn a_path_too_long_to_be_known_whole_is_kept_by_the_filter() {
    assert_eq!(touching("@/deep"), ["deep", "bottom", CUT]);
}

#[test]
fn a_file_in_a_chroot_is_matched_by_its_path_inside_and_outside() {
    let expected = [
        "deep",
        "bottom",
        CUT,
        "jailed",
        "/../etc/secret",
        "etc/secret",
    ];
    assert_eq!(touching("/etc/secret"), expected);
    assert_eq!(touching("@/jail/etc/secret"), expected);
    assert_eq!(touching("@/jail").len(), expected.len() + 2);
}

mod host {
    use super::*;
    use std::collections::BTreeSet;

    #[track_caller]
    fn names(options: &str) -> BTreeSet<String> {
        assorted(options)
            .names()
            .into_iter()
            .map(str::to_owned)
            .collect()
    }

    #[track_caller]
    fn assert_names(options: &str, expected: &[&str]) {
        assert_eq!(Vec::from_iter(names(options)), expected, "{options}");
    }

    #[test]
    fn a_list_of_names_has_many_spellings() {
        for options in [
            "-e trace=mkdirat,socket",
            "-emkdirat,socket",
            "--trace=MKDIRAT,Socket",
        ] {
            assert_names(options, &["mkdirat", "socket"]);
        }
        let run = shell("$RTRACE -o - -e 'trace=execve, exit_group' true").succeeded();
        assert!(run.stdout.contains("execve(") && run.stdout.contains("exit_group("));
    }

    #[test]
    fn classes_work_with_and_without_the_percent_sign() {
        assert_names("-e trace=%network", &["socket"]);
        assert_names("-e trace=network", &["socket"]);
        let files = names("-e %file");
        assert!(files.contains("mkdirat") && files.contains("execve") && !files.contains("write"));
    }

    #[test]
    fn a_set_can_be_negated_matched_or_optional() {
        let mut others = names("");
        assert!(others.remove("write") && others.remove("socket"));
        assert_eq!(names("-e trace=!write,socket"), others);
        assert_names("-e trace=/^p(read|write)", &["pread64", "pwrite64"]);
        assert_names("-e trace=?no_such_call,socket", &["socket"]);
        assert_names("-e trace=none", &[]);
    }

    #[test]
    fn signals_can_be_chosen() {
        for (set, expected) in [
            ("all", &["SIGUSR1", "SIGUSR2", "SIGCHLD"][..]),
            ("usr2", &["SIGUSR2"]),
            ("!SIGUSR1,SIGCHLD", &["SIGUSR2"]),
            ("none", &[]),
        ] {
            let trace = assorted(&format!("-e signal={set}"));
            let signals: Vec<_> = trace
                .of("signal")
                .iter()
                .map(|line| &line["signal"])
                .collect();
            assert_eq!(signals, expected);
        }
    }

    #[test]
    fn calls_can_be_chosen_by_how_they_ended() {
        let set = "-e trace=mkdirat,socket,exit_group";
        assert_names(&format!("{set} -z"), &["socket"]);
        assert_names(&format!("{set} -Z"), &["mkdirat"]);
        assert_names(&format!("{set} -e status=unfinished"), &["exit_group"]);
        assert_names(
            &format!("{set} -e status=!successful"),
            &["exit_group", "mkdirat"],
        );
    }

    #[test]
    fn calls_can_be_chosen_by_descriptor() {
        assert_names("-e trace-fds=20", &["dup2", "fstat", "pread64", "pwrite64"]);
    }

    #[test]
    fn a_call_passes_if_it_has_either_the_path_or_the_descriptor() {
        assert_names(
            "-P FOLDER/absent -e trace-fds=21 -e trace=openat,write,pread64",
            &["openat", "write"],
        );
    }

    #[test]
    fn a_folder_matches_what_is_in_it() {
        let trace = assorted("-P FOLDER -e trace=openat,write,mkdirat");
        assert_eq!(
            trace.names(),
            ["openat", "openat", "write", "openat", "mkdirat"]
        );
    }

    #[test]
    fn a_path_is_not_a_prefix_of_names() {
        assert_names("-P FOLDER/tex", &[]);
    }

    #[test]
    fn short_calls_can_be_left_out() {
        let trace = assorted("--duration 99.5");
        trace.call("clock_nanosleep");
        let is_short =
            |call: &&serde_json::Value| call["dur_ns"].as_i64().is_some_and(|n| n < 99_500_000);
        assert_eq!(trace.of("syscall").into_iter().find(is_short), None);
    }

    #[test]
    fn max_events_ends_the_trace() {
        let mut puppet = Puppet::start();
        let live = Live::attach(&format!(
            "--max-events 2 -e trace=close -p {}",
            puppet.pid()
        ));
        let marks = [puppet.mark(), puppet.mark(), puppet.mark()];
        assert_eq!(live.finish().complete().markers(), marks[..2]);
        puppet.finish();
    }
}
