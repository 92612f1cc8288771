//! The sink that gathers which calls were made, and which of them a profile would refuse.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::Path,
};

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::SeccompProfile;
use crate::{
    format::value::escape,
    model::{Abi, Errno, Event, EventSink, Kind, Nanos, Pid},
    syscall,
};

#[derive(Default)]
pub struct Needs<'a> {
    /// A process counts only from its exec of this program, or if its parent counted.
    from: Option<&'a Path>,
    counted: FxHashSet<Pid>,
    profile: Option<&'a SeccompProfile>,
    names: FxHashSet<(Abi, &'static str)>,
    /// The numbers that have no name, and that the kernel knew.
    nameless: BTreeSet<String>,
    refused: BTreeMap<(String, Abi, &'a str), RefusedCall>,
    /// How many events were lost. Any of them may have been, or have led to, a call.
    pub lost: u64,
}

struct RefusedCall {
    calls: u64,
    /// The name of one thread that made it, escaped.
    by: String,
}

/// Some calls of one kind.
struct Made<'a> {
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

    /// A line for each call that the profile would refuse.
    pub fn refusals(&self) -> String {
        let line = |((name, abi, refusal), refused): (&(String, Abi, &str), &RefusedCall)| {
            let name = match *abi {
                Abi::NATIVE => name.clone(),
                other => format!("{}:{name}", other.name()),
            };
            let RefusedCall { calls, by } = refused;
            let noun = if *calls == 1 { "call " } else { "calls" };
            let refusal = crate::failure::printable(refusal);
            format!("{name:<24} {calls:>9} {noun}  {by:<15}  {refusal}\n")
        };
        self.refused.iter().map(line).collect()
    }

    fn add(&mut self, event: &Event<'_>, made: &Made<'_>) {
        // Through i386's `socketcall` and `ipc`, a rule for either name lets a call pass.
        let outer = syscall::name_of(made.abi, made.number);
        let name = made.known_as.unwrap_or(&outer);
        if let Some(name) = made.known_as {
            self.names.insert((made.abi, name));
        } else if made.errno == Some(Errno(libc::ENOSYS as u16)) {
            return;
        } else {
            self.nameless.insert(name.to_owned());
        }
        let Some(profile) = self.profile else { return };
        let arguments = made.arguments.filter(|_| name == outer);
        if let Some(refusal) = profile.refusal(made.abi, name, arguments)
            && profile.refusal(made.abi, &outer, made.arguments).is_some()
        {
            let refused = self.refused.entry((name.to_owned(), made.abi, refusal));
            let refused = refused.or_insert_with(|| {
                let mut by = Vec::new();
                escape::text(
                    &mut by,
                    event.task.map_or(&[][..], |task| task.comm.bytes()),
                );
                let by = String::from_utf8_lossy(&by).into_owned();
                RefusedCall { calls: 0, by }
            });
            refused.calls = refused.calls.saturating_add(made.calls);
        }
    }

    /// Keeps track of who counts, and says whether this event's process does.
    fn counts(&mut self, event: &Event<'_>) -> bool {
        let (Some(program), Some(task)) = (self.from, event.task) else {
            return true;
        };
        let counts = self.counted.contains(&task.pid);
        match event.kind {
            Kind::Exec { path, .. } if Path::new(OsStr::from_bytes(path)).ends_with(program) => {
                self.counted.insert(task.pid)
            }
            Kind::Fork { pid, .. } if counts => self.counted.insert(pid),
            Kind::Exit(exit) if exit.ends_process => self.counted.remove(&task.pid),
            _ => false,
        };
        counts
    }
}

impl EventSink for &mut Needs<'_> {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        let counts = self.counts(event);
        let made = match event.kind {
            Kind::Lost(lost) => {
                self.lost = self.lost.saturating_add(lost.count);
                return Ok(());
            }
            Kind::Syscall(syscall) if counts && !syscall.is_tallied => Made {
                abi: syscall.call.abi,
                number: syscall.call.number,
                known_as: syscall.call.known_as,
                errno: syscall.call.errno(),
                arguments: Some(syscall.registers),
                calls: 1,
            },
            Kind::Tallied(tally) if counts => Made {
                abi: tally.abi,
                number: tally.number,
                known_as: syscall::lookup(tally.abi, tally.number).map(|row| row.name),
                errno: tally.errno,
                arguments: None,
                calls: tally.calls,
            },
            _ => return Ok(()),
        };
        self.add(event, &made);
        Ok(())
    }

    fn finish(&mut self, _: Nanos, _: Nanos) -> Result<()> {
        Ok(())
    }
}
