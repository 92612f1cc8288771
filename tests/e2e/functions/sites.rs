//! The choice of instructions for uprobes: no breakpoint changes a result, and no return is missed.

use std::collections::BTreeSet;

use super::calls;
use crate::harness::*;

/// The names that a program printed results for.
fn names<'a>(run: &'a Finished, start: &str) -> BTreeSet<&'a str> {
    let names = run
        .stdout
        .lines()
        .filter_map(|line| Some(line.split_once('=')?.0));
    names.filter(|name| name.starts_with(start)).collect()
}

/// Each call of an `ok_` function must be shown once, with the result that the program printed.
fn assert_unchanged_and_exact(options: &str, app: &str) -> Trace {
    let alone = Process::start(&mut command(&[app])).finish().succeeded();
    let trace = trace(&format!("--no-syscalls --func ok_* {options}"), &[app]);
    assert_eq!(trace.run.stdout, alone.stdout, "{app}");
    assert!(!names(&alone, "ok_").is_empty());
    for name in names(&alone, "ok_") {
        let results = Vec::from_iter(calls(&trace, name).iter().map(|call| call["ret"].as_i64()));
        let printed = Vec::from_iter(alone.facts(name).into_iter().map(Some));
        assert_eq!(results, printed, "{name} in {app}: {}", trace.run.stderr);
    }
    trace
}

#[test]
fn odd_code_is_probed_without_harm_or_refused_by_name() {
    let trace =
        assert_unchanged_and_exact("--func hazards:no_* --usdt site:*", &program("hazards"));
    let probes = ["site:no_nop", "site:no_boundary", "site:no_path"];
    for name in names(&trace.run, "no_").into_iter().chain(probes) {
        let warning = line_with(&trace.run.stderr, name);
        assert!(
            warning.contains("not probed") && calls(&trace, name).is_empty(),
            "{warning}"
        );
    }
    let hits = Vec::from_iter(trace.of("probe").into_iter().map(|hit| &hit["name"]));
    assert_eq!(hits, ["site:good"; 3]);
}

#[test]
fn returns_behind_tables_and_in_cold_parts_are_seen() {
    let trace = assert_unchanged_and_exact("--func count_down", &program("branching"));
    // The first call exits by an indirect jump, so its return is not seen. It must not be paired
    // with the second call's return.
    let results = Vec::from_iter(
        calls(&trace, "count_down")
            .iter()
            .map(|call| call["ret"].as_i64()),
    );
    assert_eq!(results, [None, Some(trace.run.facts("count_down")[1])]);
}

mod host {
    use super::*;

    #[test]
    fn it_is_an_error_if_all_that_was_asked_for_is_refused() {
        for (options, words) in [
            (
                "--func no_reads_itself",
                ["cannot probe no_reads_itself", "reads its bytes"],
            ),
            ("--func hazards:no_*", ["cannot probe no_", "for each"]),
            (
                "--usdt site:no_nop",
                ["cannot probe site:no_nop", "nop instruction"],
            ),
            ("--func libc:memset", ["IFUNC", "--func '__memset_*'"]),
        ] {
            let ran = run(options, &[&program("hazards")]);
            assert!(ran.status == 2 && ran.stdout.is_empty(), "{ran:?}");
            assert!(words.iter().all(|it| ran.stderr.contains(it)), "{ran:?}");
        }
    }

    #[test]
    fn there_may_be_more_breakpoints_than_the_soft_limit_on_open_files() {
        let app = program("hazards");
        shell(&format!(
            "ulimit -Sn 64; $RTRACE -o /dev/null --no-syscalls --func 'ok_*' {app}"
        ))
        .succeeded();
    }

    #[test]
    fn returns_are_seen_however_the_code_was_compiled() {
        let scratch = Scratch::new();
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/programs/branching.c");
        let mut builds = vec![
            "-O0",
            "-Os -fno-pie -no-pie",
            "-O2 -static -fstack-protector-all -fstack-clash-protection",
        ];
        if cfg!(target_arch = "x86_64") {
            builds.extend(["-O2 -fcf-protection", "-O2 -mfunction-return=thunk"]);
        }
        for (index, flags) in builds.into_iter().enumerate() {
            let app = scratch.path(&format!("app{index}"));
            shell(&format!("gcc -D_GNU_SOURCE {flags} {source} -o {app}")).succeeded();
            assert_unchanged_and_exact("", &app);
        }
    }

    #[test]
    fn a_return_from_a_catch_block_is_seen() {
        let scratch = Scratch::new();
        let source = scratch.write(
            "app.cc",
            r#"#include <cstdio>
            [[gnu::noipa]] void check(long n) { if (n == 1) throw n; if (n == 2) throw "text"; }
            extern "C" [[gnu::noipa]] long ok_catch(long n) {
                try { check(n); } catch (long) { return 10; } catch (...) { return n * 20; }
                return 5;
            }
            extern "C" [[gnu::noipa]] long ok_always(long n) { try { throw n; } catch (long it) { return it + 1; } }
            int main() { for (long n = 0; n < 3; n++) printf("ok_catch=%ld\nok_always=%ld\n", ok_catch(n), ok_always(n)); }"#,
        );
        for (name, flags) in [
            ("plain", "-O0"),
            ("split", "-O2"),
            ("stripped", "-O2 -rdynamic -s"),
        ] {
            let app = scratch.path(name);
            shell(&format!("g++ {flags} {source} -o {app}")).succeeded();
            assert_unchanged_and_exact("", &app);
        }
    }
}
