//! `rtrace list` and `rtrace doctor` describe the machine correctly.

use crate::harness::run;

fn listed(word: &str) -> Vec<String> {
    let text = run(&format!("list {word}"), &[]).succeeded().stdout;
    let names = text
        .lines()
        .skip(1)
        .filter_map(|line| line.split_whitespace().next());
    names.map(str::to_owned).collect()
}

#[test]
fn a_generic_event_is_listed_exactly_if_it_can_be_counted() {
    let names = listed("");
    for event in ["task-clock", "page-faults", "cycles", "LLC-loads"] {
        let counted = run(&format!("stat -x, -e {event}"), &["true"])
            .succeeded()
            .stderr;
        assert_eq!(
            names.contains(&event.into()),
            !counted.contains("not supported"),
            "{counted}"
        );
    }
}

#[test]
fn a_word_finds_tracepoints_syscalls_and_the_members_of_a_class() {
    assert!(listed("SCHED_SW").contains(&"sched:sched_switch".into()));
    let files = listed("%file");
    assert!(files.contains(&"openat".into()) && !files.contains(&"read".into()));
    let unknown = run("list opneat", &[]);
    assert!(
        unknown.status == 2 && unknown.stderr.contains("try: openat"),
        "{unknown:?}"
    );
}

#[test]
fn the_doctor_passes_a_machine_where_tracing_works() {
    let report = run("doctor", &[]).succeeded().stdout;
    for check in [
        "kernel",
        "BTF",
        "privilege",
        "lockdown",
        "eBPF programs",
        "sampling",
    ] {
        assert!(report.contains(&format!("ok  {check} ")), "{report}");
    }
}

mod host {
    use crate::harness::shell;

    #[test]
    fn the_doctor_names_what_is_missing_and_what_to_type() {
        let run = shell("setpriv --bounding-set=-all --inh-caps=-all $RTRACE doctor");
        assert_eq!(run.status, 1, "{run:?}");
        assert!(
            run.stdout.contains("NO  privilege") && run.stdout.contains("try: sudo"),
            "{run:?}"
        );
    }
}
