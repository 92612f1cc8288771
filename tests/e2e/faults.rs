//! `--faults`: page faults.

use crate::harness::*;
use crate::recording::{record, script};
use regex_lite::Regex;
use rustix::process::Signal;
use serde_json::Value;
use std::collections::BTreeMap;

fn at(trace: &Trace, place: i64) -> Vec<&Value> {
    trace
        .of("fault")
        .into_iter()
        .filter(|fault| address(&fault["addr"]) == place)
        .collect()
}

#[test]
fn each_fault_has_its_address_length_and_mapping() {
    let scratch = Scratch::new();
    let trace = trace(
        "--faults",
        &[&program("page_in"), &scratch.path("mapped-file")],
    );
    for page in 0..16 {
        let faults = at(&trace, trace.fact("fresh") + page * trace.fact("page"));
        assert_eq!(faults.len(), 1, "page {page}: {faults:?}");
        assert!(faults[0]["major"] == false && faults[0]["dur_ns"].as_i64() > Some(0));
    }
    let [fault] = at(&trace, trace.fact("file"))[..] else {
        panic!("not one fault in the file")
    };
    assert!(
        fault["mapping"].as_str().unwrap().contains("mapped-file"),
        "{fault}"
    );
    assert_eq!(fault["major"], trace.fact("major") > 0);
}

#[test]
fn faults_are_named_among_thousands_of_mappings_that_another_thread_changes() {
    let scratch = Scratch::new();
    let trace = trace(
        "--faults",
        &[&program("many_mappings"), &scratch.path("file")],
    );
    let (start, page) = (trace.fact("start"), trace.fact("page"));
    let mut seen = 0;
    for fault in trace.of("fault") {
        let index = (address(&fault["addr"]) - start).div_euclid(page);
        if (0..trace.fact("pages")).contains(&index) {
            let name = if index % 2 == 0 {
                "[anon]"
            } else {
                &scratch.path("file")
            };
            assert!(
                fault["mapping"]
                    .as_str()
                    .is_some_and(|it| it.starts_with(name)),
                "{fault}"
            );
            seen += 1;
        }
    }
    assert!(seen >= trace.fact("pages"));
}

/// The number of faults that the lines of `text` with `part` stand for, by thread.
fn counted(text: &str, part: &str) -> BTreeMap<i64, i64> {
    let fault = Regex::new(r"/(\d+) +· (?:(\d+) )?m..or fault").unwrap();
    let mut counts = BTreeMap::new();
    let lines = text.lines().filter(|it| it.contains(part));
    for found in lines.filter_map(|it| fault.captures(it)) {
        let count = found.get(2).map_or(1, |it| it.as_str().parse().unwrap());
        *counts.entry(found[1].parse().unwrap()).or_default() += count;
    }
    counts
}

mod host {
    use super::*;

    #[test]
    fn the_timelines_folded_counts_add_up_to_the_faults_in_json() {
        let scratch = Scratch::new();
        let options = "--no-samples --syscalls --faults";
        let (file, ran) = record(&scratch, "faults", options, &[&program("fault_runs")]);
        let mut expected = BTreeMap::new();
        for fault in script(&format!("-i {file}")).of("fault") {
            *expected.entry(fault["tid"].as_i64().unwrap()).or_default() += 1;
        }
        let all: i64 = expected.values().sum();
        assert!(all >= 2 * ran.fact("threads") * ran.fact("pages"));
        let lines = |options: &str| {
            let text = run(&format!("script {options} -i {file}"), &[])
                .succeeded()
                .stdout;
            assert_eq!(counted(&text, ""), expected, "{options}");
            text.lines()
                .filter(|it| it.contains("· ") && it.contains("or fault"))
                .count() as i64
        };
        assert!(lines("") < all / 10);
        assert_eq!([lines("--no-fold"), lines("--format strace")], [all; 2]);
    }

    #[test]
    fn a_fault_names_its_function_with_or_without_stacks() {
        for options in ["--faults", "--faults -k"] {
            let (folded, _) = text_trace(options, &[&program("fault_runs")]);
            assert!(folded.contains("iB) in anonymous memory, "), "{folded}");
            assert_eq!(folded.contains("      at work "), options.ends_with("-k"));
            let options = format!("{options} --no-fold");
            let (text, ran) = text_trace(&options, &[&program("fault_runs")]);
            for function in ["written by scribble <", "read by glance <"] {
                let counts = counted(&text, function);
                let expected = vec![ran.fact("pages"); ran.fact("threads") as usize];
                assert_eq!(Vec::from_iter(counts.into_values()), expected, "{function}");
                assert!(folded.contains(function), "{folded}");
            }
        }
        let trace = trace("--faults", &[&program("fault_runs")]);
        assert!(trace.of("fault").iter().all(|it| it.get("stack").is_none()));
    }

    #[test]
    fn a_run_of_faults_is_printed_although_its_thread_has_no_later_line() {
        for split in ["", "-ff"] {
            let scratch = Scratch::new();
            let options = format!(
                "--faults --no-syscalls {split} -o {}",
                scratch.path("trace")
            );
            let mut rtrace =
                Process::start(&mut rtrace(&options, &[&program("fault_runs"), "stay"]));
            let (threads, pages) = (rtrace.fact("threads"), rtrace.fact("pages"));
            rtrace.wait_for("every thread's faults", |_| {
                let text = shell(&format!("cat {}*", scratch.path("trace"))).stdout;
                let whole = counted(&text, "")
                    .into_values()
                    .filter(|it| *it >= 2 * pages);
                (whole.count() as i64 == threads).then_some(())
            });
            rtrace.signal(Signal::TERM);
            rtrace.finish();
        }
    }

    #[test]
    fn major_and_minor_faults_can_be_chosen() {
        // /tmp may be a tmpfs, whose pages cannot be evicted to cause a major fault.
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        for (kind, major) in [("major", true), ("minor", false)] {
            let file = format!("{}/{kind}", folder.path().display());
            let trace = trace(&format!("--faults={kind}"), &[&program("page_in"), &file]);
            assert!(trace.fact("major") > 0, "the file was not evicted");
            assert!(
                trace
                    .of("fault")
                    .iter()
                    .all(|fault| fault["major"] == major)
            );
            assert_eq!(at(&trace, trace.fact("file")).len(), usize::from(major));
            assert_eq!(at(&trace, trace.fact("fresh")).len(), usize::from(!major));
        }
    }
}
