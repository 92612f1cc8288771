//! `rtrace record`: what a recording holds, and what survives a kill or a full disk.

use crate::harness::{Finished, Process, Scratch, Trace, program, rtrace, run, shell};
use rustix::process::Signal;
use serde_json::Value;

/// Records `command` into `name` in `scratch`. Returns the file's path, and the finished run.
#[track_caller]
pub fn record(
    scratch: &Scratch,
    name: &str,
    options: &str,
    command: &[&str],
) -> (String, Finished) {
    let file = scratch.path(name);
    let finished = run(&format!("record -o {file} {options}"), command).succeeded();
    (file, finished)
}

#[track_caller]
pub fn json(options: &str) -> Value {
    serde_json::from_str(&run(options, &[]).succeeded().stdout).unwrap()
}

#[track_caller]
pub fn row<'a>(table: &'a Value, symbol: &str) -> &'a Value {
    let found = table["rows"]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["symbol"] == symbol);
    found.unwrap_or_else(|| panic!("no {symbol} in {table}"))
}

#[track_caller]
pub fn script(options: &str) -> Trace {
    let finished = run(&format!("script --json {options}"), &[]).succeeded();
    Trace::parse(&finished.stdout.clone(), finished)
}

#[test]
fn one_recording_has_samples_calls_waits_and_faults_with_their_stacks() {
    let scratch = Scratch::new();
    let options = "-e cpu-clock -F 99 -g --syscalls=read --sched --faults";
    let (file, ran) = record(&scratch, "all", options, &[&program("phases"), "300", "0"]);
    let of = |what| {
        json(&format!(
            "report --json --sort symbol --profile {what} -i {file}"
        ))
    };
    assert_eq!(row(&of("cpu"), "heavy")["callers"][0]["symbol"], "main");
    assert!(row(&of("faults"), "touch_pages")["self"].as_i64() >= Some(ran.fact("pages")));
    assert!(row(&of("blocked"), "await_waker")["total"].as_i64() >= Some(40_000_000));
    assert!(row(&of("syscalls"), "read")["total"].as_i64() >= Some(1));
}

mod host {
    use super::*;
    use crate::harness::{binary, command};
    use std::fs;

    #[test]
    fn a_spin_at_99_hz_gives_99_samples_a_second_and_names_the_event() {
        let scratch = Scratch::new();
        let (file, ran) = record(&scratch, "r", "-F 99", &[&program("phases"), "1000", "0"]);
        let trace = script(&format!("-i {file}"));
        let samples = trace.of("sample");
        let expected = ran.fact("cpu_ns") as f64 * 99e-9;
        assert!(
            (0.7..1.4).contains(&(samples.len() as f64 / expected)),
            "{}",
            samples.len()
        );
        assert!(
            ran.stderr.contains(samples[0]["event"].as_str().unwrap()),
            "{ran:?}"
        );
    }

    #[test]
    fn a_replay_equals_the_live_trace() {
        let scratch = Scratch::new();
        let file = scratch.write(
            "input",
            "some text that is longer than the usual limit of 32\n",
        );
        let words = ["dd", &format!("if={file}"), "of=/dev/null", "status=none"];
        let calls = "openat,read,write,execve";
        let (recording, _) = record(
            &scratch,
            "r",
            &format!("--syscalls={calls} --no-samples -s 64"),
            &words,
        );
        for view in ["", "-y", "-s 8 -xx", "-s 64 -z", &format!("-P {file}")] {
            let view = format!("--format strace -e trace={calls} -e signal=none {view}");
            let live = run(&view, &words).succeeded().stderr;
            let replayed = run(&format!("script -i {recording} {view}"), &[])
                .succeeded()
                .stdout;
            // Keep the lines from the opening of the input file on, without the pid and the padding
            // that depends on its width.
            let lines = |text: &str| -> Vec<String> {
                let lines = text.lines().filter(|line| !line.contains("execve("));
                let in_hex: String = file.bytes().map(|byte| format!("\\x{byte:02x}")).collect();
                let lines =
                    lines.skip_while(|line| !line.contains(&file) && !line.contains(&in_hex));
                let words = lines.map(|line| line.split("] ").last().unwrap().split_whitespace());
                words.map(Iterator::collect).collect()
            };
            assert!(lines(&live).len() >= 3, "{live}");
            assert_eq!(lines(&replayed), lines(&live), "{view}");
        }
    }

    #[test]
    fn a_summary_of_a_recording_counts_its_calls() {
        let scratch = Scratch::new();
        let words = [
            "dd",
            "if=/dev/zero",
            "of=/dev/null",
            "count=777",
            "status=none",
        ];
        let (file, _) = record(&scratch, "r", "--syscalls=write --no-samples", &words);
        assert_eq!(
            script(&format!("-c -i {file}")).of("summary")[0]["calls"],
            777
        );
    }

    #[test]
    fn it_needs_no_root_and_its_file_needs_no_binary() {
        let scratch = Scratch::new();
        let (folder, phases, rtrace) = (scratch.folder(), program("phases"), binary());
        let paranoid = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
        let ran = shell(&format!(
            "cd {folder} && chmod 777 . && cp {phases} {rtrace} . && \
             setpriv --reuid 65534 --regid 65534 --clear-groups sh -c \
             'ulimit -l 64; ./rtrace record ./phases 200 50 >&2 && rm phases && ./rtrace report --json'"
        ));
        if ran.status != 0 && paranoid.trim().parse::<i32>().unwrap() > 2 {
            return assert!(ran.stderr.contains("perf_event_paranoid"), "{ran:?}");
        }
        let report = serde_json::from_str(&ran.succeeded().stdout).unwrap();
        assert_eq!(row(&report, "light")["callers"][0]["symbol"], "through");
    }

