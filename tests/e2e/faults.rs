//! `--faults`: page faults.

use crate::harness::*;
use serde_json::Value;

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

mod host {
    use super::*;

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
