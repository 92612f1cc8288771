//! `--func` and `--usdt`.

mod arguments;
mod libraries;
mod sites;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::*;
use crate::tracepoints::field;

fn calls<'a>(trace: &'a Trace, name: &str) -> Vec<&'a Value> {
    trace
        .of("function")
        .into_iter()
        .filter(|call| call["name"] == name)
        .collect()
}

#[test]
fn calls_have_the_programs_values_however_they_end() {
    let options = "-k -e fchmod --func typed --func recurse --func escape --func tail_* --func libc:getenv --usdt shop:sale";
    let trace = trace(options, &[&program("probed")]);
    let typed = calls(&trace, "typed")[0];
    let values =
        ["count", "name", "is_set"].map(|name| field(typed, name)["value"].as_str().unwrap());
    assert_eq!(values, ["-21", "pear", "true"]);
    assert!(
        typed["ret"] == trace.fact("typed") && typed["module"] == "probed",
        "{typed}"
    );
    assert!(
        typed["stack"].to_string().contains(r#""symbol":"main""#),
        "{typed}"
    );
    assert!(began(typed) < began(trace.call("fchmod")));

    let depths = calls(&trace, "recurse")
        .into_iter()
        .map(|call| call["ret"].as_i64());
    assert!(depths.eq((0..=trace.fact("depth")).map(Some)));
    let [escape] = calls(&trace, "escape")[..] else {
        panic!("{:?}", trace.lines)
    };
    assert!(
        escape["dur_ns"].is_null() && escape["ret"].is_null(),
        "{escape}"
    );
    for name in ["tail_caller", "tail_callee"] {
        assert_eq!(calls(&trace, name)[0]["ret"], trace.fact("tail"));
    }
    let getenv = *calls(&trace, "getenv").last().unwrap();
    assert!(
        field(getenv, "name")["value"] == "NO_SUCH_VARIABLE" && getenv["ret"] == 0,
        "{getenv}"
    );
    let sale = trace.of("probe")[0];
    assert!(
        sale["name"] == "shop:sale"
            && field(sale, "arg0")["int"] == 1250
            && field(sale, "arg1")["int"] == -3,
        "{sale}"
    );
}

#[test]
fn the_kernel_counts_calls() {
    let trace = trace("-c --no-syscalls --func recurse", &[&program("probed")]);
    let row = trace.of("summary")[0];
    assert!(
        row["kind"] == "function"
            && row["name"] == "recurse"
            && row["calls"] == trace.fact("depth") + 1,
        "{row}"
    );
    assert!(row["median_ns"].as_i64() < row["max_ns"].as_i64(), "{row}");
}

mod host {
    use super::*;
    use crate::recording::{record, script};

    #[test]
    fn text_nests_calls_around_their_syscalls() {
        let (text, _) = text_trace(
            "-e fchmod --func typed --func escape --func tail_*",
            &[&program("probed")],
        );
        let column = |part| line_with(&text, part).find(part).unwrap();
        let outer = column("typed(count=-21, name=\"pear\"");
        assert_eq!(
            [
                column("fchmod("),
                column("} typed = "),
                column("tail_caller("),
                column("tail_callee("),
                column("} tail_caller = ")
            ],
            [outer + 2, outer, outer, outer + 2, outer],
            "{text}"
        );
        line_with(&text, "escape() = ? (never returned)");
    }

    #[test]
    fn duration_keeps_the_slow_call_live_and_in_a_recording() {
        let (scratch, probed) = (Scratch::new(), program("probed"));
        let (file, _) = record(
            &scratch,
            "data",
            "--no-samples --func nap --usdt shop:*",
            &[&probed],
        );
        assert_eq!(script(&format!("-i {file}")).of("probe").len(), 1);
        for trace in [
            trace("--no-syscalls --func nap --duration 150", &[&probed]),
            script(&format!("--duration 150 -i {file}")),
        ] {
            let [nap] = calls(&trace, "nap")[..] else {
                panic!("{:?}", trace.lines)
            };
            assert!(
                field(nap, "ms")["int"] == 200 && nap["dur_ns"].as_i64() > Some(200_000_000),
                "{nap}"
            );
        }
    }

    #[test]
    fn a_running_process_is_probed_and_outlives_a_killed_rtrace() {
        let mut target = Process::start(&mut command(&[&program("probed"), "wait"]));
        target.fact("unset");
        let mut live = Live::attach(&format!(
            "--no-syscalls --func tail_caller -p {}",
            target.pid()
        ));
        target.send("A");
        let call = live.wait_for("the call", |line| line["type"] == "function");
        assert_eq!(call["ret"], target.fact("again"));
        live.rtrace.signal(Signal::KILL);
        target.send("BC");
        assert_eq!(target.finish().succeeded().facts("again").len(), 3);
    }

    #[test]
    fn an_exception_passes_through_a_probed_method() {
        let scratch = Scratch::new();
        let source = scratch.write("app.cc", "namespace shop { struct Till { int pay(int cents); }; }
            int shop::Till::pay(int cents) { if (cents < 0) throw cents; return cents + 1; }
            int main() { shop::Till till; try { till.pay(-1); } catch (int) { return till.pay(6) - 7; } return 9; }");
        let app = scratch.path("app");
        shell(&format!("g++ -g {source} -o {app} && objcopy --only-keep-debug {app} {app}.debug && objcopy -S --add-gnu-debuglink={app}.debug {app}")).succeeded();
        let trace = trace("--no-syscalls --func Till::pay", &[&app]);
        let seen = calls(&trace, "shop::Till::pay")
            .into_iter()
            .map(|call| (field(call, "cents")["int"].as_i64(), call["ret"].as_i64()));
        assert_eq!(Vec::from_iter(seen), [(Some(-1), None), (Some(6), Some(7))]);
    }

    #[test]
    fn a_library_that_is_loaded_later_and_pythons_own_probes_are_found() {
        let code =
            "import lzma, sys, time; time.sleep(2); lzma.compress(b''); sys.audit('shop.sale')";
        let trace = Live::start(
            "--no-syscalls --func lzma_code --usdt python:audit",
            &["/usr/bin/python3", "-c", code],
        )
        .finish();
        assert!(
            calls(&trace, "lzma_code")[0]["module"]
                .as_str()
                .unwrap()
                .starts_with("liblzma")
        );
        assert!(
            trace
                .of("probe")
                .iter()
                .any(|hit| field(hit, "arg0")["value"] == "shop.sale")
        );
    }

    #[test]
    fn names_are_listed_and_mistakes_are_refused() {
        let probed = program("probed");
        let listed = run(&format!("list {probed}"), &[]).succeeded().stdout;
        assert!(
            listed.contains("tail_callee") && listed.contains("shop:sale"),
            "{listed}"
        );
        for (options, words) in [
            ("--func recures", "recurse"),
            ("--usdt shop:salle", "shop:sale"),
            ("--func *", "but the limit is 500"),
            ("-e malloc", "--func"),
            ("--engine ptrace --func nap", "--func"),
        ] {
            run(options, &[&probed]).refused(2, &[words]);
        }
        assert!(
            run("--no-syscalls --func in_no_library_at_all", &[&probed])
                .succeeded()
                .stderr
                .contains("nothing that was loaded has")
        );
    }
}
