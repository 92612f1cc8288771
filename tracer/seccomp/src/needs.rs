//! The sink that gathers which calls were made, and which of them a profile would refuse.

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
pub struct Needs<'a> {
    /// A process counts only from its exec of this program, or if its parent counted.
    from: Option<&'a Path>,
    counted: FxHashSet<Pid>,
    profile: Option<&'a SeccompProfile>,
    names: FxHashSet<(Abi, &'static str)>,
    /// The numbers that have no name, and that the kernel knew.
    nameless: BTreeSet<String>,
    refused: BTreeMap<(String, Abi, &'a str), RefusalCount>,
    /// How many events were lost. Any of them may have been, or have led to, a call.
    pub lost: u64,
}

struct RefusalCount {
    calls: u64,
    first_thread: Vec<u8>,
}

/// Calls of one name that the profile would refuse in one way.
pub struct RefusedCall<'a> {
    pub name: &'a str,
    pub abi: Abi,
    /// In the profile's words. Not escaped.
    pub action: &'a str,
    pub calls: u64,
    /// The name of one thread that made it.
    pub thread: &'a [u8],
}

/// One call, or the kernel's count of many alike.
struct SeenCalls<'a> {
    abi: Abi,
    number: u32,
    known_as: Option<&'static str>,
    errno: Option<Errno>,
    arguments: Option<&'a [u64; 6]>,
    calls: u64,
}

impl<'a> Needs<'a> {
    pub fn new(from: Option<&'a Path>, profile: Option<&'a SeccompProfile>) -> Self {
        Self {
            from,
            profile,
            ..Self::default()
        }
    }

    /// Whether the kernel's counts will do, which no rate of calls can overwhelm.
    pub fn takes_tallies(&self) -> bool {
        self.from.is_none() && !self.profile.is_some_and(SeccompProfile::has_conditions)
    }

    pub fn names(&self) -> impl Iterator<Item = (Abi, &'static str)> {
        self.names.iter().copied()
    }

    pub fn nameless(&self) -> impl Iterator<Item = &str> {
        self.nameless.iter().map(String::as_str)
    }

    /// In order of name.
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
        // Through i386's `socketcall` and `ipc`, a rule for either name lets a call pass.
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

    /// Whether this event's process is one to learn from.
    fn counts(&self, event: &Event<'_>) -> bool {
        let is_counted = |pid| self.from.is_none() || self.counted.contains(&pid);
        event.task.is_none_or(|task| is_counted(task.pid))
    }
}

impl EventSink for &mut Needs<'_> {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        let (counts, process) = (self.counts(event), event.task.map(|task| task.pid));
        match event.kind {
            Kind::Lost(lost) => self.lost = self.lost.saturating_add(lost.count),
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
