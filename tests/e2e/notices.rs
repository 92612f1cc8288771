//! Notices: whatever qualifies an answer reaches JSON, recordings and exports as well as stderr.

mod host {
    use std::{collections::BTreeSet, fs, io::Read, path::Path};

    use regex_lite::Regex;
    use serde_json::Value;

    use crate::harness::{Puppet, Scratch, Trace, program, run, trace};
    use crate::recording::{json, record, script};

    /// No program has this function. rtrace knows that only at the very end of a run.
    const ABSENT: &str = "absent<&>function";

    fn only_notice<'a>(lines: &'a Trace, code: &str) -> &'a Value {
        let mut notices = lines.of("notice");
        notices.retain(|notice| notice["code"] == code);
        assert_eq!(notices.len(), 1, "{:?}", lines.of("notice"));
        notices[0]
    }

    /// The notice as stderr shows it.
    fn printed(notice: &Value) -> String {
        let [message, remedy] = ["message", "remedy"].map(|key| notice[key].as_str().unwrap());
        format!("{message}; try: {remedy}\n")
    }

    #[test]
    fn json_has_the_notices_from_the_start_and_from_the_end_of_a_run() {
        let lines = trace(&format!("-e open --func {ABSENT}"), &["true"]).complete();
        for (code, word) in [("legacy_syscall", "openat"), ("not_probed", ABSENT)] {
            let text = printed(only_notice(&lines, code));
            assert!(text.contains(word), "{text}");
            assert_eq!(
                lines.run.stderr.matches(&text).count(),
                1,
                "{:?}",
                lines.run
            );
        }
    }

    #[test]
    fn a_notice_comes_while_the_trace_runs_even_with_q() {
        let puppet = Puppet::start();
        let pid = rustix::process::Pid::from_raw(puppet.pid() as i32).unwrap();
        rustix::process::kill_process(pid, rustix::process::Signal::STOP).unwrap();
        crate::harness::wait_until("the stop", || {
            fs::read_to_string(format!("/proc/{}/stat", puppet.pid()))
                .unwrap()
                .contains(") T ")
        });
        let mut live = crate::harness::Live::attach(&format!("-q -p {}", puppet.pid()));
        live.wait_for("the notice", |line| line["code"] == "target_stopped");
        assert_eq!(live.interrupt().run.stderr, "");
        rustix::process::kill_process(pid, rustix::process::Signal::CONT).unwrap();
        puppet.finish();
    }

    #[test]
    fn with_a_file_for_each_thread_notices_go_to_the_common_file() {
        let scratch = Scratch::new();
        let options = format!("--json -ff -o {} --func {ABSENT}", scratch.path("out"));
        run(&options, &["sh", "-c", "/bin/true; /bin/true"]).succeeded();
        let files = fs::read_dir(scratch.folder())
            .unwrap()
            .map(|it| it.unwrap().path());
        let has_it = |path: &_| {
            fs::read_to_string(path)
                .unwrap()
                .contains(r#""not_probed""#)
        };
        assert_eq!(
            Vec::from_iter(files.filter(has_it)),
            [Path::new(&scratch.path("out.all"))]
        );
    }

    #[test]
    fn a_recording_keeps_its_notices_for_every_reader_and_export() {
        let scratch = Scratch::new();
        let (file, _) = record(
            &scratch,
            "data",
            &format!("--func {ABSENT}"),
            &[&program("burn")],
        );
        let lines = script(&format!("-i {file}"));
        let notice = only_notice(&lines, "not_probed");
        assert!(
            lines.run.stderr.contains(&printed(notice)),
            "{:?}",
            lines.run
        );

        for reader in [
            format!("report --json -i {file}"),
            format!("annotate --json -i {file}"),
            format!("diff --json {file} {file}"),
        ] {
            let notices = json(&reader)["notices"].clone();
            let mut messages = notices.as_array().unwrap().iter().map(|it| &it["message"]);
            assert!(
                messages.any(|it| *it == notice["message"]),
                "{reader}: {notices}"
            );
        }

        let escaped = "absent&lt;&amp;&gt;function";
        for (format, text) in [
            ("flamegraph", escaped),
            ("pprof", ABSENT),
            ("firefox", ABSENT),
            ("perfetto", ABSENT),
        ] {
            let out = scratch.path(format);
            run(&format!("export --format {format} -o {out} -i {file}"), &[]).succeeded();
            let mut bytes = fs::read(out).unwrap();
            if format == "pprof" {
                let packed = std::mem::take(&mut bytes);
                flate2::read::GzDecoder::new(&packed[..])
                    .read_to_end(&mut bytes)
                    .unwrap();
            }
            assert!(String::from_utf8_lossy(&bytes).contains(text), "{format}");
        }
    }

    #[test]
    fn what_a_recording_lacks_is_in_the_json_before_its_end() {
        let scratch = Scratch::new();
        let (file, _) = record(&scratch, "data", "--no-samples --syscalls", &["true"]);
        let lines = script(&format!("--requests -i {file}"));
        assert_eq!(
            only_notice(&lines, "not_recorded")["remedy"],
            "record --sched"
        );
        assert_eq!(lines.run.stderr.lines().count(), 1, "{:?}", lines.run);
    }

    #[test]
    fn the_manual_lists_exactly_the_codes_in_the_source() {
        let raised =
            Regex::new(r#"(?:Notice::new|Notice::of_error|push\(Self::new)\(\s*"(\w+)""#).unwrap();
        let (mut codes, mut left) = (BTreeSet::new(), vec![env!("CARGO_MANIFEST_DIR").into()]);
        while let Some(path) = left.pop() {
            match fs::read_dir::<&std::path::PathBuf>(&path) {
                Ok(entries) => left.extend(entries.map(|entry| entry.unwrap().path())),
                Err(_) if path.extension().is_some_and(|it| it == "rs") => {
                    let text = fs::read_to_string(&path).unwrap();
                    let source = text.split("mod tests {").next().unwrap();
                    codes.extend(raised.captures_iter(source).map(|it| it[1].to_owned()));
                }
                Err(_) => {}
            }
        }
        let rows = include_str!("../../docs/notices.md").lines();
        let listed = rows.filter_map(|row| Some(row.strip_prefix("| `")?.split_once("` |")?.0));
        let listed = listed.filter(|code| !code.contains([' ', '-']) && code.contains('_'));
        assert_eq!(BTreeSet::from_iter(listed.map(str::to_owned)), codes);
    }
}
