//! The recordings in `tests/recordings/15d7aeb`, made by the release at that commit. `make.sh` in
//! that folder has the command line of each, and describes the machine.

mod coverage;
mod values;

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use crate::harness::{Trace, facts};
use crate::recording::script;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/recordings/15d7aeb");

/// The recordings that are incomplete on purpose, each with the cause in its `lost` lines.
const INCOMPLETE: [(&str, &str); 4] = [
    ("full_ring", "full"),
    ("killed", "cut_off"),
    ("set_uid", "unfollowed"),
    ("throttled", "throttled"),
];

/// The name of every recording, without `.data`.
fn names() -> BTreeSet<String> {
    let name = |entry: std::io::Result<fs::DirEntry>| {
        let file = entry.unwrap().file_name();
        Some(file.to_str()?.strip_suffix(".data")?.to_owned())
    };
    let names = BTreeSet::from_iter(fs::read_dir(FOLDER).unwrap().filter_map(name));
    assert!(!names.is_empty());
    names
}

fn path(name: &str) -> String {
    format!("{FOLDER}/{name}.data")
}

/// Runs `script --json` with these options on a recording.
#[track_caller]
fn replay(name: &str, options: &str) -> Trace {
    script(&format!("{options} -i {}", path(name)))
}

/// What the traced programs printed while the recording was made.
fn printed(name: &str) -> String {
    fs::read_to_string(format!("{FOLDER}/{name}.txt")).unwrap()
}

/// The number in the first line `key=NUMBER` that the traced programs printed.
#[track_caller]
fn fact(name: &str, key: &str) -> i64 {
    let found = facts(&printed(name), key).next();
    found.unwrap_or_else(|| panic!("no {key}= in {name}.txt"))
}

/// The lines that the release's own `script --json` printed for a recording.
fn released_lines(name: &str) -> Vec<Value> {
    let file = fs::File::open(format!("{FOLDER}/{name}.json.zst")).unwrap();
    let text = String::from_utf8(zstd::decode_all(file).unwrap()).unwrap();
    let parse = |line| serde_json::from_str(line).unwrap();
    text.lines().map(parse).collect()
}

/// Whether `new` has every field of `old` with the same value. Objects may gain fields at any depth.
fn keeps(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => old
            .iter()
            .all(|(key, old)| new.get(key).is_some_and(|new| keeps(old, new))),
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| keeps(old, new))
        }
        _ => old == new,
    }
}

#[test]
fn each_recording_opens_whole_or_reports_its_known_loss() {
    for name in names() {
        let trace = replay(&name, "");
        let losses = trace.of("lost").into_iter();
        let causes = BTreeSet::from_iter(losses.map(|line| line["cause"].as_str().unwrap()));
        let expected = INCOMPLETE.iter().filter(|(it, _)| *it == name);
        let expected = BTreeSet::from_iter(expected.map(|(_, cause)| *cause));
        assert_eq!(causes, expected, "{name}");
        assert_eq!(
            trace.run.stderr.is_empty(),
            expected.is_empty(),
            "{name}: {}",
            trace.run.stderr
        );
    }
}

#[test]
fn every_line_and_field_that_the_release_printed_is_unchanged() {
    let released = Vec::from_iter(names().into_iter().map(|it| (released_lines(&it), it)));
    let all_lines = released.iter().flat_map(|(lines, _)| lines);
    let old_types = BTreeSet::from_iter(all_lines.map(|line| line["type"].to_string()));
    for (old_lines, name) in released {
        let mut new_lines = replay(&name, "").lines;
        new_lines.retain(|line| old_types.contains(&line["type"].to_string()));
        assert_eq!(new_lines.len(), old_lines.len(), "{name}");
        for (old, mut new) in old_lines.iter().zip(new_lines) {
            // A line of a new type shifts the numbers of later lines. `Trace` checks their order.
            new["seq"] = old["seq"].clone();
            assert!(keeps(old, &new), "{name}:\nwas {old}\nis  {new}");
        }
    }
}
