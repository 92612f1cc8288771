//! Every command that reads a recording says so when the file lacks a source of events, has lost
//! events or is cut short.

mod host {
    use std::fs;

    use anyhow::Result;
    use rtrace_ebpf::record::{cause, kind};
    use rtrace_files::recording::{Recorder, Recording};
    use rtrace_model::{Nanos, Record, RecordSink};

    use crate::{
        harness::{Finished, Scratch, program, run, shell},
        recording::{json, record, script},
    };

    /// Each command that reads a recording, and the flags of `record` that its result depends on.
    /// Samples are recorded by default, so `--no-samples` stands for them: the warning names that
    /// flag.
    const READERS: [(&str, &[&str]); 24] = [
        ("script", &[]),
        ("script --json", &[]),
        ("script --format strace", &[]),
        ("script -c", &["--syscalls"]),
        ("script -Z", &["--syscalls"]),
        ("script -e openat", &["--syscalls"]),
        ("script -P /absent", &["--syscalls"]),
        ("script --last 5", &[]),
        ("script --trigger errno=ENOENT", &["--syscalls"]),
        ("script --why", &["--syscalls", "--sched", "--faults"]),
        (
            "script --why --json",
            &["--syscalls", "--sched", "--faults"],
        ),
        ("report --profile cpu", &["--no-samples"]),
        ("report --json --profile blocked", &["--sched"]),
        ("report --profile faults", &["--faults"]),
        ("report --profile syscalls", &["--syscalls"]),
        ("annotate", &["--no-samples"]),
        ("diff --profile cpu", &["--no-samples"]),
        ("diff --json --profile syscalls", &["--syscalls"]),
        (
            "export --format flamegraph --profile cpu",
            &["--no-samples"],
        ),
        ("export --format folded --profile cpu", &["--no-samples"]),
        ("export --format pprof --profile blocked", &["--sched"]),
        ("export --format perf-script", &["--no-samples"]),
        ("export --format firefox", &[]),
        ("export --format perfetto", &[]),
    ];
    const EVERYTHING: &str = "-e cpu-clock --syscalls --sched --faults";
    const RELEASED: &str = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../tests/recordings/version-1.data"
    );

    fn read(reader: &str, file: &str) -> Finished {
        match reader.starts_with("diff") {
            true => run(&format!("{reader} {file} {file}"), &[]),
            false => run(&format!("{reader} -i {file}"), &[]),
        }
    }

    fn recorded(scratch: &Scratch, options: &str) -> String {
        let phases = program("phases");
        record(scratch, "r", options, &[&phases, "30", "0", "/absent"]).0
    }

    #[derive(Clone, Copy)]
    enum Change {
        /// Removes `sources` from the run's description, which the first release did not write.
        ForgetSources,
        /// Adds a record of 77 lost events, of this kind and cause.
        Lose(u16, u16),
        /// Cuts the file before the first off-CPU interval of at least this many nanoseconds.
        CutAtWait(u64),
    }

    struct Copier {
        recorder: Recorder<fs::File>,
        cut_at: Option<u64>,
        is_cut: bool,
    }

    impl RecordSink for Copier {
        fn record(&mut self, record: &Record<'_>) -> Result<()> {
            let left = record
                .split::<u64>()
                .filter(|_| record.header.kind == kind::WAIT);
            let waited = left.map(|(left, _)| record.header.time - left);
            self.is_cut |= self.cut_at.is_some_and(|least| waited >= Some(least));
            if self.is_cut {
                Ok(())
            } else {
                self.recorder.record(record)
            }
        }

        fn pause(&mut self, _: Nanos) -> Result<()> {
            Ok(())
        }

        fn finish(&mut self, now: Nanos) -> Result<()> {
            match self.cut_at {
                Some(_) => self.recorder.pause(Nanos(u64::MAX)),
                None => self.recorder.finish(now),
            }
        }
    }

    fn changed(scratch: &Scratch, file: &str, change: Change) -> String {
        let mut old = Recording::open(fs::File::open(file).unwrap()).unwrap();
        if let Change::ForgetSources = change {
            old.run.sources = None;
        }
        let out = fs::File::create(scratch.path("changed")).unwrap();
        let mut copier = Copier {
            recorder: Recorder::new(out, &old.run, old.captured).unwrap(),
            cut_at: if let Change::CutAtWait(least) = change {
                Some(least)
            } else {
                None
            },
            is_cut: false,
        };
        assert_eq!(old.feed(&mut copier).unwrap(), None);
        if let Change::Lose(lost, cause) = change {
            let count = 77_u64.to_ne_bytes();
            let mut loss = Record::about_the_trace(old.reached, kind::LOST, &count);
            (loss.header.code, loss.header.flags) = (lost.into(), cause);
            copier.record(&loss).unwrap();
        }
        copier.finish(old.reached).unwrap();
        scratch.path("changed")
    }

    /// A reader that needs one of the flags in `missing` must name it. Every other reader must
    /// succeed with no warning.
    fn check_all_readers(file: &str, missing: &[&str]) {
        for (reader, needs) in READERS {
            let unmet = Vec::from_iter(needs.iter().filter(|flag| missing.contains(flag)));
            let ran = read(reader, file);
            let context = format!("{reader}, without {missing:?}: {}", ran.stderr);
            if unmet.is_empty() {
                assert!(ran.status == 0 && ran.stderr.is_empty(), "{context}");
            }
            for flag in unmet {
                assert!(ran.stderr.contains(flag), "{context}");
                if reader.contains("--why") && *flag != "--faults" {
                    assert!(ran.status == 125 && ran.stdout.is_empty(), "{context}");
                }
            }
        }
    }

    #[test]
    fn every_reader_names_the_sources_that_it_needs_and_a_recording_lacks() {
        let kinds: [(&str, &[&str]); 8] = [
            (EVERYTHING, &[]),
            ("-e cpu-clock", &["--syscalls", "--sched", "--faults"]),
            (
                "--no-samples --syscalls",
                &["--no-samples", "--sched", "--faults"],
            ),
            (
                "--no-samples --sched",
                &["--no-samples", "--syscalls", "--faults"],
            ),
            (
                "--no-samples --syscalls --sched",
                &["--no-samples", "--faults"],
            ),
            (
                "--no-samples --syscalls --faults",
                &["--no-samples", "--sched"],
            ),
            (
                "-e cpu-clock --syscalls=read --sched --faults",
                &["--syscalls"],
            ),
            (
                "-e cpu-clock --syscalls --sched --faults=minor",
                &["--faults"],
            ),
        ];
        for (options, missing) in kinds {
            let scratch = Scratch::new();
            let file = recorded(&scratch, options);
            check_all_readers(&file, missing);
            check_all_readers(&changed(&scratch, &file, Change::ForgetSources), missing);
        }
    }

    #[test]
    fn the_released_recording_has_all_that_any_reader_needs() {
        check_all_readers(RELEASED, &[]);
    }

    #[test]
    fn callers_are_not_asked_in_vain_of_a_recording_without_stacks() {
        let scratch = Scratch::new();
        let reader = "report --callers --profile blocked";
        assert_eq!(read(reader, RELEASED).stderr, "");
        let told = read(reader, &recorded(&scratch, EVERYTHING)).stderr;
        assert!(told.contains("record -g"), "{told}");
    }

    #[test]
    fn samples_alone_cannot_show_that_there_was_no_signal() {
        let scratch = Scratch::new();
        let file = recorded(&scratch, "-e cpu-clock");
        for reader in ["script -e signal=SEGV", "script --trigger signal=SEGV"] {
            assert!(
                read(reader, &file).stderr.contains("no signals"),
                "{reader}"
            );
            assert_eq!(read(reader, RELEASED).stderr, "");
        }
    }

    #[test]
    fn a_perf_data_has_only_samples() {
        let (scratch, phases) = (Scratch::new(), program("phases"));
        let file = scratch.path("perf.data");
        shell(&format!(
            "perf record -N -e cpu-clock:u -o {file} {phases} 30 0"
        ))
        .succeeded();
        check_all_readers(&file, &["--syscalls", "--sched", "--faults"]);
    }

    #[test]
    fn every_reader_tells_of_the_losses_that_take_from_its_answer() {
        let scratch = Scratch::new();
        let whole = recorded(&scratch, EVERYTHING);
        for (change, source, words) in [
            (
                Change::Lose(kind::SAMPLE, cause::FULL),
                "--no-samples",
                "77 sample",
            ),
            (
                Change::Lose(kind::CALL, cause::SKIPPED),
                "--syscalls",
                "up to 77 syscall",
            ),
            (Change::Lose(kind::WAIT, cause::FULL), "--sched", "77 sched"),
            (
                Change::Lose(kind::SAMPLE, cause::THROTTLED),
                "--no-samples",
                "throttled",
            ),
            (Change::Lose(kind::TASK, cause::UNFOLLOWED), "", "set-uid"),
            (Change::CutAtWait(u64::MAX), "", "cut short"),
        ] {
            let file = changed(&scratch, &whole, change);
            for (reader, needs) in READERS {
                let lists_events = needs.is_empty()
                    || reader.starts_with("script")
                        && !reader.contains("--why")
                        && reader != "script -c";
                let is_affected = lists_events || source.is_empty() || needs.contains(&source);
                let told = read(reader, &file).succeeded().stderr;
                assert_eq!(
                    told.contains(words),
                    is_affected,
                    "{reader}, {words}: {told}"
                );
            }
        }
    }

    #[test]
    fn an_output_that_has_room_for_it_carries_the_loss_itself() {
        let scratch = Scratch::new();
        let whole = recorded(&scratch, EVERYTHING);
        for (change, name, words) in [
            (
                Change::Lose(kind::SAMPLE, cause::THROTTLED),
                "throttled",
                "about 77",
            ),
            (
                Change::Lose(kind::TASK, cause::UNFOLLOWED),
                "unfollowed",
                "77 tasks",
            ),
            (Change::CutAtWait(u64::MAX), "cut_off", "cut off"),
        ] {
            let file = changed(&scratch, &whole, change);
            assert_eq!(script(&format!("-i {file}")).of("lost")[0]["cause"], name);
            for reader in ["report", "annotate"] {
                assert!(
                    json(&format!("{reader} --json -i {file}"))
                        .get(name)
                        .is_some(),
                    "{reader}"
                );
            }
            let diff = json(&format!("diff --json {whole} {file}"));
            assert_eq!(diff["incomplete"], serde_json::json!([false, true]));
            for reader in [
                "script",
                "script --format strace",
                "script --last 1",
                "report",
                "annotate",
                "diff",
                "export --format flamegraph",
                "export --format firefox",
                "export --format perfetto",
            ] {
                assert!(
                    read(reader, &file).stdout.contains(words),
                    "{reader}: {words}"
                );
            }
        }
    }

    #[test]
    fn a_wait_that_a_cut_hides_is_not_taken_for_user_code() {
        let scratch = Scratch::new();
        // The loop produces records during the sleep, whose own wait is recorded only when it ends.
        let busy = "sleep 1 & while kill -0 $! 2>/dev/null; do env true; done";
        let (whole, _) = record(
            &scratch,
            "r",
            "--no-samples --syscalls --sched",
            &["sh", "-c", busy],
        );
        let cut = changed(&scratch, &whole, Change::CutAtWait(900_000_000));
        let user_time = |file| {
            let trace = script(&format!("--why -i {file}"));
            let account = trace.of("why").into_iter().find(|it| it["comm"] == "sleep");
            account.unwrap()["user_ns"].as_i64().unwrap()
        };
        assert!(user_time(&cut) <= user_time(&whole));
    }
}
