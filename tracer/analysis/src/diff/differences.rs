//! Sorts the differences between two runs by how likely they are to be the cause of a failure.

use std::{cmp::Reverse, process::ExitStatus};

use super::{
    behaviour::{Behaviour, Endings},
    contents::{ContentChange, content_changes},
    paths::{Divergence, Occasion, PathRow, divergences},
};
use crate::touched::calls::{FileCall, is_absence, is_optional, is_routine};
use rtrace_model::Errno;

pub struct Difference<'a> {
    pub subject: Differing<'a>,
    pub weight: Weight,
    /// Which run `occasion` is in: 0 for the first, and 1 for the second.
    pub side: usize,
    pub occasion: Occasion,
}

pub enum Differing<'a> {
    Call(Divergence<'a>),
    Content(ContentChange<'a>),
    /// A program that the command started, and the ways in which it ended in each run.
    Program(&'a [u8], [Vec<ExitStatus>; 2]),
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Weight {
    /// Timing, caches and searches give such differences between two runs that both work.
    Routine,
    /// Only one run made the call. That is more often an effect than a cause.
    OneSided,
    /// It could explain a failure, but is also common without one.
    Possible,
    Matters,
}

/// All differences, the weightiest first, and then in the order in which the second run met them.
pub fn differences(runs: [&Behaviour; 2]) -> Vec<Difference<'_>> {
    let calls = divergences(runs.map(|run| &run.paths)).filter_map(|it| of_call(it, runs));
    let contents = content_changes(runs.map(|run| &run.contents)).into_iter();
    let contents = contents.map(|change| {
        // A file that a run writes, such as a cache or a database, differs from run to run.
        let is_state = runs
            .iter()
            .any(|it| it.names.history(change.path).is_written);
        Difference {
            weight: match change.is_certain() && !is_state {
                true => Weight::Matters,
                false => Weight::Possible,
            },
            side: 1,
            occasion: change.files[1].opened,
            subject: Differing::Content(change),
        }
    });
    let programs = runs[1].endings.iter().filter_map(|(program, after)| {
        let none = Endings::new();
        let before = runs[0].endings.get(program).unwrap_or(&none);
        let is_new = |status| before.iter().all(|it| it.0 != status);
        let &(_, occasion) = after.iter().find(|it| !it.0.success() && is_new(it.0))?;
        let statuses = [before, after].map(|all| all.iter().map(|it| it.0).collect());
        Some(Difference {
            subject: Differing::Program(program, statuses),
            weight: Weight::Matters,
            side: 1,
            occasion,
        })
    });
    let mut all = Vec::from_iter(calls.chain(contents).chain(programs));
    all.sort_by_key(|it| (Reverse((it.weight, it.side)), it.occasion.time));
    all
}

fn of_call<'a>(call: Divergence<'a>, runs: [&Behaviour; 2]) -> Option<Difference<'a>> {
    let weighed = |side: usize| {
        let rows = call.only_in(side);
        rows.map(move |row| (weigh(&call, side, row, runs[side]), side, row))
    };
    let all = weighed(0).chain(weighed(1));
    let (weight, side, row) = all.max_by_key(|it| (it.0, it.1, Reverse(it.2.first.time)))?;
    // The two runs have no common clock, so use the second one's wherever it made the call.
    let (side, occasion) = match call.rows[1].first() {
        Some(first) if side == 0 => (1, first.first),
        _ => (side, row.first),
    };
    Some(Difference {
        subject: Differing::Call(call),
        weight,
        side,
        occasion,
    })
}

/// Weighs a result that only the run on `side` had.
fn weigh(call: &Divergence<'_>, side: usize, row: &PathRow, run: &Behaviour) -> Weight {
    let is_in_both = !call.rows[1 - side].is_empty();
    let is_about_path = !call.path.is_empty() && !is_optional(call.path);
    let is_look_up = FileCall::of(call.name) == Some(FileCall::LookUp);
    let otherwise = match is_about_path && !is_in_both && !is_look_up {
        true => Weight::OneSided,
        false => Weight::Routine,
    };
    let Some(errno) = row.errno else {
        return otherwise;
    };
    if is_routine(call.name, errno) && !is_absence(errno) || is_timing(call.name, errno) {
        return otherwise;
    }
    let has_worked = |side: usize| call.rows[side].iter().any(|it| it.errno.is_none());
    if is_absence(errno) {
        // A run that finds nothing and then makes the file is filling a cache, or building.
        let is_mended = has_worked(side) || run.names.history(call.path).is_written;
        let is_removal = call.name.starts_with("unlink") || call.name == "rmdir";
        return match side {
            _ if is_mended || is_removal || !is_about_path => Weight::Routine,
            _ if has_worked(1 - side) => Weight::Matters,
            1 if !run.names.history(call.path).is_found => Weight::Possible,
            _ => otherwise,
        };
    }
    // Any server loses a client now and then.
    let is_hang_up = matches!(errno.0.into(), libc::EPIPE | libc::ECONNRESET);
    match side {
        1 if is_hang_up => Weight::Possible,
        1 => Weight::Matters,
        _ if has_worked(1) && !has_worked(0) && !call.path.is_empty() => Weight::Matters,
        _ => otherwise,
    }
}

/// Whether it takes only a different order of events to get this error.
fn is_timing(name: &str, errno: Errno) -> bool {
    match errno.0.into() {
        libc::EAGAIN | libc::EINTR | libc::EINPROGRESS | libc::EALREADY => true,
        libc::ECHILD | libc::ESRCH | libc::ENOTCONN | libc::ETIME => true,
        libc::ETIMEDOUT => name.starts_with("futex"),
        // Its result is that of the call that the signal interrupted.
        _ => name.ends_with("sigreturn"),
    }
}
