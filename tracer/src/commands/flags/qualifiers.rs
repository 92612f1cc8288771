//! Parses the sets that `-e` and its long forms take, in strace's syntax.

use regex_lite::RegexBuilder;

use super::values::items;
use rtrace_analysis::filter::{CallSet, Filter};
use rtrace_model::{CallOutcome, Errno, Fd, FdSet, Notice, failure::Failure};
use rtrace_syscall::{Classes, signal_name, signal_number};
use rtrace_uprobes::is_libc_call;

/// Legacy syscalls that the C library does not make, each with the one that it makes instead.
const SUCCESSORS: [(&str, &str); 5] = [
    ("open", "openat"),
    ("stat", "newfstatat"),
    ("lstat", "newfstatat"),
    ("fork", "clone"),
    ("select", "pselect6"),
];

/// Strips any leading `!`, and returns the rest of the list and whether the set is inverted. `none`
/// is the empty list, and `all` is the empty list inverted.
fn split_negation<'a>(what: &str, list: &'a str) -> Result<(&'a str, bool), Failure> {
    let rest = list.trim().trim_start_matches('!');
    let inverted = (list.trim().len() - rest.len()) % 2 == 1;
    match rest.trim().to_ascii_lowercase().as_str() {
        "all" | "%all" => Ok(("", !inverted)),
        "none" => Ok(("", inverted)),
        _ if items(rest).next().is_none() => {
            Err(Failure::usage(format!("the list of {what} is empty")).remedy("none, or all"))
        }
        _ => Ok((rest, inverted)),
    }
}

/// Splits a list into its tracepoints and its other items, if it has any.
pub fn tracepoints_among(list: &str) -> Result<(Vec<String>, Option<String>), Failure> {
    let (own, rest): (Vec<_>, Vec<_>) =
        items(list).partition(|item| item.contains(':') && !item.contains('/'));
    if own.is_empty() {
        return Ok((Vec::new(), Some(list.to_owned())));
    }
    if list.contains('!') {
        return Err(Failure::usage("a list with tracepoints cannot have a !")
            .remedy("one -e for the syscalls, and one for the tracepoints"));
    }
    Ok((
        own.into_iter().map(str::to_owned).collect(),
        (!rest.is_empty()).then(|| rest.join(",")),
    ))
}

pub fn calls(list: &str) -> Result<CallSet, Failure> {
    let (list, inverted) = split_negation("syscalls", list)?;
    let mut set = CallSet::default();
    for item in items(list) {
        let required = item.trim_start_matches('?');
        let names = calls_named(required)?;
        if names.is_empty() && required.len() == item.len() {
            return Err(unknown_call(item));
        }
        set.names.extend(names);
    }
    if inverted {
        let others = rtrace_syscall::all()
            .map(|row| row.name)
            .filter(|name| !set.names.contains(name));
        set = CallSet {
            names: others.collect(),
            unknown: true,
        };
    }
    Ok(set)
}

/// The syscalls that one item selects: a `/regex`, a name, a number or a class. The `%` of a class
/// is optional, but a syscall's name takes precedence: `stat` is both.
fn calls_named(item: &str) -> Result<Vec<&'static str>, Failure> {
    let matching = |test: &dyn Fn(&rtrace_syscall::SyscallRow) -> bool| {
        Ok(rtrace_syscall::all()
            .filter(|row| test(row))
            .map(|row| row.name)
            .collect())
    };
    if let Some(pattern) = item.strip_prefix('/') {
        let pattern = RegexBuilder::new(pattern).case_insensitive(true).build();
        let pattern =
            pattern.map_err(|error| Failure::usage(format!("bad pattern {item}: {error}")))?;
        return matching(&|row| pattern.is_match(row.name));
    }
    let item = item.to_ascii_lowercase();
    let numbered = item
        .parse()
        .ok()
        .and_then(|number| rtrace_syscall::lookup(rtrace_model::Abi::NATIVE, number));
    // i386 has syscalls named `ipc` and `signal`, but in strace these words mean the classes.
    let named = rtrace_syscall::by_name(&item).filter(|row| !matches!(row.name, "ipc" | "signal"));
    match (
        named.or(numbered),
        Classes::named(item.strip_prefix('%').unwrap_or(&item)),
    ) {
        (Some(row), _) => Ok(vec![row.name]),
        (None, Some(classes)) => matching(&|row| row.classes.intersects(classes)),
        (None, None) => matching(&|_| item == "all"),
    }
}