    #[test]
    fn the_earlier_file_is_kept_and_the_status_is_the_commands() {
        let scratch = Scratch::new();
        let file = scratch.write("r", "earlier");
        assert_eq!(
            run(&format!("record -o {file}"), &["no-such-command"]).status,
            127
        );
        assert_eq!(scratch.read("r"), "earlier");
        assert_eq!(
            run(&format!("record -o {file}"), &["sh", "-c", "exit 3"]).status,
            3
        );
        assert_eq!(scratch.read("r.old"), "earlier");
        assert_eq!(script(&format!("-i {file}")).run.stderr, "");
    }

    #[test]
    fn ctrl_c_leaves_a_whole_file_and_a_kill_leaves_its_whole_chunks() {
        for (signal, is_whole) in [(Signal::INT, true), (Signal::KILL, false)] {
            let (scratch, phases) = (Scratch::new(), program("phases"));
            let mut target = Process::start(&mut command(&[&phases, "200000", "0"]));
            let (file, pid) = (scratch.path("r"), target.fact("pid"));
            let mut recorder =
                Process::start(&mut rtrace(&format!("record -o {file} -p {pid}"), &[]));
            let report = || run(&format!("report -i {file}"), &[]);
            recorder.wait_for("samples in the file", |_| {
                report().stdout.contains("heavy").then_some(())
            });
            recorder.signal(signal);
            assert_eq!(recorder.finish().status == 0, is_whole);
            let report = report().succeeded();
            assert!(report.stdout.contains("heavy") && target.is_running());
            assert_eq!(
                report.stderr.contains("unfinished"),
                !is_whole,
                "{report:?}"
            );
        }
    }

    #[test]
    fn a_full_disk_ends_the_recording_but_not_the_command() {
        let scratch = Scratch::new();
        // Random bytes do not compress: a chunk of them fits, and a second does not.
        let steps = scratch.write(
            "steps",
            "mkdir disk && mount -t tmpfs -o size=1400k none disk && cd disk || exit
             $RTRACE record --syscalls=read -s 4096 -- sh -c \
                 'dd if=/dev/urandom of=/dev/null bs=4096 count=700 status=none; echo done=1'
             echo status=$?
             echo reads=$($RTRACE script | grep -c 'read(')",
        );
        let ran = shell(&format!("cd {} && unshare -m sh {steps}", scratch.folder()));
        assert_eq!((ran.fact("done"), ran.fact("status")), (1, 125));
        assert!((100..700).contains(&ran.fact("reads")), "{ran:?}");
        assert!(
            ran.stderr.contains("No space left") && ran.stderr.contains("cut short"),
            "{ran:?}"
        );
    }

    #[test]
    fn it_is_twenty_times_smaller_than_perfs_file() {
        let (scratch, phases) = (Scratch::new(), program("phases"));
        let (ours, _) = record(
            &scratch,
            "r",
            "-e cpu-clock -F 999 -g",
            &[&phases, "300", "100"],
        );
        let theirs = scratch.path("perf.data");
        shell(&format!(
            "perf record -N -e cpu-clock -F 999 --call-graph dwarf -o {theirs} {phases} 300 100"
        ))
        .succeeded();
        let [ours, theirs] = [ours, theirs].map(|file| fs::metadata(file).unwrap().len());
        assert!(ours * 20 <= theirs, "{ours} against {theirs}");
    }

    #[test]
    fn a_bad_file_is_refused_with_the_reason_in_little_memory() {
        let scratch = Scratch::new();
        let huge_chunk = [&b"\x89rtrace\n\x01\0\0\0\0\0\0\0"[..], &[0xff; 99]].concat();
        for (contents, reason) in [
            (&b""[..], "it is empty"),
            (b"\x7fELF and so on", "neither a recording nor a perf.data"),
            (b"\x89rtr", "ends before its first whole chunk"),
            (b"\x89rtrace\n\x09\0\0\0", "version 9"),
            (&huge_chunk, "corrupt"),
            (&[&b"PERFILE2"[..], &[0x7f; 200]].concat(), "corrupt"),
        ] {
            let file = scratch.write("bad", contents);
            let ran = shell(&format!("ulimit -v 400000; $RTRACE report -i {file}"));
            assert_eq!(
                (ran.status, ran.stderr.lines().count()),
                (125, 1),
                "{ran:?}"
            );
            assert!(
                ran.stderr.contains(reason) && ran.stderr.contains(&file),
                "{ran:?}"
            );
        }
    }
}

mod guest {
    use super::*;
    use crate::harness::{command, require_guest};

    #[test]
    #[ignore = "samples the whole machine"]
    fn the_whole_machine_includes_a_process_that_was_there_already() {
        require_guest();
        let (scratch, phases) = (Scratch::new(), program("phases"));
        let mut target = Process::start(&mut command(&[&phases, "200000", "0"]));
        target.fact("pid");
        let (file, _) = record(&scratch, "r", "-a -F 99", &["sleep", "1"]);
        let report = json(&format!("report --json -i {file}"));
        assert_eq!(row(&report, "heavy")["comm"], "phases");
        assert_eq!(row(&report, "heavy")["callers"][0]["symbol"], "main");
    }
}
