//! Fault injection: the results, signals and delays to force on syscalls.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use rtrace_model::Nanos;
use rtrace_syscall::RawCall;

#[derive(Clone, Default)]
pub struct Injections {
    /// The injection for each syscall, by name.
    pub calls: FxHashMap<&'static str, Injection>,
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
    pub signal: Option<i32>,
    pub delay_enter: Option<Nanos>,
    pub delay_exit: Option<Nanos>,
    pub when: Occasions,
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
    pub fn include(self, count: u64) -> bool {
        (self.first..=self.last).contains(&count) && (count - self.first).is_multiple_of(self.step)
    }
}
