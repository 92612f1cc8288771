//! Fault injection: the results, signals and delays to force on syscalls.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use rtrace_model::Nanos;
use rtrace_syscall::RawCall;

#[derive(Clone, Default)]
pub struct Injections {
    /// The injections for each syscall, by name. Where two force a result on one call, the later
    /// one decides.
    pub calls: FxHashMap<&'static str, Vec<Injection>>,
    /// An optional filter. A syscall that it rejects is neither counted for `when` nor injected.
    pub picks: Option<CallPicker>,
}

/// A filter that sees each syscall at its entry, and returns whether to inject into it.
pub type CallPicker = Arc<Mutex<dyn FnMut(&RawCall<'_>) -> bool + Send>>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Injection {
    /// The syscall is suppressed, and returns this value.
    pub result: Option<i64>,
    /// The syscall to make instead, for a program whose seccomp filter kills it on an unknown one.
    pub stand_in: Option<&'static str>,
    /// The set of signals to send. Bit 0 is signal 1.
    pub signals: u64,
    pub delay_enter: Option<Nanos>,
    pub delay_exit: Option<Nanos>,
    pub when: Occasions,
}

impl Injection {
    /// The effects of both injections on one call. It has only one result, for which `other` wins.
    pub(crate) fn and(self, other: Self) -> Self {
        let sum = |one: Option<Nanos>, other: Option<Nanos>| {
            one.into_iter().chain(other).reduce(|a, b| a + b)
        };
        Self {
            signals: self.signals | other.signals,
            delay_enter: sum(self.delay_enter, other.delay_enter),
            delay_exit: sum(self.delay_exit, other.delay_exit),
            ..if other.result.is_some() { other } else { self }
        }
    }

    pub(crate) fn each_signal(self) -> impl Iterator<Item = i32> {
        let last = (u64::BITS - self.signals.leading_zeros()).cast_signed();
        (1..=last).filter(move |signal| self.signals >> (signal - 1) & 1 != 0)
    }
}

/// Which invocations of a syscall get the injection. They are counted from 1, for each thread.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Occasions {
    pub first: u64,
    pub last: u64,
    pub step: u64,
}

impl Default for Occasions {
    fn default() -> Self {
        Self {
            first: 1,
            last: u64::MAX,
            step: 1,
        }
    }
}

impl Occasions {
    /// How many invocations these are.
    pub fn count(self) -> u64 {
        self.last.saturating_sub(self.first) / self.step + 1
    }

    pub fn include(self, count: u64) -> bool {
        (self.first..=self.last).contains(&count) && (count - self.first).is_multiple_of(self.step)
    }
}
