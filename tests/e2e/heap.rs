//! `record --heap`.

use serde_json::Value;

use crate::harness::*;
use crate::recording::{json, record, row};

/// The bytes that a report attributes to a function, including the functions that it calls.
fn bytes(file: &str, profile: &str, symbol: &str) -> i64 {
    let table = json(&format!("report --json --profile {profile} -i {file}"));
    row(&table, symbol)["total"].as_i64().unwrap()
}

/// About 2,700 of the leaked blocks are sampled, so the tolerance of 10% is more than six standard
/// deviations.
fn assert_the_leak_is_first(command: &[&str]) {
    let scratch = Scratch::new();
    let (file, ran) = record(&scratch, "data", "--heap --buffer 64M", command);
    let held = json(&format!("report --json -i {file}"));
    assert_eq!(held["rows"][0]["symbol"], "leak", "{held}");
    assert!(!held.to_string().contains("churn"), "{held}");
    assert!(
        (bytes(&file, "heap", "leak") - ran.fact("leak")).abs() < ran.fact("leak") / 10,
        "{held}"
    );
    for name in ["hold_large", "hold_grown", "hold_mapped"] {
        assert_eq!(bytes(&file, "heap", name), ran.fact(name));
    }
    assert_eq!(
        bytes(&file, "allocs", "churn") / 100_000,
        ran.fact("churn") / 100_000
    );
}

#[test]
fn the_leak_is_first_and_nothing_counts_twice() {
    assert_the_leak_is_first(&[&program("leaky")]);
}

/// The bytes that a function holds itself, or 0 if the table has no row for it.
fn held_by(table: &Value, symbol: &str) -> i64 {
    let mut rows = table["rows"].as_array().unwrap().iter();
    let row = rows.find(|row| row["symbol"] == symbol);
    row.map_or(0, |row| row["total"].as_i64().unwrap())
}

/// The allocator maps each large block, in a call whose return rtrace may not see. In a child, the
/// parent's probes make the kernel replace that call's return address too.
#[test]
fn a_block_that_is_not_sampled_is_not_counted_as_a_mapping() {
    const INTERVAL: i64 = 1 << 30;
    let (scratch, options) = (Scratch::new(), format!("--heap={INTERVAL}"));
    let in_child = [&*program("timed"), &program("leaky")];
    for command in [&in_child[1..], &in_child] {
        let (file, ran) = record(&scratch, "data", &options, command);
        let held = json(&format!("report --json -i {file}"));
        let rows = held["rows"].as_array().unwrap().iter();
        let own = rows.filter_map(|row| row["self"].as_i64()).sum::<i64>();
        assert_eq!(own % INTERVAL, ran.fact("hold_mapped"), "{held}");
    }
}

#[test]
fn only_what_is_left_of_a_mapping_is_held_and_a_failed_call_changes_nothing() {
    let scratch = Scratch::new();
    let (file, ran) = record(
        &scratch,
        "data",
        "--heap --buffer 64M",
        &[&program("remaps")],
    );
    let held = json(&format!("report --json -i {file}"));
    let facts = Vec::from_iter(ran.stdout.lines().filter_map(|line| line.split_once('=')));
    assert_eq!(facts.len(), 11);
    for (function, expected) in facts {
        let found = held_by(&held, function).to_string();
        assert_eq!(found, expected, "{function} in {held}");
    }
}

mod host {
    use super::*;

    #[cfg(target_arch = "x86_64")]
    const HOARDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/programs/hoards.py");

    /// No block is under 16 bytes, so this samples them all.
    #[cfg(target_arch = "x86_64")]
    const EVERY_OBJECT: &str = "--heap=16 --buffer 64M";

    /// The tolerance is for the few objects that are in the interpreter's free lists.
    #[cfg(target_arch = "x86_64")]
    fn assert_python_agrees_with_tracemalloc(python: &str, file: &str) {
        let mut own = command(&[python, "-S", HOARDS, "tracemalloc"]);
        let expected = Process::start(&mut own).finish().succeeded();
        let held = json(&format!("report --json -i {file}"));
        for kind in ["tuples", "floats", "lists", "strings", "dicts"] {
            let function = format!("keeps_{kind}");
            let (found, expected) = (held_by(&held, &function), expected.fact(&function));
            assert!(
                (found - expected).abs() < expected / 20,
                "{python} {kind} {expected}: {held}"
            );
        }
        assert!(held_by(&held, "innocent") < 2000, "{python}: {held}");
        assert!(!held.to_string().contains("small objects"), "{held}");
    }

    /// Debian's build is stripped, and its allocator is inlined all over the interpreter.
    #[test]
    #[cfg(target_arch = "x86_64")]
    fn pythons_objects_are_charged_to_their_makers_in_a_running_process() {
        let (scratch, python) = (Scratch::new(), "/usr/bin/python3");
        let mut target = Process::start(&mut command(&[python, "-S", HOARDS, "wait"]));
        target.fact("ready");
        let (file, pid) = (scratch.path("data"), target.pid());
        // rtrace runs this command once the probes are in place, and ends it with the target.
        let go =
            format!("trap 'exit 0' TERM; echo > /proc/{pid}/fd/0; while sleep 0.1; do :; done");
        run(
            &format!("record {EVERY_OBJECT} -o {file} -p {pid}"),
            &["sh", "-c", &go],
        )
        .succeeded();
        assert_python_agrees_with_tracemalloc(python, &file);
    }

