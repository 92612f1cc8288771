//! What every way of capturing offers to the rest of the pipeline.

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

/// Something in the kernel that yields records. One thread, the drain, visits all sources in turn.
pub trait Source: Send {
    /// Names the descriptors that are to wake the drain before its timer does.
    fn watch(&mut self, _waker: &DrainWaker) -> io::Result<()> {
        Ok(())
    }

    /// Adds what it has to `frames`, and says whether that was all. It must not wait.
    fn read(&mut self, _now: Nanos, _frames: &mut Vec<u8>) -> Result<bool> {
        Ok(true)
    }

    /// Adds all that it has lost since the run began.
    fn count_losses(&mut self, _losses: &mut Losses) -> Result<()> {
        Ok(())
    }

    /// Adds what is left in the kernel's tables, once the run has ended.
    fn close(&mut self, _ended: Nanos, _frames: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }
}

/// Switches a set of sources on and off. The session does so for all engines together.
pub trait Engine: Send {
    /// `None` if it takes no snapshots itself. It is asked once, before it begins.
    fn interpreter_table(&mut self) -> Option<InterpreterTable> {
        None
    }

    /// Starts to follow the targets that exist now.
    fn begin(&mut self) -> Result<()>;

    /// Whether there is, or may yet be, a task to follow.
    fn has_targets(&mut self) -> Result<bool>;

    /// Reports what is unfinished, if that takes no longer than `patience`, and stops.
    fn end(&mut self, patience: Duration) -> Result<()>;
}

/// What the drain sleeps on.
#[derive(Clone)]
pub struct DrainWaker(Arc<OwnedFd>);

impl DrainWaker {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?)))
    }

    pub fn add(&self, fd: impl AsFd) -> io::Result<()> {
        // By edge, since a ring counts as readable whenever it holds anything.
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
