//! What is derived from the reports' declarations. The expected values are the manual's promises.

use clap::{Args, FromArgMatches};

use crate::{list::REPORTS, *};
use rtrace_analysis::{evidence::Need, filter::CallSet};
use rtrace_capture::{CaptureSettings, EngineChoice, StackCapture, Targets};
use rtrace_model::failure::Failure;

fn parsed<F: Args + FromArgMatches>(flags: &str) -> F {
    let command = F::augment_args(clap::Command::new("rtrace").no_binary_name(true));
    F::from_arg_matches(&command.get_matches_from(flags.split_whitespace())).unwrap()
}

fn chosen(flags: &str, view: &mut View) -> Result<&'static Report, Failure> {
    parsed::<ReportChoice>(flags).settle(view)
}

fn only_summary() -> View {
    let summary = SummarySettings {
        only: true,
        ..SummarySettings::default()
    };
    View {
        summary: Some(summary),
        ..View::default()
    }
}

/// The sources that a trace captures, as words.
fn captured(flags: &str, mut view: View, engine: EngineChoice) -> String {
    let mut settings = CaptureSettings {
        engine,
        ..CaptureSettings::default()
    };
    let report = chosen(flags, &mut view).unwrap();
    report
        .complete_capture(&mut settings, &mut view, &Targets::default(), true)
        .unwrap();
    let calls = settings.calls.as_ref();
    let words = [
        (calls.is_some_and(|it| it.has_all), "all-calls"),
        (calls.is_some_and(|it| !it.has_all), "some-calls"),
        (calls.is_some_and(|it| it.tally.is_some()), "tallies"),
        (settings.signals != 0, "signals"),
        (settings.waits, "waits"),
        (settings.minor_faults, "minor"),
        (settings.major_faults, "major"),
        (settings.command_lines, "argv"),
        (settings.cpu_times, "cpu"),
        (settings.stacks == StackCapture::Blocked, "blocked-stacks"),
    ];
    Vec::from_iter(words.into_iter().filter(|it| it.0).map(|it| it.1)).join(" ")
}

#[test]
fn each_report_captures_what_it_needs_and_no_more() {
    use EngineChoice::{Ebpf, Ptrace};
    let plain = View::default;
    let hidden = || View {
        hides_data: true,
        ..plain()
    };
    #[rustfmt::skip]
    let table = [
        ("", plain(), Ebpf, "all-calls signals"),
        ("", only_summary(), Ebpf, "all-calls tallies"),
        ("--why", plain(), Ebpf, "all-calls waits minor major argv blocked-stacks"),
        ("--requests", plain(), Ebpf, "all-calls waits major argv"),
        ("--requests", plain(), Ptrace, "some-calls"),
        ("--requests", only_summary(), Ebpf, "some-calls"),
        ("--tree", plain(), Ebpf, "argv cpu"),
        ("--tree", hidden(), Ptrace, "cpu"),
    ];
    for (flags, view, engine, expected) in table {
        assert_eq!(
            captured(flags, view, engine),
            expected,
            "{flags} {engine:?}"
        );
    }
}

#[test]
fn a_refusal_names_the_report_and_the_flag() {
    let filtered = || {
        let mut view = View::default();
        view.filter.calls = Some(CallSet::default());
        view
    };
    let table = [
        ("--why", filtered(), "-e"),
        ("--why", only_summary(), "-c"),
        ("--tree", filtered(), "-e"),
        ("--requests", filtered(), "-e"),
        ("--tree --why", View::default(), "--why"),
    ];
    for (flags, mut view, other) in table {
        let message = chosen(flags, &mut view).unwrap_err().to_string();
        let words = Vec::from_iter(message.split(' '));
        let report = flags.split(' ').next().unwrap();
        assert!(
            words.contains(&report) && words.contains(&other),
            "{message}"
        );
    }
    assert_eq!(
        chosen("--requests", &mut only_summary()).unwrap().name,
        "--requests"
    );
}

#[test]
fn record_captures_what_the_named_reports_need() {
    let needing = |flags, need| parsed::<RecordedReports>(flags).first_with(|it| it.has(need));
    assert_eq!(
        needing("--tree --requests", Need::Waits),
        Some("--requests")
    );
    assert_eq!(needing("--tree --requests", Need::CpuTimes), Some("--tree"));
    assert_eq!(needing("--tree", Need::Calls), None);
}

#[test]
fn no_two_reports_share_a_name_or_a_type_of_line() {
    let are_distinct =
        |names: Vec<&str>| (1..names.len()).all(|at| !names[..at].contains(&names[at]));
    assert!(are_distinct(
        REPORTS.iter().map(|report| report.name).collect()
    ));
    assert!(are_distinct(
        json_lines().iter().map(|line| line.name).collect()
    ));
}