    /// Debian's build has two copies of the code that frees this temporary integer. Where its arena
    /// is mapped decides which one runs, so this takes several runs.
    #[test]
    #[cfg(target_arch = "x86_64")]
    fn no_free_of_pythons_is_missed() {
        let (scratch, script) = (Scratch::new(), "for i in range(50): repr(i)");
        for _ in 0..3 {
            let options = format!("{EVERY_OBJECT} --fail-on-loss");
            record(
                &scratch,
                "data",
                &options,
                &["/usr/bin/python3", "-ISc", script],
            );
        }
    }

    /// This program only looks like CPython, so its objects cannot be seen.
    #[test]
    fn an_arena_whose_objects_are_unseen_is_charged_to_no_function() {
        let scratch = Scratch::new();
        let source = scratch.write(
            "app.c",
            "#include <sys/mman.h>
            void _Py_NewReference(void) {}
            void trigger(void) { mmap(0, 1 << 20, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }
            int main(void) { trigger(); }",
        );
        let app = scratch.path("python3");
        shell(&format!("gcc {source} -o {app}")).succeeded();
        let (file, ran) = record(&scratch, "data", "--heap", &[&app]);
        assert!(ran.stderr.contains("charged to no line"), "{}", ran.stderr);
        let held = json(&format!("report --json -i {file}"));
        assert_eq!(
            held_by(&held, "[Python's small objects]"),
            1 << 20,
            "{held}"
        );
        assert_eq!(held_by(&held, "trigger"), 0, "{held}");
    }

    #[cfg(target_arch = "x86_64")]
    mod conda {
        use super::*;

        /// The oldest version has smaller pools, and the newest has other free lists.
        #[test]
        #[ignore = "needs Pythons from conda-forge"]
        fn the_oldest_and_the_newest_python_agree_with_tracemalloc() {
            let pythons = std::env::var_os("RTRACE_TEST_PYTHONS").unwrap();
            let folders = Vec::from_iter(std::env::split_paths(&pythons));
            for folder in [&folders[0], &folders[folders.len() - 1]] {
                let (scratch, python) = (Scratch::new(), format!("{}/python3", folder.display()));
                let (file, _) = record(&scratch, "data", EVERY_OBJECT, &[&python, "-S", HOARDS]);
                assert_python_agrees_with_tracemalloc(&python, &file);
            }
        }
    }

    #[test]
    fn jemalloc_and_tcmalloc_give_the_same() {
        let scratch = Scratch::new();
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/programs/leaky.c");
        for library in ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"] {
            let app = scratch.path("app");
            shell(&format!("gcc -g -O1 {source} -l:{library} -o {app}")).succeeded();
            assert_the_leak_is_first(&[&app]);
        }
    }

    #[test]
    fn a_runtimes_own_heap_is_mentioned_only_if_the_runtime_runs() {
        let scratch = Scratch::new();
        let is_mentioned = |command: &[&str]| {
            let (_, ran) = record(&scratch, "data", "--heap", command);
            ran.stderr.contains("Go has a heap of its own")
        };
        assert!(is_mentioned(&["nice", "go", "version"]));
        assert!(!is_mentioned(&["echo", "go"]));
    }

    #[test]
    fn an_allocator_whose_frees_cannot_be_seen_is_refused() {
        let scratch = Scratch::new();
        let source = scratch.write(
            "app.c",
            "char pool[64], seen;
            void *malloc(unsigned long size) { return pool; }
            void free(void *block) { seen = *(volatile char *)free; }
            void _start(void) { free(malloc(1)); __builtin_trap(); }",
        );
        let app = scratch.path("app");
        shell(&format!(
            "gcc -O1 -fno-builtin -static -nostdlib {source} -o {app}"
        ))
        .succeeded();
        run(
            &format!("record --heap -o {}", scratch.path("data")),
            &[&app],
        )
        .refused(2, &["cannot probe free"]);
    }

    #[test]
    fn pythons_function_holds_the_memory_in_each_output() {
        let scratch = Scratch::new();
        let code = "import os\ndef hoard(): return [bytearray(1 << 20) for _ in range(20)]\nkept = hoard()\nos._exit(0)";
        let (file, _) = record(
            &scratch,
            "data",
            "--heap",
            &["/usr/bin/python3", "-c", code],
        );
        assert_eq!(bytes(&file, "heap", "hoard") >> 20, 20);
        for output in [
            format!("export --format flamegraph -i {file}"),
            format!("export --format folded --profile allocs -i {file}"),
        ] {
            let shown = run(&output, &[]).succeeded().stdout;
            assert!(shown.contains("hoard"), "{shown}");
        }
    }
}
