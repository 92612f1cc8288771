//! The summary table of `-c` and `-C`.

use crate::harness::*;
use serde_json::Value;

#[track_caller]
fn row<'a>(trace: &'a Trace, name: &str) -> &'a Value {
    let rows = trace.of("summary");
    rows.iter()
        .find(|row| row["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {rows:?}"))
}

fn total(run: &Finished, name: &str) -> i64 {
    run.facts(name).iter().sum()
}

#[test]
fn counts_are_exact_however_small_the_buffer() {
    let trace = trace("-c --buffer 64K --spool 0", &[&program("tallies")]);
    assert!(trace.of("syscall").is_empty());
    let (good, bad) = (row(&trace, "getppid"), row(&trace, "mkdirat"));
    assert!(
        good["calls"] == total(&trace.run, "getppid") && good["errors"] == 0,
        "{good}"
    );
    assert!(
        bad["calls"] == total(&trace.run, "mkdirat") && bad["errors"] == bad["calls"],
        "{bad}"
    );
}

mod host {
    use super::*;

    #[test]
    fn a_sleep_counts_as_wall_time() {
        let start = now();
        let trace = trace("-c", &["sleep", "1"]);
        let sleep = row(&trace, "clock_nanosleep");
        assert_eq!(sleep["calls"], 1);
        assert!((1_000_000_000..now() - start).contains(&sleep["wall_ns"].as_i64().unwrap()));
    }

    #[test]
    fn capital_c_gives_the_calls_and_a_table_that_agrees() {
        let trace = trace("-C", &["ls", "/"]);
        for name in ["openat", "mmap", "close", "execve"] {
            assert_eq!(
                row(&trace, name)["calls"],
                trace.calls(name).len(),
                "{name}"
            );
        }
    }

    #[test]
    fn filters_apply_to_the_table() {
        let trace = trace(
            "-c -e trace=getppid,mkdirat --errno EEXIST",
            &[&program("tallies")],
        );
        assert_eq!(trace.of("summary").len(), 1);
        assert_eq!(
            row(&trace, "mkdirat")["calls"],
            total(&trace.run, "mkdirat") / 2
        );
    }

    #[test]
    fn the_table_shows_errors_by_errno_and_can_be_sorted() {
        for (key, first) in [
            ("calls", "getppid"),
            ("errors", "mkdirat"),
            ("name", "getppid"),
        ] {
            let options = format!("-c -w -S {key} -e trace=getppid,mkdirat");
            let (text, run) = text_trace(&options, &[&program("tallies")]);
            let mut words = text.split_whitespace();
            assert_eq!(
                words.find(|word| ["getppid", "mkdirat"].contains(word)),
                Some(first)
            );
            assert!(line_with(&text, "getppid").contains(&total(&run, "getppid").to_string()));
            assert!(text.contains("EEXIST") && text.contains("ENOENT"), "{text}");
        }
    }
}
