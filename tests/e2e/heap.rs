//! `record --heap`.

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
    for name in ["hold_large", "hold_mapped"] {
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

mod host {
    use super::*;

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
