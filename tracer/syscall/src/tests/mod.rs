//! Tests of the table as a whole. None needs privilege: plans run on a [`tracee::FakeTracee`].

mod headers;
mod plans;
mod random;
mod tracee;

use std::collections::HashSet;

use super::{
    shape::{self, Shape},
    *,
};
use rtrace_model::{Abi, Errno};

impl Shape {
    /// Every key path within this shape, such as `sockaddr.sin_port`, with the shape of its value.
    fn key_paths(&self) -> Vec<(String, &Shape)> {
        match self {
            Self::Array(element) => element.key_paths(),
            Self::Object(members) => {
                let mut paths = Vec::new();
                for (key, member) in members {
                    paths.push((key.clone(), member));
                    let below = member.key_paths().into_iter();
                    paths.extend(below.map(|(path, shape)| (format!("{key}.{path}"), shape)));
                }
                paths
            }
            _ => Vec::new(),
        }
    }
}

#[test]
fn every_call_of_every_abi_has_a_row() {
    let calls = Abi::ALL
        .into_iter()
        .flat_map(|abi| numbers(abi).into_iter().map(move |call| (abi, call)));
    let missing: Vec<_> = calls
        .filter(|&(abi, (number, _))| lookup(abi, number).is_none())
        .collect();
    assert_eq!(missing, []);
}

#[test]
fn the_calls_that_all_abis_share_have_no_gap_up_to_the_last() {
    for abi in Abi::ALL {
        let unnamed = (424..=472).find(|&number| lookup(abi, number).is_none());
        assert_eq!(unnamed, None, "{abi:?}");
        assert_eq!(name_of(abi, 469), "file_setattr");
    }
}

#[test]
fn every_row_has_a_number_in_some_abi() {
    let named: HashSet<_> = Abi::ALL
        .into_iter()
        .flat_map(numbers)
        .map(|call| call.1)
        .collect();
    let unused: Vec<_> = all()
        .map(|row| row.name)
        .filter(|name| !named.contains(name))
        .collect();
    // i386 reaches these two only through `socketcall`.
    assert_eq!(unused, ["send", "recv"]);
}

#[test]
fn no_call_has_two_rows() {
    let mut seen = HashSet::new();
    assert_eq!(
        all().map(|row| row.name).find(|name| !seen.insert(*name)),
        None
    );
}

#[test]
fn each_key_path_has_one_type_over_the_whole_table() {
    let shape = shape::of_all_calls();
    let conflicts = shape
        .key_paths()
        .into_iter()
        .filter(|(_, shape)| match shape {
            Shape::Array(element) => **element == Shape::Conflict,
            other => **other == Shape::Conflict,
        });
    assert_eq!(conflicts.map(|(path, _)| path).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn key_paths_leave_room_for_the_other_events_and_for_new_calls() {
    let shape = shape::of_all_calls();
    let paths = shape.key_paths();
    assert!(paths.len() <= 750, "{} key paths", paths.len());
    let is_plain = |key: &str| {
        !key.is_empty()
            && key
                .bytes()
                .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
    };
    assert_eq!(
        paths
            .iter()
            .find(|(path, _)| !path.split('.').all(is_plain)),
        None
    );
}

#[test]
fn names_of_errors_and_signals_go_both_ways() {
    assert_eq!(Errno::named("enoent"), Some(Errno(libc::ENOENT as u16)));
    assert_eq!(
        Errno::named("EWOULDBLOCK").and_then(Errno::name),
        Some("EAGAIN")
    );
    assert!(Errno::named("ERESTARTSYS").is_some_and(Errno::restarts));
    assert!(Errno::all().all(
        |errno| errno.name().and_then(Errno::named) == Some(errno) && errno.message().is_some()
    ));
    assert_eq!(signal_number("chld"), Some(libc::SIGCHLD as u32));
    assert!((1..=64).all(|number| signal_name(number).and_then(signal_number) == Some(number)));
    assert_eq!((signal_name(0), signal_name(65)), (None, None));
}
