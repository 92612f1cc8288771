//! Functions that share a name, in every view of a profile.

mod host {
    use serde_json::Value;

    use crate::harness::{Scratch, run, shell};
    use crate::recording::{json, record};

    const SAMPLED: &str = "-e cpu-clock -c 1000000";

    /// A C file whose static `work` uses the CPU for `millis`, and a function `name` that calls it.
    fn source(name: &str, millis: u32) -> String {
        format!(
            "#include <time.h>
             static __attribute__((noinline)) void work(void) {{
                 for (clock_t end = clock() + {millis}000; clock() < end;)
                     for (volatile int i = 0; i < 1000000; i++);
             }}
             void {name}(void) {{ work(); }}"
        )
    }

    /// Builds `folder/program` from `a.c` and `b.c`, and records it.
    fn record_c(scratch: &Scratch, program: &str, flags: &str, sources: [String; 2]) -> String {
        let folder = scratch.path(&format!("{program}.d"));
        std::fs::create_dir(&folder).unwrap();
        let main = "void a(void), b(void); int main(void) { a(); b(); }".to_owned();
        for (name, text) in ["a", "b", "main"].iter().zip(sources.iter().chain([&main])) {
            std::fs::write(format!("{folder}/{name}.c"), text).unwrap();
        }
        shell(&format!("cd {folder} && gcc -O1 {flags} *.c -o {program}")).succeeded();
        record(scratch, program, SAMPLED, &[&format!("{folder}/{program}")]).0
    }

    fn rows<'a>(table: &'a Value, symbol: &str) -> Vec<&'a Value> {
        let rows = table["rows"].as_array().unwrap().iter();
        rows.filter(|row| row["symbol"] == symbol).collect()
    }

    fn places<'a>(table: &'a Value, symbol: &str) -> Vec<&'a str> {
        let rows = rows(table, symbol).into_iter();
        rows.map(|row| row["place"].as_str().unwrap()).collect()
    }

    #[track_caller]
    fn assert_every_view_has(scratch: &Scratch, file: &str, labels: [&str; 2]) {
        let exports = ["folded", "flamegraph", "pprof", "firefox", "perfetto"];
        let exports = exports.map(|format| format!("export --format {format}"));
        let name = labels[0].split(' ').next().unwrap();
        let others = ["report -g --stdio".into(), format!("annotate {name}")];
        for view in exports.into_iter().chain(others) {
            let out = scratch.path("out");
            run(&format!("{view} -i {file} -o {out}"), &[]).succeeded();
            for label in labels {
                shell(&format!("zcat -f {out} | grep -aqF '{label}' # {view}")).succeeded();
            }
        }
    }

    #[test]
    fn static_functions_are_apart_with_or_without_debug_information() {
        let scratch = Scratch::new();
        for (program, flags) in [("plain", ""), ("debug", "-g")] {
            let file = record_c(&scratch, program, flags, [source("a", 90), source("b", 30)]);
            let report = json(&format!("report --json -i {file}"));
            assert_eq!(places(&report, "work"), ["a.c", "b.c"], "{flags}");
            assert_eq!(rows(&report, "main")[0]["place"], Value::Null);
            if program == "debug" {
                assert_eq!(rows(&report, "work")[1]["callers"][0]["symbol"], "b");
                assert_every_view_has(&scratch, &file, ["work (a.c)", "work (b.c)"]);
            }
        }
    }

    /// Link-time optimisation puts a function's code and its declaration in different units.
    #[test]
    fn a_function_has_its_first_line_after_link_time_optimisation() {
        let scratch = Scratch::new();
        let file = record_c(
            &scratch,
            "lto",
            "-g -flto",
            [source("a", 30), source("b", 0)],
        );
        let report = json(&format!("report --json -i {file}"));
        let mut rows = report["rows"].as_array().unwrap().iter();
        let row = rows.find(|it| it["module"] == "lto").unwrap();
        assert_eq!(row["file"], scratch.path("lto.d/a.c"), "{row}");
        assert_eq!(row["first_line"], 2);
    }

    #[test]
    fn diff_pairs_each_function_with_itself_in_another_build_and_folder() {
        let scratch = Scratch::new();
        let before = record_c(&scratch, "old", "-g", [source("a", 150), source("b", 30)]);
        let edited = [source("a", 30), format!("\n\n{}", source("b", 90))];
        let after = record_c(&scratch, "new", "-g", edited);
        let diff = &json(&format!("diff {before} {after} --json"))["profile"];
        assert_eq!(places(diff, "work"), ["a.c", "b.c"]);
        let [shrank, grew] = [0, 1].map(|index| {
            let own = &rows(diff, "work")[index]["self"];
            [0, 1].map(|side| own[side].as_u64().unwrap())
        });
        assert!(shrank[0] > shrank[1] && shrank[1] > 0, "{diff}");
        assert!(grew[1] > grew[0] && grew[0] > 0, "{diff}");
        assert_eq!(rows(diff, "main").len(), 1);
    }

    #[test]
    fn python_functions_are_apart_by_file_and_by_line() {
        let scratch = Scratch::new();
        let spin = "import time\ndef run():\n    end = time.process_time() + 0.05\n    \
                    while time.process_time() < end: sum(range(9999))\nrun()\n";
        scratch.write("one.py", spin);
        scratch.write("two.py", spin.repeat(2));
        let main = scratch.write("main.py", "import one, two");
        let (file, _) = record(&scratch, "r", SAMPLED, &["/usr/bin/python3", "-B", &main]);
        let report = json(&format!("report --json -i {file}"));
        let mut found = places(&report, "run");
        found.sort_unstable();
        assert_eq!(found, ["one.py", "two.py:2", "two.py:7"]);
        assert_every_view_has(&scratch, &file, ["run (one.py)", "run (two.py:7)"]);
        let folded = run(&format!("export --format folded -i {file}"), &[]).stdout;
        assert!(folded.contains(";<module> (two.py);run (two.py:2)"));
    }
}
