//! `--inject` and `--fault`. The trace must show the results that the program says it received.

use crate::harness::*;

const FULL: i64 = -(libc::ENOSPC as i64);

/// Traces tests/programs/tampered.c. `FOLDER` in `options` is replaced by the folder of its files.
fn tampered(options: &str) -> (Trace, Scratch) {
    let scratch = Scratch::new();
    let options = options.replace("FOLDER", scratch.folder());
    (
        trace(&options, &[&program("tampered"), scratch.folder()]),
        scratch,
    )
}

/// The indices of the calls marked `injected`, among the program's twelve `pwrite64` calls.
fn marked(trace: &Trace) -> Vec<usize> {
    let calls = trace.calls("pwrite64").into_iter().enumerate();
    calls
        .filter(|(_, call)| call["injected"] == true)
        .map(|(place, _)| place)
        .collect()
}

#[test]
fn an_error_is_given_in_place_of_the_calls_that_when_picks() {
    let (trace, scratch) = tampered("-e inject=pwrite64:error=ENOSPC:when=3..9+2");
    assert_eq!(trace.lines[0]["engine"], "ptrace");
    assert_eq!(trace.run.facts("a"), [1, FULL, FULL, FULL, FULL, 1]);
    assert_eq!(trace.run.facts("b"), [1; 6]);
    assert_eq!(scratch.read("a"), "x\0\0\0\0x");
    assert_eq!(marked(&trace), [2, 4, 6, 8]);
    assert_eq!(trace.calls("pwrite64")[2]["errno"], "ENOSPC");
}

#[test]
fn several_rules_for_one_call_all_apply_and_the_narrower_decides_the_result() {
    let (broken, denied) = (-i64::from(libc::EIO), -i64::from(libc::EACCES));
    let (trace, _) = tampered(
        "--inject pwrite64:error=EIO:when=1 --inject pwrite64:error=EACCES:when=7 \
         --fault pwrite64:error=ENOSPC:when=5..9 -e inject=pwrite64:signal=USR1:when=7..8",
    );
    assert_eq!(trace.run.facts("a"), [broken, 1, FULL, denied, FULL, 1]);
    assert_eq!(trace.run.facts("b"), [1, 1, FULL, FULL, 1, 1]);
    assert_eq!(trace.fact("signals"), 2);
    run("--inject chdir:error=EIO --fault chdir", &["true"]).refused(2, &["different results"]);
}

#[test]
fn a_path_narrows_what_is_counted_and_touched() {
    for filter in ["", "--seccomp-bpf -e pwrite64"] {
        let (trace, _) = tampered(&format!(
            "{filter} -P FOLDER/b --fault pwrite64:error=28:when=5+"
        ));
        assert_eq!(trace.run.facts("a"), [1; 6]);
        assert_eq!(trace.run.facts("b"), [1, 1, 1, 1, FULL, FULL]);
    }
}

#[test]
fn a_made_up_success_does_nothing() {
    for stand_in in ["", ":syscall=getppid"] {
        let (trace, scratch) = tampered(&format!("--inject pwrite64:retval=77{stand_in}"));
        assert_eq!(trace.run.facts("a"), [77; 6]);
        assert!(trace.calls("pwrite64").iter().all(|call| call["ret"] == 77));
        assert_eq!(scratch.read("a"), "");
    }
}

#[test]
fn a_signal_comes_with_each_chosen_call() {
    for filter in ["", "--seccomp-bpf -e pwrite64"] {
        let (trace, _) = tampered(&format!("{filter} --inject pwrite64:signal=USR1:when=10+"));
        assert_eq!((trace.fact("signals"), trace.of("signal").len()), (3, 3));
        assert_eq!(marked(&trace), [9, 10, 11]);
    }
}

#[test]
fn a_delay_holds_the_call_for_at_least_that_long() {
    for delay in ["delay_enter=300000", "delay_exit=0.3s"] {
        let (trace, scratch) = tampered(&format!("--inject pwrite64:{delay}:when=2"));
        assert!(trace.run.facts("nanos")[1] >= 300_000_000);
        assert_eq!((marked(&trace), &*scratch.read("b")), (vec![1], "xxxxxx"));
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_32_bit_call_gets_its_error() {
    let scratch = Scratch::new();
    let run = Live::start(
        "--fault inotify_add_watch:error=EMFILE",
        &[&program("compat"), scratch.folder()],
    )
    .finish();
    assert_eq!(run.call("inotify_add_watch")["errno"], "EMFILE");
    assert_eq!(run.fact("watch"), -1);
}

mod host {
    use super::*;

    #[test]
    fn a_running_process_is_tampered_with_only_while_attached() {
        let mut puppet = Puppet::start();
        let live = Live::attach(&format!("--fault close:error=EIO -p {}", puppet.pid()));
        puppet.mark();
        assert_eq!(live.interrupt().complete().marks()[0]["errno"], "EIO");
        puppet.mark();
        puppet.finish();
    }

    #[test]
    fn every_format_marks_the_call_live_and_from_a_recording() {
        let scratch = Scratch::new();
        let (command, file) = (
            [&*program("tampered"), scratch.folder()],
            scratch.path("data"),
        );
        let fault = "--fault pwrite64:error=ENOSPC:when=4";
        run(
            &format!("record --syscalls --no-samples -o {file} {fault}"),
            &command,
        )
        .succeeded();
        for format in ["", "--format strace"] {
            let replayed = run(&format!("script {format} -i {file}"), &[])
                .succeeded()
                .stdout;
            for text in [
                text_trace(&format!("{format} {fault}"), &command).0,
                replayed,
            ] {
                assert!(line_with(&text, "(INJECTED)").contains("ENOSPC"));
            }
        }
        assert_eq!(
            marked(&crate::recording::script(&format!("-i {file}"))),
            [3]
        );
        for export in ["perfetto", "firefox"] {
            let out = scratch.path(export);
            run(&format!("export -i {file} --format {export} -o {out}"), &[]).succeeded();
            shell(&format!("zcat -f {out} | grep -aq INJECTED")).succeeded();
        }
    }

    #[test]
    fn what_cannot_be_done_is_refused_before_the_command_starts() {
        for (options, word) in [
            ("--inject write", "does not say what"),
            ("--inject write:eror=EIO", "error"),
            ("--inject write:error=ENOPE", "ENOPE"),
            ("--inject write:error=EIO:retval=1", "not both"),
            ("--inject write:error=EIO:when=0", "when=0"),
            ("--inject write:poke_enter=@arg1=00", "poke_enter"),
            ("--fault write:signal=KILL", "signal=KILL"),
            ("--fault wrte", "write"),
            ("--fault write -e read", "is traced"),
            ("--fault write --engine ebpf", "needs ptrace"),
            ("--fault write --sched", "--sched"),
        ] {
            let run = run(options, &["echo", "started"]);
            run.refused(2, &[word]);
            assert_eq!(run.stdout, "");
        }
    }
}
