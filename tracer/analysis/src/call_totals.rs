//! Totals of one syscall, for `-c`, `top` and `diff`.

use std::cmp::Reverse;

use rustc_hash::FxHashSet;

use rtrace_model::{Abi, Call, Errno, Nanos, Syscall, Tallied};

#[derive(Clone, Debug, Default)]
pub struct CallTotals {
    pub calls: u64,
    /// The number of calls whose entry was seen. The times cover only those.
    pub timed: u64,
    pub time: Nanos,
    pub longest: Nanos,
    /// Errors and restart codes, in the order of their numbers.
    codes: Vec<(Errno, u64)>,
}

impl CallTotals {
    pub fn add(&mut self, syscall: &Syscall<'_>) {
        self.count(1, syscall.call.errno());
        if let Some(took) = syscall.took {
            self.add_time(1, took, took);
        }
    }

    pub fn add_tally(&mut self, tally: &Tallied) {
        self.count(tally.calls, tally.errno);
        self.add_time(tally.calls, tally.total, tally.longest);
    }

    fn count(&mut self, calls: u64, code: Option<Errno>) {
        self.calls = self.calls.saturating_add(calls);
        let Some(code) = code else { return };
        match self.codes.binary_search_by_key(&code, |known| known.0) {
            Ok(at) => self.codes[at].1 = self.codes[at].1.saturating_add(calls),
            Err(at) => self.codes.insert(at, (code, calls)),
        }
    }

    fn add_time(&mut self, calls: u64, total: Nanos, longest: Nanos) {
        self.timed = self.timed.saturating_add(calls);
        self.time += total;
        self.longest = self.longest.max(longest);
    }

    /// The failures that the program saw.
    pub fn errors(&self) -> impl Iterator<Item = (Errno, u64)> {
        self.codes.iter().copied().filter(|it| !it.0.restarts())
    }

    /// The calls that a signal interrupted, by the kernel's restart code.
    pub fn restarts(&self) -> impl Iterator<Item = (Errno, u64)> {
        self.codes.iter().copied().filter(|it| it.0.restarts())
    }

    pub fn error_count(&self) -> u64 {
        self.errors().fold(0, |sum, it| sum.saturating_add(it.1))
    }

    /// Errors and restarts together, as strace counts them, with the most frequent first.
    pub fn errors_and_restarts(&self) -> Vec<(Errno, u64)> {
        let mut codes: Vec<_> = self.errors().chain(self.restarts()).collect();
        codes.sort_by_key(|&(code, count)| (Reverse(count), code));
        codes
    }
}

/// Limits the rows for syscall numbers that have no name, of which a program can use four billion.
/// The first numbers seen get totals of their own, and the rest share one.
#[derive(Default)]
pub struct UnknownCalls(FxHashSet<(Abi, u32)>);

impl UnknownCalls {
    pub const MOST: usize = 4096;
    /// The name under which the numbers beyond the limit are counted.
    pub const OTHERS: &str = "syscall_other";

    /// Whether this number, which has no name, gets totals of its own.
    pub fn admit(&mut self, abi: Abi, number: u32) -> bool {
        if self.0.len() < Self::MOST {
            self.0.insert((abi, number));
        }
        self.0.contains(&(abi, number))
    }

    /// The name to count a syscall under.
    pub fn name<'a>(&mut self, call: &Call<'a>) -> &'a str {
        match call.known_as.is_some() || self.admit(call.abi, call.number) {
            true => call.name,
            false => Self::OTHERS,
        }
    }
}
