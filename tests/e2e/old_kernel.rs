//! Linux 5.10, whose eBPF is too old for rtrace. Only the 5.10 guest runs these tests.

use crate::{
    harness::*,
    recording::{json, row},
};

#[test]
#[ignore = "needs the guest with Linux 5.10"]
fn the_missing_feature_is_named_and_ptrace_takes_over() {
    let trace = trace("--engine auto", &[&program("puppet")]);
    trace.run.refused(0, &["using ptrace", "bpf_task_pt_regs"]);
    assert_eq!(trace.of("exit")[0]["pid"], trace.fact("pid"));
    run("--engine auto --sched", &["true"])
        .refused(125, &["--sched needs eBPF", "tasks' registers"]);
}

#[test]
#[ignore = "needs the guest with Linux 5.10"]
fn what_the_doctor_says_works_does() {
    let doctor = run("doctor", &[]);
    assert_eq!(doctor.status, 1);
    for said in [
        "NO  kernel ",
        "ok  ptrace ",
        "ok  sampling ",
        "`rtrace stat` and `rtrace record` work",
    ] {
        assert!(doctor.stdout.contains(said), "{doctor:?}");
    }

    let scratch = Scratch::new();
    let (file, phases) = (
        scratch.path("data"),
        [&*program("phases"), "300", "200", "/absent"],
    );
    for options in ["", "--syscalls"] {
        run(
            &format!("record --engine auto -g {options} -o {file}"),
            &phases,
        )
        .succeeded();
        let report = json(&format!("report --json -i {file}"));
        assert_eq!(row(&report, "light")["callers"][0]["symbol"], "through");
    }

    let counted = run("stat -x, -e page-faults", &phases).succeeded();
    let faults = line_with(&counted.stderr, "page-faults")
        .split(',')
        .next()
        .unwrap();
    assert!(faults.parse::<i64>().unwrap() >= counted.fact("pages"));
}