fn unknown_call(item: &str) -> Failure {
    if item.starts_with('/') {
        return Failure::usage(format!("no syscall matches {item}"))
            .remedy(format!("?{item}, which is allowed to match nothing"));
    }
    if is_libc_call(item) {
        return Failure::usage(format!(
            "{item} is a function of the C library, not a syscall"
        ))
        .remedy(format!("--func {item}"));
    }
    let names = rtrace_syscall::all().map(|row| row.name.to_owned());
    let known = names.chain(Classes::names().map(|class| format!("%{class}")));
    Failure::usage(format!("unknown syscall {item}"))
        .remedy(format!(
            "rtrace list syscalls, or --func {item} for a function"
        ))
        .suggest(item, known)
}

/// A hint, if the set has a legacy syscall such as `open` but not its successor.
pub fn hint(set: &CallSet) -> Option<Notice> {
    let has = |name| set.names.contains(name);
    let (old, new) = SUCCESSORS
        .into_iter()
        .find(|(old, new)| has(*old) && !has(*new))?;
    let notice = Notice::new(
        "legacy_syscall",
        format!("most programs call {new}, not {old}"),
    );
    (!set.unknown).then(|| notice.remedy(format!("-e {old},{new}")))
}

/// Parses a set of signals into a bit mask, in which bit 0 is signal 1.
pub fn signals(list: &str) -> Result<u64, Failure> {
    let (list, inverted) = split_negation("signals", list)?;
    let mut set = 0;
    for item in items(list) {
        set |= 1 << (signal(item)? - 1);
    }
    Ok(if inverted { !set } else { set })
}

pub fn signal(name: &str) -> Result<u32, Failure> {
    let number = name
        .parse()
        .ok()
        .filter(|number| signal_name(*number).is_some());
    number.or_else(|| signal_number(name)).ok_or_else(|| {
        let failure = Failure::usage(format!("unknown signal {name}")).remedy("kill -l");
        failure.suggest(name, (1..=64).filter_map(signal_name))
    })
}

pub fn errno(name: &str) -> Result<Errno, Failure> {
    let number = name
        .parse()
        .ok()
        .filter(|number| (1..4096).contains(number))
        .map(Errno);
    number.or_else(|| Errno::named(name)).ok_or_else(|| {
        let failure =
            Failure::usage(format!("unknown error {name}")).remedy("a name such as ENOENT");
        failure.suggest(name, Errno::all().filter_map(Errno::name))
    })
}

pub fn outcomes(list: &str) -> Result<Vec<CallOutcome>, Failure> {
    let (list, inverted) = split_negation("statuses", list)?;
    let mut listed = Vec::new();
    for item in items(list) {
        listed.extend(match item.to_ascii_lowercase().as_str() {
            "successful" => Some(CallOutcome::Succeeded),
            "failed" => Some(CallOutcome::Failed),
            "unfinished" => Some(CallOutcome::Unfinished),
            "detached" => Some(CallOutcome::Detached),
            // strace's status for a result that it could not fetch. rtrace always has the result.
            "unavailable" => None,
            _ => {
                let failure = Failure::usage(format!("unknown status {item}"));
                return Err(failure.remedy("successful, failed, unfinished or detached"));
            }
        });
    }
    Ok(Filter::OUTCOMES
        .into_iter()
        .filter(|outcome| listed.contains(outcome) != inverted)
        .collect())
}

pub fn descriptors(list: &str) -> Result<FdSet, Failure> {
    let (list, inverted) = split_negation("descriptors", list)?;
    let descriptor = |item: &str| match item.parse() {
        Ok(fd @ 0..) => Ok(Fd(fd)),
        _ => Err(Failure::usage(format!("{item} is not a file descriptor"))
            .remedy("numbers, all or none")),
    };
    let listed = items(list).map(descriptor).collect::<Result<_, _>>()?;
    Ok(FdSet { listed, inverted })
}

/// The words of `known` that `list` selects, for a flag such as `--quiet`.
pub fn words<'a>(what: &str, list: &str, known: &[&'a str]) -> Result<Vec<&'a str>, Failure> {
    let (list, inverted) = split_negation(what, list)?;
    let is_listed = |word: &str| items(list).any(|item| item.eq_ignore_ascii_case(word));
    match items(list).find(|item| !known.iter().any(|word| item.eq_ignore_ascii_case(word))) {
        Some(item) => {
            Err(Failure::usage(format!("{item} is not among the {what}")).remedy(known.join(", ")))
        }
        None => Ok(known
            .iter()
            .copied()
            .filter(|word| is_listed(word) != inverted)
            .collect()),
    }
}
