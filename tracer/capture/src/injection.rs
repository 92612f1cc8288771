//! What to do to calls, besides watching them.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use rtrace_model::Nanos;
use rtrace_syscall::RawCall;

#[derive(Clone, Default)]
pub struct Injections {
    /// By the name of the call.
    pub calls: FxHashMap<&'static str, Injection>,
    /// If there is one, a call that it does not pick is neither counted nor touched.
    pub picks: Option<CallPicker>,
}

/// It is shown each call at its entry.
pub type CallPicker = Arc<Mutex<dyn FnMut(&RawCall<'_>) -> bool + Send>>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Injection {
    /// The call is not made, and returns this.
    pub result: Option<i64>,
    /// The call to make in its place, for a program whose seccomp filter kills an unknown one.
    pub stand_in: Option<&'static str>,
    pub signal: Option<i32>,
    pub delay_enter: Option<Nanos>,
    pub delay_exit: Option<Nanos>,
    pub when: Occasions,
}

/// Which of a thread's calls of one name are meant, counting from 1.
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
