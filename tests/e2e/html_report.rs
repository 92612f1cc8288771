//! Writing the report for a browser. tests/browser opens it.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::harness::{Scratch, run};

#[test]
fn outputs_that_cannot_work_are_refused_before_the_command_runs() {
    let scratch = Scratch::new();
    let [data, page, ran] = ["data", "page", "ran"].map(|name| scratch.path(name));
    for (options, status, words) in [
        (format!("-o - --html {page}"), 2, "regular file"),
        (format!("-o /dev/null --html {page}"), 2, "regular file"),
        (format!("-o {data} --html {data}"), 2, "overwrite"),
        (
            format!("-o {data} --html {page} --flamegraph {page}"),
            2,
            "same file",
        ),
        (
            format!("-o {data} --html {page}/absent"),
            125,
            "path for --html",
        ),
    ] {
        run(&format!("record {options}"), &["touch", &ran]).refused(status, &[words]);
    }
    assert!(!fs::exists(&ran).unwrap() && !fs::exists(&data).unwrap());
    run("export --format pprof -s 32 -o /dev/null", &[]).refused(2, &["-s", "html"]);
}

#[test]
fn the_report_is_private_and_the_commands_status_is_kept() {
    let scratch = Scratch::new();
    let [data, page] = ["data", "page"].map(|name| scratch.path(name));
    let options = format!("record --no-samples --syscalls -o {data} --html {page}");
    assert_eq!(run(&options, &["sh", "-c", "exit 3"]).status, 3);
    assert!(scratch.read("page").starts_with("<!doctype html>"));
    assert_eq!(
        fs::metadata(&page).unwrap().permissions().mode() & 0o777,
        0o600
    );
}
