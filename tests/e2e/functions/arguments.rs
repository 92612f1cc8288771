//! An argument or a result is right or absent. The programs spell each value in its name: see
//! tests/programs/arguments.c and operands.c.

use serde_json::Value;

use crate::harness::*;

const CASES: &str = "--no-syscalls --func *case_*";

/// The value that a name such as `is_minus_7` or `maybe_7` spells, and whether it must be shown.
fn spelled(name: &str) -> Option<(i64, bool)> {
    let required = name.split_once("is_").map(|(_, rest)| (rest, true));
    let (rest, is_required) = required.or(name.split_once("maybe_").map(|it| (it.1, false)))?;
    let rest = rest.replace("minus_", "-");
    let digits = rest.split(|it: char| it != '-' && !it.is_ascii_digit());
    Some((
        digits.take(1).collect::<String>().parse().ok()?,
        is_required,
    ))
}

fn fields(line: &Value) -> impl Iterator<Item = (&str, Option<i64>)> {
    let all = line["fields"].as_array().unwrap().iter();
    all.map(|it| (it["name"].as_str().unwrap(), it["int"].as_i64()))
}

/// Checks each value that has a spelled name, of which at least `least` must be shown.
fn assert_spelled(trace: &Trace, least: usize) {
    let mut shown = 0;
    for call in trace.of("function") {
        let result = (call["name"].as_str().unwrap(), call["ret"].as_i64());
        for (name, value) in fields(call).chain([result]) {
            if let Some((expected, is_required)) = spelled(name)
                && (is_required || value.is_some())
            {
                assert_eq!(value, Some(expected), "{name} in {call}");
                shown += 1;
            }
        }
    }
    assert!(shown >= least, "{shown} in {:?}", trace.lines);
}

/// Checks the probes of operands.c, and returns how many of the values in their names are absent.
fn assert_operands(trace: &Trace, may_lack_values: bool) -> usize {
    let hits = trace.of("probe");
    assert!(hits.len() >= 4, "{:?}", trace.lines);
    let mut absent = 0;
    for hit in hits {
        let words = hit["name"].as_str().unwrap()["shop:".len()..].split('_');
        let expected = Vec::from_iter(words.map(|it| it.replace('m', "-").parse::<i64>().ok()));
        assert_eq!(fields(hit).count(), expected.len(), "{hit}");
        for ((_, value), expected) in fields(hit).zip(expected) {
            absent += usize::from(value != expected);
            assert!(
                value == expected || may_lack_values && value.is_none(),
                "{hit}"
            );
        }
    }
    absent
}

#[test]
fn optimised_c_has_the_values_that_it_passed() {
    let trace = trace(CASES, &[&program("arguments")]);
    assert_spelled(&trace, 55);
    let many = super::calls(&trace, "case_many_is_66")[0];
    assert_eq!(super::field(many, "is_text")["value"], "text");
}

#[test]
fn each_form_of_a_static_probes_operand_is_read() {
    let trace = trace("--no-syscalls --usdt shop:*", &[&program("operands")]);
    assert_operands(&trace, false);
}

mod host {
    use super::*;
    use crate::go::GO_ENVIRONMENT;

    const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/programs");

    /// Compiles a file of tests/programs with the shell command `compiler`.
    fn build(scratch: &Scratch, compiler: &str, source: &str) -> String {
        let app = scratch.path("app");
        shell(&format!("{compiler} -o {app} {PROGRAMS}/{source}")).succeeded();
        app
    }

    /// Checks the program's calls against their names, and against what gdb reads at the same
    /// instructions. At least `least` values must be known to both tools.
    fn assert_agrees_with_gdb(compiler: &str, source: &str, least: usize) {
        let scratch = Scratch::new();
        let app = build(&scratch, compiler, source);
        let trace = trace(CASES, &[&app]);
        assert_spelled(&trace, least);
        let script = format!("gdb -nx -batch -x {PROGRAMS}/gdb_arguments.py {app}");
        let printed = shell(&script).succeeded().stdout;
        let mut theirs = Vec::from_iter(
            (printed.lines()).filter_map(|line| serde_json::from_str::<Value>(line).ok()),
        );
        let mut ours = trace.of("function");
        ours.sort_by_key(|call| began(call));
        // gdb stops twice in a Go function that starts again on a larger stack.
        if source.ends_with(".go") {
            theirs.dedup();
        }
        assert_eq!(ours.len(), theirs.len(), "{printed}");
        let mut agreed = 0;
        for (call, gdb) in ours.into_iter().zip(theirs) {
            for (name, value) in fields(call) {
                if let (Some(value), Some(expected)) = (value, gdb["values"][name].as_i64()) {
                    assert_eq!(value, expected, "{name} in {call} and {gdb}");
                    agreed += 1;
                }
            }
        }
        assert!(agreed >= least, "{agreed} in {printed}");
    }

    #[test]
    fn optimised_c_agrees_with_gdb() {
        assert_agrees_with_gdb("gcc -w -g -O2 -no-pie", "arguments.c", 35);
    }

    #[test]
    fn optimised_cpp_agrees_with_gdb() {
        assert_agrees_with_gdb("g++ -std=c++17 -g -O2 -no-pie", "arguments.cc", 5);
    }

    #[test]
    fn optimised_rust_agrees_with_gdb() {
        let rustc = "rustc -g -O -C relocation-model=static";
        assert_agrees_with_gdb(rustc, "arguments.rs", 5);
    }

    #[test]
    fn optimised_go_agrees_with_gdb() {
        assert_agrees_with_gdb(&format!("{GO_ENVIRONMENT}; go build"), "arguments.go", 8);
    }

    #[test]
    fn unoptimised_code_has_its_values_before_the_prologue_stores_them() {
        for (compiler, source, least) in [
            ("g++ -std=c++17 -g -gsplit-dwarf", "arguments.cc", 15),
            ("rustc -g", "arguments.rs", 15),
        ] {
            let scratch = Scratch::new();
            assert_spelled(&trace(CASES, &[&build(&scratch, compiler, source)]), least);
        }
    }

    #[test]
    fn a_variable_is_read_only_if_its_name_is_known_and_unique() {
        let scratch = Scratch::new();
        let twin = scratch.write("twin.c", "static __attribute__((used)) int level = 900;");
        let absent = |flags: &str| {
            let app = build(&scratch, &format!("gcc -O2 {flags}"), "operands.c");
            assert_operands(&trace("--no-syscalls --usdt shop:*", &[&app]), true)
        };
        assert_eq!(absent("-fno-pie -no-pie"), 0);
        // The notes name `level` three times.
        if cfg!(target_arch = "x86_64") {
            assert_eq!(absent(&twin), 3);
            assert!(absent(&format!("-s -rdynamic {twin}")) > 3);
        }
    }

    #[test]
    fn a_programs_own_function_does_not_get_the_signature_of_libcs() {
        let scratch = Scratch::new();
        let source =
            "long bind(long cents) { return cents; } int main() { return !bind(1L << 40); }";
        let (source, app) = (scratch.write("app.c", source), scratch.path("app"));
        shell(&format!("gcc -g1 {source} -o {app}")).succeeded();
        let trace = trace("--no-syscalls --func app:bind", &[&app]);
        let call = trace.of("function")[0];
        let first = fields(call).next().unwrap().1;
        assert!(
            first == Some(1 << 40) && call["ret"] == 1_i64 << 40,
            "{call}"
        );
    }
}
