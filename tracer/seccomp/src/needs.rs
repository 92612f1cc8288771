//! An event sink that collects the syscalls that were made, and those that a profile would refuse.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::Path,
};

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::profile::SeccompProfile;
use rtrace_model::{Abi, Errno, Event, EventSink, Fact, Kind, Nanos, Pid};

#[derive(Default)]
pub struct SandboxNeeds<'a> {
    /// If set, a process is counted only after it execs this program, or if its parent was counted.
    from: Option<&'a Path>,
    counted: FxHashSet<Pid>,
    profile: Option<&'a SeccompProfile>,
    names: FxHashSet<(Abi, &'static str)>,
    /// Syscall numbers that rtrace has no name for, and that did not fail with ENOSYS.
    nameless: BTreeSet<String>,
    refused: BTreeMap<(String, Abi, &'a str), RefusalCount>,
    /// How many events were lost, if any were, not counting gaps of unknown size. A lost event may have been a syscall, or a fork or exec that
    /// would have made others count.
    pub lost: Option<u64>,
}

struct RefusalCount {
    calls: u64,
    first_thread: Vec<u8>,
}

/// The calls to one syscall that the profile would refuse with the same action.
pub struct RefusedCall<'a> {
    pub name: &'a str,
    pub abi: Abi,
    /// The action as the profile spells it. It is not escaped for printing.
    pub action: &'a str,
    pub calls: u64,
    /// The name of the first thread that made the call.
    pub thread: &'a [u8],
}

/// One syscall, or the kernel's count of many calls to the same syscall.
struct SeenCalls<'a> {
    abi: Abi,
    number: u32,
    known_as: Option<&'static str>,
    errno: Option<Errno>,
    arguments: Option<&'a [u64; 6]>,
    calls: u64,
}

impl<'a> SandboxNeeds<'a> {
    pub fn new(from: Option<&'a Path>, profile: Option<&'a SeccompProfile>) -> Self {
        Self {
            from,
            profile,
            ..Self::default()
        }
    }

    /// Whether in-kernel counts are enough, with no record for each syscall. Counting keeps up with
    /// any rate of syscalls.
    pub fn takes_tallies(&self) -> bool {
        self.from.is_none() && !self.profile.is_some_and(SeccompProfile::has_conditions)
    }

    pub fn names(&self) -> impl Iterator<Item = (Abi, &'static str)> {
        self.names.iter().copied()
    }

    pub fn nameless(&self) -> impl Iterator<Item = &str> {
        self.nameless.iter().map(String::as_str)
    }

    /// The syscalls that the profile would refuse, sorted by name.
    pub fn refused(&self) -> impl Iterator<Item = RefusedCall<'_>> {
        let refused = self.refused.iter();
        refused.map(|((name, abi, action), count)| RefusedCall {
            name,
            abi: *abi,
            action,
            calls: count.calls,
            thread: &count.first_thread,
        })
    }

    fn add(&mut self, event: &Event<'_>, seen: &SeenCalls<'_>) {
        // i386 multiplexes some syscalls through `socketcall` and `ipc`. A rule for either the
        // inner or the outer name allows such a call.
        let outer = rtrace_syscall::name_of(seen.abi, seen.number);
        let name = seen.known_as.unwrap_or(&outer);
        if let Some(name) = seen.known_as {
            self.names.insert((seen.abi, name));
        } else if seen.errno == Some(Errno(libc::ENOSYS as u16)) {
            return;
        } else {
            self.nameless.insert(name.to_owned());
        }
        let Some(profile) = self.profile else { return };
        let arguments = seen.arguments.filter(|_| name == outer);
        if let Some(refusal) = profile.refusal(seen.abi, name, arguments)
            && profile.refusal(seen.abi, &outer, seen.arguments).is_some()
        {
            let refused = self.refused.entry((name.to_owned(), seen.abi, refusal));
            let refused = refused.or_insert_with(|| RefusalCount {
                calls: 0,
                first_thread: event
                    .task
                    .map_or(Vec::new(), |task| task.comm.bytes().into()),
            });
            refused.calls = refused.calls.saturating_add(seen.calls);
        }
    }

    /// Whether syscalls from this event's process should be counted.
    fn counts(&self, event: &Event<'_>) -> bool {
        let is_counted = |pid| self.from.is_none() || self.counted.contains(&pid);
        event.task.is_none_or(|task| is_counted(task.pid))
    }
}

impl EventSink for &mut SandboxNeeds<'_> {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        let (counts, process) = (self.counts(event), event.task.map(|task| task.pid));
        match event.kind {
            Kind::Lost(lost) => self.lost = Some(lost.count.saturating_add(self.lost.unwrap_or(0))),
            Kind::Exec { path, .. } => {
                let path = Path::new(OsStr::from_bytes(path));
                if self.from.is_some_and(|program| path.ends_with(program)) {
                    self.counted.extend(process);
                }
            }
            Kind::Fork { pid, .. } => {
                if counts && self.from.is_some() {
                    self.counted.insert(pid);
                }
            }
            Kind::Exit(exit) => {
                if let Some(pid) = process.filter(|_| exit.ends_process) {
                    self.counted.remove(&pid);
                }
            }
            Kind::Syscall(syscall) if counts && !syscall.is_tallied => {
                let seen = SeenCalls {
                    abi: syscall.call.abi,
                    number: syscall.call.number,
                    known_as: syscall.call.known_as,
                    errno: syscall.call.errno(),
                    arguments: Some(syscall.registers),
                    calls: 1,
                };
                self.add(event, &seen);
            }
            Kind::Fact(Fact::CallTally(tally)) if counts => {
                let seen = SeenCalls {
                    abi: tally.abi,
                    number: tally.number,
                    known_as: rtrace_syscall::lookup(tally.abi, tally.number).map(|row| row.name),
                    errno: tally.errno,
                    arguments: None,
                    calls: tally.calls,
                };
                self.add(event, &seen);
            }
            Kind::Syscall(_)
            | Kind::Blocked(_)
            | Kind::Signal(_)
            | Kind::Wait(_)
            | Kind::Fault(_)
            | Kind::Sample(_)
            | Kind::Uring(_)
            | Kind::Probe(_)
            | Kind::Function(_)
            | Kind::Heap(_)
            | Kind::Request(_)
            | Kind::VmExit(_)
            | Kind::Fact(_) => {}
        }
        Ok(())
    }

    fn finish(&mut self, _: Nanos, _: Nanos) -> Result<()> {
        Ok(())
    }
}
