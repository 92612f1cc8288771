//! Programs that try to exhaust or mislead the tracer.

use crate::harness::*;
use serde_json::Value;
use std::sync::LazyLock;

static HOSTILE: LazyLock<Trace> = LazyLock::new(|| trace("", &[&program("hostile")]));

/// The calls that the program labelled with this descriptor.
fn labelled(fd: i64) -> Vec<&'static Value> {
    let is_it = |call: &&Value| call["args"]["fd"] == fd || call["args"]["dirfd"] == fd;
    HOSTILE.of("syscall").into_iter().filter(is_it).collect()
}

fn exec_of(path: &str) -> &'static Value {
    HOSTILE.call_where("execve", |call| call["args"]["path"] == path)
}

fn assert_bounded(trace: &Trace) {
    for line in trace.lines.iter().map(Value::to_string) {
        assert!(line.len() < 16 << 10, "{} bytes: {line:.300}", line.len());
    }
}

#[test]
fn huge_arguments_give_bounded_lines_marked_as_cut() {
    assert_bounded(&HOSTILE);
    for (fd, key) in [(100, "buf"), (101, "iov"), (102, "path"), (103, "msg")] {
        let call = labelled(fd)[0];
        assert!(
            lists(call, "truncated", key),
            "{key}: {}",
            call["truncated"]
        );
    }
    assert!(lists(exec_of("/absent/million"), "truncated", "argv"));
    assert!(lists(HOSTILE.call("ppoll"), "truncated", "pollfds"));
}

#[test]
fn pointers_into_nowhere_are_unreadable_and_spare_their_neighbours() {
    for (fd, key) in [(104, "buf"), (105, "sockaddr"), (108, "path")] {
        let call = labelled(fd)[0];
        assert!(
            call["args"][key].is_null() && lists(call, "unreadable", key),
            "{call}"
        );
    }
    for (call, key) in [
        (labelled(106)[0], "iov"),
        (exec_of("/absent/nowhere"), "argv"),
    ] {
        assert!(call["args"][key].to_string().contains("\"fine\""), "{call}");
        assert!(lists(call, "unreadable", key), "{call}");
    }
}

#[test]
fn data_that_ends_with_its_mapping_is_read() {
    assert_eq!(labelled(107)[0]["args"]["buf"], "eee");
    assert_eq!(labelled(109)[0]["args"]["path"], "ee");
}

#[test]
fn memory_that_changes_gives_a_value_that_it_had_or_none() {
    let calls = labelled(110);
    assert_eq!(calls.len() as i64, HOSTILE.fact("races"));
    for call in calls {
        let path = call["args"]["path"].as_str();
        assert!(matches!(path, Some("a-name" | "b-name")) || lists(call, "unreadable", "path"));
    }
}

#[test]
fn every_syscall_survives_nonsense() {
    let trace = trace("-y", &[&program("nonsense")]);
    assert_bounded(&trace);
    let calls = trace.of("syscall");
    let sandboxed = calls.iter().skip_while(|call| {
        call["args"]["option"] != "PR_SET_SECCOMP" && call["args"]["op"] != "PR_SET_SECCOMP"
    });
    // The two extra calls are the prctl that installs the filter, and the final exit_group.
    assert_eq!(sandboxed.count() as i64, trace.fact("calls") + 2);
}

mod host {
    use super::*;

    #[test]
    fn no_output_has_a_character_that_drives_a_terminal_or_reorders_text() {
        const RAW: [char; 5] = ['\u{9b}', '\x7f', '\u{202e}', '\u{2066}', '\u{200b}'];
        let (scratch, name) = (Scratch::new(), String::from_iter(RAW));
        let (copy, svg) = (scratch.path(&format!("p{name}")), scratch.path("svg"));
        let rename = format!("--redefine-sym heavy=h{name}");
        shell(&format!("objcopy {rename} {} {copy}", program("phases"))).succeeded();
        let (options, absent) = (
            "-e cpu-clock -g --syscalls --sched --faults",
            format!("/{name}"),
        );
        let words = [&*copy, "100", "0", &absent];
        let (file, _) = crate::recording::record(&scratch, &name, options, &words);
        let (other, _) = crate::recording::record(&scratch, "other", options, &words[..3]);
        let readers = [
            "script",
            "script --format strace",
            "script --json",
            "script --why",
            "script --why --json",
            "script -c --per-thread",
            "report -g",
            "report --json",
            "annotate",
            "annotate --json",
            "export --format flamegraph",
            "export --format folded",
            "export --format firefox",
            "export --format perf-script",
        ];
        let diffs =
            ["", "--json"].map(|json| format!("diff {other} {file} --flamegraph {svg} {json}"));
        let readers = readers
            .map(|reader| format!("{reader} -i {file}"))
            .into_iter()
            .chain(diffs);
        let live = ["stat", "top"].map(|tool| (tool.to_owned(), &words[..]));
        for (options, command) in readers.map(|reader| (reader, &[][..])).chain(live) {
            let ran = run(&options, command).succeeded();
            let text = ran.stdout + &ran.stderr;
            assert!(!text.contains(RAW), "{options}");
            assert!(
                text.contains("202e") || text.contains(r"\342\200\256"),
                "{options}: {text}"
            );
        }
        assert!(!scratch.read("svg").contains(RAW));
        let report = crate::recording::json(&format!("report --json -i {file}"));
        crate::recording::row(&report, &format!("h{name}"));
    }

    #[test]
    fn a_summary_of_countless_unknown_numbers_has_bounded_rows_and_exact_sums() {
        let trace = trace("-c -Z", &[&program("distinct"), "numbers", "6000"]);
        let mut rows = trace.of("summary");
        rows.retain(|row| row["name"].as_str().unwrap().starts_with("syscall_"));
        let calls: i64 = rows.iter().map(|row| row["calls"].as_i64().unwrap()).sum();
        assert_eq!((calls, rows.len()), (trace.fact("calls"), 4097));
    }

    #[test]
    fn countless_paths_are_all_in_a_diff_and_bounded_with_a_note_for_firefox() {
        let (scratch, distinct) = (Scratch::new(), program("distinct"));
        let record = |name, count| {
            let options = "--no-samples --syscalls --buffer 128M";
            crate::recording::record(
                &scratch,
                name,
                options,
                &[&distinct, "paths", count, "3900"],
            )
        };
        let ((few, few_ran), (many, many_ran)) = (record("few", "6000"), record("many", "7000"));
        let diff = crate::recording::json(&format!("diff --json {few} {many}"));
        let new = many_ran.fact("calls") - few_ran.fact("calls");
        assert_eq!(diff["differences"].as_array().unwrap().len() as i64, new);
        let ran = run(
            &format!("export --format firefox -o /dev/null -i {many}"),
            &[],
        )
        .succeeded();
        assert!(ran.stderr.contains("markers have no detail"), "{ran:?}");
    }

    #[test]
    fn text_survives_them_at_any_detail() {
        for name in ["hostile", "nonsense"] {
            // With that much detail, the program overflows ring buffers of the default size on a
            // busy machine.
            for options in ["", "--format strace -v -yy -s 99999 --buffer 128M"] {
                let (text, _) = text_trace(options, &[&program(name)]);
                line_with(&text, "exit_group(0)");
            }
        }
    }
}
