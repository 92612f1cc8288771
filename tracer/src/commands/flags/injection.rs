//! Parses the values of `--inject` and `--fault`, which use strace's syntax.

use std::time::Duration;

use rtrace_ebpf::plan::is_error;
use rustc_hash::FxHashSet;

use super::{qualifiers, values};
use rtrace_capture::{Injection, Occasions};
use rtrace_model::{Nanos, failure::Failure};

const FOR_INJECT: [&str; 7] = [
    "error",
    "retval",
    "signal",
    "delay_enter",
    "delay_exit",
    "when",
    "syscall",
];
const FOR_FAULT: [&str; 2] = ["error", "when"];
/// The syscalls that `syscall=` may substitute. They have no side effects, whatever the arguments.
const HARMLESS_SYSCALLS: [&str; 8] = [
    "getpid", "getppid", "gettid", "getuid", "geteuid", "getgid", "getegid", "getpgrp",
];

/// Parses `SET:HOW` into the names of the syscalls and the injection to apply to them.
pub fn parse(text: &str, is_fault: bool) -> Result<(FxHashSet<&'static str>, Injection), Failure> {
    let mut parts = text.split(':');
    let names = qualifiers::calls(parts.next().unwrap_or_default())?.names;
    let (mut injection, mut seen) = (Injection::default(), Vec::new());
    let known: &[&str] = if is_fault { &FOR_FAULT } else { &FOR_INJECT };
    for part in parts.filter(|part| !part.is_empty()) {
        let (key, value) = part.split_once('=').unwrap_or((part, ""));
        let wrong = |remedy: &str| Failure::usage(format!("cannot inject {part}")).remedy(remedy);
        if !known.contains(&key) {
            return Err(wrong(&(known.join("=, ") + "=")).suggest(key, known));
        }
        if key != "when" && seen.contains(&key)
            || matches!(key, "error" | "retval") && injection.result.is_some()
        {
            return Err(wrong(
                "giving each setting once, and error= or retval= but not both",
            ));
        }
        seen.push(key);
        let delay = || {
            delay(value).ok_or_else(|| wrong("a time such as 500ms; a bare number is microseconds"))
        };
        match key {
            "error" => injection.result = Some(-i64::from(qualifiers::errno(value)?.0)),
            "retval" => {
                let result = integer(value).ok_or_else(|| wrong("retval=0, or another integer"))?;
                injection.result = Some(
                    Some(result)
                        .filter(|it| !is_error(*it))
                        .ok_or_else(|| wrong("error= to make the syscall fail"))?,
                );
            }
            "signal" => injection.signals = 1 << (qualifiers::signal(value)? - 1),
            "delay_enter" => injection.delay_enter = Some(delay()?),
            "delay_exit" => injection.delay_exit = Some(delay()?),
            "when" => {
                injection.when = occasions(value)
                    .ok_or_else(|| wrong("when=FIRST[..LAST][+[STEP]], counting from 1"))?
            }
            _ => {
                let row = rtrace_syscall::by_name(value)
                    .filter(|row| HARMLESS_SYSCALLS.contains(&row.name));
                injection.stand_in = Some(
                    row.ok_or_else(|| {
                        wrong("syscall=getpid, or another syscall without side effects")
                    })?
                    .name,
                );
            }
        }
    }
    if is_fault {
        injection.result.get_or_insert((-libc::ENOSYS).into());
    }
    if injection
        == (Injection {
            when: injection.when,
            stand_in: injection.stand_in,
            ..Injection::default()
        })
    {
        return Err(
            Failure::usage(format!("{text} does not say what to inject"))
                .remedy("error=, retval=, signal=, delay_enter= or delay_exit="),
        );
    }
    if injection.stand_in.is_some() && injection.result.is_none() {
        let failure = Failure::usage(format!(
            "syscall= in {text} needs a syscall that is skipped"
        ));
        return Err(failure.remedy("adding error= or retval="));
    }
    Ok((names, injection))
}

/// Parses an integer in C's notation: decimal, hex with `0x`, or octal with a leading `0`.
fn integer(text: &str) -> Option<i64> {
    let (digits, radix) = match text.strip_prefix("0x") {
        Some(digits) => (digits, 16),
        None if text.starts_with('0') => (text, 8),
        None => (text, 10),
    };
    i64::from_str_radix(digits, radix)
        .or_else(|_| u64::from_str_radix(digits, radix).map(u64::cast_signed))
        .ok()
}

fn delay(text: &str) -> Option<Nanos> {
    let delay = match text.parse::<f64>() {
        Ok(micros) => Duration::try_from_secs_f64(micros / 1e6).ok(),
        Err(_) => values::duration(text).ok(),
    };
    delay.map(Nanos::from)
}

/// Parses the value of `when=`: `FIRST[..LAST][+[STEP]]`.
fn occasions(text: &str) -> Option<Occasions> {
    let number = |text: &str| text.parse::<u64>().ok().filter(|number| *number > 0);
    let (range, step) = text
        .split_once('+')
        .map_or((text, None), |(range, step)| (range, Some(step)));
    let (first, last) = match range.split_once("..") {
        Some((first, last)) => (number(first)?, number(last)?),
        None => (
            number(range)?,
            if step.is_some() {
                u64::MAX
            } else {
                number(range)?
            },
        ),
    };
    let step = step
        .filter(|step| !step.is_empty())
        .map_or(Some(1), number)?;
    (first <= last).then_some(Occasions { first, last, step })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn when_picks_the_calls_that_straces_manual_says() {
        let picked = |text| {
            occasions(text).map(|when| Vec::from_iter((1..10).filter(|&count| when.include(count))))
        };
        assert_eq!(picked("3").unwrap(), [3]);
        assert_eq!(picked("3..5").unwrap(), [3, 4, 5]);
        assert_eq!(picked("7+").unwrap(), [7, 8, 9]);
        assert_eq!(picked("3..5+").unwrap(), [3, 4, 5]);
        assert_eq!(picked("2+3").unwrap(), [2, 5, 8]);
        assert_eq!(picked("2..7+3").unwrap(), [2, 5]);
        for wrong in ["", "0", "+", "5..3", "1+0", "1..", "-1", "x"] {
            assert_eq!(picked(wrong), None, "{wrong}");
        }
    }

    #[test]
    fn a_bare_delay_is_in_microseconds() {
        assert_eq!(delay("1500"), Some(Nanos(1_500_000)));
        assert_eq!(delay("0.5s"), Some(Nanos(500_000_000)));
        assert_eq!(delay("-1"), None);
    }
}
