//! The [`Source`] and [`Engine`] traits, through which the pipeline uses eBPF, ptrace and perf
//! events.

use std::{
    io,
    mem::MaybeUninit,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use rtrace_ebpf::runtimes::InterpreterProcess;
use rustix::{
    event::{Timespec, epoll},
    io::Errno,
};

use super::losses::Losses;
use rtrace_model::{Nanos, Pid};

/// Tells an engine that a process runs an interpreter, and how to walk its frames.
pub type InterpreterTable = Box<dyn FnMut(Pid, InterpreterProcess) -> Result<()> + Send>;

/// A producer of records, such as a ring buffer or an eBPF map. The drain thread reads all sources
/// in turn.
pub trait Source: Send {
    /// Registers the file descriptors that should wake the drain before its timer does.
    fn watch(&mut self, _waker: &DrainWaker) -> io::Result<()> {
        Ok(())
    }

    /// Appends the available records to `frames`, and returns whether the source is now empty. Must
    /// not block.
    fn read(&mut self, _now: Nanos, _frames: &mut Vec<u8>) -> Result<bool> {
        Ok(true)
    }

    /// Adds the source's total losses since the run began to `losses`.
    fn count_losses(&mut self, _losses: &mut Losses) -> Result<()> {
        Ok(())
    }

    /// Appends records for what is left in the eBPF maps, once the run has ended.
    fn close(&mut self, _ended: Nanos, _frames: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }
}

/// Switches a set of sources on and off. The session does so for all engines together.
pub trait Engine: Send {
    /// Where to register interpreters. `None` if the engine takes no stack snapshots itself. Called
    /// once, before `begin`.
    fn interpreter_table(&mut self) -> Option<InterpreterTable> {
        None
    }

    /// Starts to follow the targets that exist now.
    fn begin(&mut self) -> Result<()>;

    /// Whether there is, or may yet be, a task to follow.
    fn has_targets(&mut self) -> Result<bool>;

    /// Reports unfinished events, waiting at most `patience` for them, and stops the engine.
    fn end(&mut self, patience: Duration) -> Result<()>;
}

/// The epoll instance on which the drain thread sleeps.
#[derive(Clone)]
pub struct DrainWaker(Arc<OwnedFd>);

impl DrainWaker {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?)))
    }

    pub fn add(&self, fd: impl AsFd) -> io::Result<()> {
        // Edge-triggered, since a ring buffer is readable whenever it is not empty.
        let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
        Ok(epoll::add(
            &self.0,
            fd,
            epoll::EventData::new_u64(0),
            flags,
        )?)
    }

    pub fn sleep(&self, longest: Duration) -> Result<()> {
        let mut room = [MaybeUninit::uninit(); 64];
        match epoll::wait(&self.0, &mut room, Some(&Timespec::try_from(longest)?)) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
