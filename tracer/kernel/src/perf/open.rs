//! Opens an event, and controls it once open.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use anyhow::{Context, Result};
use perf_event_open_sys::{ioctls, perf_event_open};

use super::{bindings as sys, builder::PerfEventBuilder, refusal::Refusal};
use crate::file_limit;

impl PerfEventBuilder<'_> {
    pub fn open(&self) -> Result<PerfEvent, Refusal> {
        let opened = self.try_open().or_else(|error| {
            if error.raw_os_error() == Some(libc::EMFILE) && file_limit::raise() {
                self.try_open()
            } else {
                Err(error)
            }
        });
        opened.or_else(|error| match (error.raw_os_error(), self.fallback()) {
            (Some(libc::ENOENT | libc::EINVAL | libc::EOPNOTSUPP), Some(next)) => next.open(),
            _ => Err(Refusal::explain(self, &error)),
        })
    }

    fn try_open(&self) -> io::Result<PerfEvent> {
        let pid = match (self.task, self.cpu) {
            (Some(tid), _) => tid.0.cast_signed(),
            (None, Some(_)) => -1,
            (None, None) => 0,
        };
        let cpu = self.cpu.map_or(-1, u32::cast_signed);
        let leader = self.leader.map_or(-1, |fd| fd.as_raw_fd());
        let mut attr = self.attr;
        let flags = sys::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: `attr` is a live local, and its `size` field limits how much the kernel accesses.
        let fd = check(unsafe { perf_event_open(&mut attr, pid, cpu, leader, flags) })?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(PerfEvent(unsafe { OwnedFd::from_raw_fd(fd) }))
    }
}

fn check(result: i32) -> io::Result<i32> {
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(result)
}

/// An open event. Dropping it stops the counting and detaches any program.
#[derive(Debug)]
pub struct PerfEvent(OwnedFd);

/// A counter's value, with the nanoseconds for which the event was enabled and for which it was
/// really counting. The two differ when counters are multiplexed.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Reading {
    pub count: u64,
    pub enabled: u64,
    pub running: u64,
}

impl PerfEvent {
    pub fn enable(&self) -> Result<()> {
        // SAFETY: the descriptor is a perf event, and this ioctl takes no pointer.
        check(unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) })
            .context("cannot enable a perf event")?;
        Ok(())
    }

    pub fn disable(&self) -> Result<()> {
        // SAFETY: the descriptor is a perf event, and this ioctl takes no pointer.
        check(unsafe { ioctls::DISABLE(self.0.as_raw_fd(), 0) })
            .context("cannot disable a perf event")?;
        Ok(())
    }

    /// The id that appears in this event's samples, and in those of events inherited from it.
    pub fn id(&self) -> Result<u64> {
        let mut id = 0;
        // SAFETY: the descriptor is a perf event, and the kernel writes one `u64` to `id`.
        check(unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) })
            .context("cannot read a perf event's id")?;
        Ok(id)
    }

    /// Runs a `perf_event` eBPF program on each sample.
    pub fn attach_program(&self, program: impl AsFd) -> Result<()> {
        let program = program.as_fd().as_raw_fd().cast_unsigned();
        // SAFETY: the descriptor is a perf event, and this ioctl takes no pointer.
        check(unsafe { ioctls::SET_BPF(self.0.as_raw_fd(), program) })
            .context("cannot attach an eBPF program to the event")?;
        Ok(())
    }

    /// How many records were dropped because the ring buffer was full. The event's `read_format`
    /// must be exactly `PERF_FORMAT_LOST`.
    pub fn lost(&self) -> u64 {
        let mut count_and_lost = [0_u64; 2];
        _ = rustix::io::read(
            &self.0,
            zerocopy::IntoBytes::as_mut_bytes(&mut count_and_lost),
        );
        count_and_lost[1]
    }

    /// Reads the total so far. The event must have the `read_format` that [`PerfEventBuilder::new`]
    /// sets.
    pub fn read(&self) -> Result<Reading> {
        let mut words = [0u64; 3];
        rustix::io::read(&self.0, zerocopy::IntoBytes::as_mut_bytes(&mut words))
            .context("cannot read a counter")?;
        let [count, enabled, running] = words;
        Ok(Reading {
            count,
            enabled,
            running,
        })
    }
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
