//! Defines uprobes in tracefs's `uprobe_events`. Only such a uprobe can be inherited by new threads
//! and processes, and be opened on many of them at little cost.
//!
//! A definition puts no breakpoint anywhere. A process has the breakpoint only while one of its
//! threads has a perf event for the definition.
//!
//! Each definition has exactly one place. tracefs allows more, but a kernel from before November
//! 2026 crashes if anyone deletes such a definition while it is in use.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::Write,
    os::fd::AsRawFd,
    path::PathBuf,
    process, thread,
    time::Duration,
};

use anyhow::{Context, Result};

use super::{
    EventSpec, PerfEvent, PerfEventBuilder, Refusal, bindings as sys, cleaner::Cleaner, pmu::read,
    tracefs::OWN_GROUP, uprobe::UprobePlace,
};
use crate::{clock, pseudo_fs::PseudoFs};
use rtrace_model::{Nanos, Tid};

/// A group of another rtrace that is this old, and not in use, was left behind.
const STALE: Nanos = Nanos(60_000_000_000);
/// A new thread's copy of an event can outlive its original by a moment, and keep it in use.
const DELETION_TRIES: u32 = 50;

/// tracefs, with `uprobe_events` open for appending.
struct WritableTracefs {
    root: PathBuf,
    file: File,
    _private_mount: Option<PseudoFs>,
}

impl WritableTracefs {
    fn find() -> Option<Self> {
        let at = |root: PathBuf, mount| {
            // Truncating the file would delete everyone's definitions.
            let file = File::options()
                .append(true)
                .open(root.join("uprobe_events"));
            Some(Self {
                root,
                file: file.ok()?,
                _private_mount: mount,
            })
        };
        at("/sys/kernel/tracing".into(), None).or_else(|| {
            let mount = PseudoFs::mount_writable("tracefs")?;
            at(mount.root(), Some(mount))
        })
    }

    fn send(&self, command: &str) -> std::io::Result<()> {
        (&self.file).write_all(command.as_bytes())
    }

    /// Deletes what an rtrace left behind because its cleaner was killed with it. The kernel
    /// refuses to delete a definition that is in use.
    fn delete_stale_groups(&self) {
        let listed = fs::read_to_string(self.root.join("uprobe_events")).unwrap_or_default();
        let groups = listed.lines().filter_map(|line| {
            let group = line.strip_prefix("p:")?.split_once('/')?.0;
            let made = group.strip_prefix(OWN_GROUP)?.split('_').next()?;
            (clock::now() - Nanos(made.parse().ok()?) > STALE).then_some(group)
        });
        for group in BTreeSet::from_iter(groups) {
            _ = self.send(&format!("-:{group}/\n"));
        }
    }
}

/// This run's definitions. Close their perf events first: dropping this deletes them.
pub struct UprobeEvents {
    tracefs: WritableTracefs,
    group: String,
    count: u32,
    _cleaner: Cleaner,
}

/// The definition of one breakpoint.
#[derive(Clone, Copy)]
pub struct DefinedUprobe(u64);

/// Which new tasks get a copy of a thread's perf event.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Heirs {
    None,
    Threads,
    ThreadsAndProcesses,
}

impl UprobeEvents {
    /// Whether rtrace may write to tracefs.
    pub fn is_available() -> bool {
        WritableTracefs::find().is_some()
    }

    /// `None` if rtrace may not write to tracefs.
    pub fn open() -> Option<Self> {
        let tracefs = WritableTracefs::find()?;
        tracefs.delete_stale_groups();
        // The group's name needs both parts to be unique: two rtraces that start together can read
        // the same time, and two in different containers can have the same pid.
        let group = format!("{OWN_GROUP}{}_{}", clock::now().0, process::id());
        let cleaner = Cleaner::start(&tracefs.file, &format!("-:{group}/\n")).ok()?;
        Some(Self {
            tracefs,
            group,
            count: 0,
            _cleaner: cleaner,
        })
    }

    pub fn define(&mut self, place: &UprobePlace) -> Result<DefinedUprobe> {
        self.count += 1;
        let name = format!("{}/probe_{}", self.group, self.count);
        let (fd, offset, semaphore) = (place.file.as_raw_fd(), place.offset, place.semaphore);
        let line = format!("p:{name} /proc/self/fd/{fd}:{offset:#x}({semaphore:#x})\n");
        self.tracefs
            .send(&line)
            .context("cannot write to tracefs's uprobe_events")?;
        let id = read(&self.tracefs.root.join("events").join(name).join("id"));
        let id = id.and_then(|id| id.parse().ok());
        id.map(DefinedUprobe)
            .context("tracefs does not list the new uprobe")
    }
}

impl Drop for UprobeEvents {
    fn drop(&mut self) {
        for _ in 0..DELETION_TRIES {
            match self.tracefs.send(&format!("-:{}/\n", self.group)) {
                Err(error) if error.raw_os_error() == Some(libc::EBUSY) => {
                    thread::sleep(Duration::from_millis(20))
                }
                _ => break,
            }
        }
    }
}

impl DefinedUprobe {
    /// Gives the process of thread `tid` the breakpoint, until the event closes or the thread and
    /// its heirs have ended. A program that is linked to any one event runs for them all.
    pub fn open(self, tid: Tid, heirs: Heirs) -> Result<PerfEvent, Refusal> {
        let spec = EventSpec::new("a uprobe", sys::PERF_TYPE_TRACEPOINT, self.0);
        heirs.of(&spec, tid).open()
    }
}

impl Heirs {
    fn of(self, spec: &EventSpec, tid: Tid) -> PerfEventBuilder<'_> {
        let mut builder = PerfEventBuilder::new(spec).task(tid);
        builder.attr.set_inherit((self != Self::None).into());
        builder
            .attr
            .set_inherit_thread((self == Self::Threads).into());
        builder
    }

    /// Opens an event that keeps each heir's events with that heir. Linux refuses it before 6.12.
    ///
    /// To speed up a context switch between related tasks, the kernel swaps their inherited events.
    /// A uprobe's event still stands for the task that it was made for. So when one task then
    /// exits, the other loses its breakpoints. The kernel never swaps an event whose samples would
    /// hold its count.
    pub fn forbid_swapping(self, tid: Tid) -> Result<PerfEvent, Refusal> {
        let idle = sys::PERF_COUNT_SW_DUMMY.into();
        let spec = EventSpec::new("a uprobe", sys::PERF_TYPE_SOFTWARE, idle);
        let mut builder = self.of(&spec, tid);
        builder.attr.sample_type = (sys::PERF_SAMPLE_READ | sys::PERF_SAMPLE_TID).into();
        builder.open()
    }
}
