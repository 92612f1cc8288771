//! Tests identity on made-up functions, each written as `NAME MODULE FILE LINE`. A `-` is an unknown
//! file, a line in hex is an address, and the module `py` is Python.

use std::collections::BTreeSet;

use super::*;
use crate::profile::{Measure, Owner};
use rtrace_model::Language;

fn frame(text: &str) -> Frame {
    let [name, module, file, line] = Vec::from_iter(text.split(' '))[..] else {
        panic!("{text}");
    };
    let start = line.strip_prefix("0x");
    let start = start.map(|it| u64::from_str_radix(it, 16).unwrap());
    let mut frame = Frame::of_language(Language::Python, name.into(), None, None);
    if module != "py" {
        let (path, build) = module.split_once('@').unwrap_or((module, ""));
        frame.module = Some(Arc::new(Module::new(path.into(), build.into())));
        frame.language = None;
    }
    Frame {
        file: (file != "-").then(|| file.into()),
        first_line: line.parse().ok(),
        symbol_range: start.map(|start| start..start + 16),
        ..frame
    }
}

fn profile(functions: &[&str]) -> Profile {
    let mut profile = Profile::new(Measure::Faults);
    let stack = Stack::new(functions.iter().map(|it| frame(it).into()), None);
    profile.add(&Owner::default(), &stack, 1);
    profile
}

fn labels_in(profile: &Profile, functions: &Functions) -> Vec<String> {
    let frames = profile.entries()[0].stack.frames().iter();
    frames.map(|frame| functions.of(frame).label()).collect()
}

fn labels(functions: &[&str]) -> Vec<String> {
    let profile = profile(functions);
    labels_in(&profile, &Functions::of_profile(&profile))
}

/// For each function of the first run, the index of the same function in the second.
fn partners(before: &[&str], after: &[&str]) -> Vec<Option<usize>> {
    let profiles = [before, after].map(profile);
    let functions = Functions::of_two_runs(profiles.each_ref());
    let [before, after] = profiles.each_ref().map(|it| labels_in(it, &functions));
    let partner = |label| after.iter().position(|it| it == label);
    before.iter().map(partner).collect()
}

#[test]
fn only_a_name_that_is_shared_gets_a_place_and_only_as_much_as_it_needs() {
    let cases = [
        ("main /app /src/m.c 1", "main"),
        ("work /app /src/a.c 1", "work (a.c)"),
        ("work /app /src/x/b.c 1", "work (x/b.c)"),
        ("work /app /src/y/b.c 1", "work (y/b.c)"),
        ("add /app /src/m.cc 3", "add (m.cc:3)"),
        ("add /app /src/m.cc 9", "add (m.cc:9)"),
        ("bare /app - 0x10", "bare (+0x10)"),
        ("bare /app - 0x90", "bare (+0x90)"),
        ("init /app /src/m.c 5", "init"),
        ("init /a/lib.so /src/i.c 1", "init (a/lib.so)"),
        ("init /b/lib.so /src/i.c 1", "init (b/lib.so)"),
        ("hook /p.so@1 /src/p.c 1", "hook (p.so@31)"),
        ("hook /p.so@2 /src/p.c 1", "hook (p.so@32)"),
        ("main py /srv/shop.py 4", "main (shop.py)"),
        ("<module> py /l/j/__init__.py 1", "<module> (j/__init__.py)"),
    ];
    assert_eq!(labels(&cases.map(|it| it.0)), cases.map(|it| it.1));
}

#[test]
fn one_function_is_not_split() {
    let ways = [
        ["f /app /s/a/../f.h 3", "f /app /s/b/../f.h 3"],
        ["f /app /s/f.c 0x10", "f /app /s/cases.inc 0x10"],
        ["f /app /s/f.c 3", "f /app /s/f.c ?"],
        ["f /app /s/f.c 3", "f /app - ?"],
        ["f [jit] - 0x10", "f [jit] - 0x90"],
    ];
    for frames in ways {
        let distinct = BTreeSet::from_iter(labels(&frames));
        assert_eq!(Vec::from_iter(distinct), ["f"], "{frames:?}");
    }
}

#[test]
fn a_function_is_found_again_after_a_move_an_edit_or_a_rename() {
    let both = [Some(1), Some(0)];
    let moved = partners(
        &["run py /v1/a/util.py 1", "run py /v1/b/util.py 1"],
        &["run py /v2/b/util.py 7", "run py /v2/a/util.py 1"],
    );
    assert_eq!(moved, both);
    let edited = partners(
        &["add /old@1 /s/m.cc 3", "add /old@1 /s/m.cc 9"],
        &["add /new@2 /t/m.cc 15", "add /new@2 /t/m.cc 9"],
    );
    assert_eq!(edited, both);
    for after in ["f /fast@2 /s/fast.c 2", "f /slow@2 - 0x10"] {
        assert_eq!(partners(&["f /slow@1 /s/slow.c 1"], &[after]), [Some(0)]);
    }
}

#[test]
fn functions_that_are_known_to_differ_are_not_paired() {
    let one_build = partners(&["f /app@1 /s/a.c 1"], &["f /app@1 /s/b.c 1"]);
    let overloads = partners(&["f /app@1 /s/a.cc 1"], &["f /app@1 /s/a.cc 5"]);
    let both_files = partners(&["f py /a.py 1"], &["f py /b.py 1", "g py /a.py 5"]);
    assert_eq!([one_build, overloads, both_files], [[None]; 3]);
}

#[test]
fn functions_that_cannot_be_paired_are_compared_as_one() {
    let before = ["f /app@1 - 0x10", "f /app@1 - 0x20"];
    let after = ["f /app@2 - 0x30", "f /app@2 - 0x40"];
    assert_eq!(partners(&before, &after), [Some(0); 2]);
}
