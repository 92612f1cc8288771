//! Long arguments and environment variables of `execve`.

use crate::harness::*;
use serde_json::Value;

/// Traces tests/programs/long_arguments.c, and returns the `execve` that the program itself makes.
fn long_exec(options: &str, file: &str, lengths: &[usize]) -> Value {
    let mut words = vec![program("long_arguments"), file.to_owned()];
    words.extend(lengths.iter().map(usize::to_string));
    let words = Vec::from_iter(words.iter().map(String::as_str));
    trace(&format!("-e execve {options}"), &words).calls("execve")[1].clone()
}

fn alphabet(length: usize) -> String {
    ('a'..='z').cycle().take(length).collect()
}

#[track_caller]
fn assert_arguments(exec: &Value, lengths: &[usize], is_cut: bool) {
    let shown = &exec["args"]["argv"].as_array().unwrap()[1..];
    let shown_lengths = Vec::from_iter(shown.iter().map(|word| word.as_str().unwrap().len()));
    assert_eq!(shown_lengths, lengths);
    assert!(
        shown
            .iter()
            .zip(lengths)
            .all(|(word, &length)| *word == alphabet(length))
    );
    assert_eq!(lists(exec, "truncated", "argv"), is_cut);
}

#[test]
fn arguments_and_variables_are_whole_up_to_the_kernels_bound() {
    let lengths = [4094, 4095, 4096, 5000, 8190, 8191, (128 << 10) - 1];
    let exec = long_exec("-v -s 200000", "-", &lengths);
    assert_arguments(&exec, &lengths, false);
    assert!(exec["args"]["envp"][0] == alphabet(lengths[6]));
}

#[test]
fn a_long_argument_is_cut_exactly_at_the_string_limit() {
    for limit in [4094, 4095, 8190] {
        let options = format!("-s {limit}");
        assert_arguments(&long_exec(&options, "-", &[limit]), &[limit], false);
        assert_arguments(&long_exec(&options, "-", &[limit + 1]), &[limit], true);
    }
}

#[test]
fn a_long_argument_in_cold_memory_is_whole() {
    let (scratch, lengths) = (Scratch::new(), [5000, 100_000]);
    let exec = long_exec("-s 200000", &scratch.path("cold"), &lengths);
    assert_arguments(&exec, &lengths, false);
}

#[test]
fn thousands_of_arguments_are_shown() {
    let lengths = [3; 4000];
    assert_arguments(&long_exec("-s 8192", "-", &lengths), &lengths, false);
}
