//! Opens an event, and controls it once open.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use anyhow::{Context, Result};
use perf_event_open_sys::{ioctls, perf_event_open};
use rustix::process::{Resource, getrlimit, setrlimit};

use super::{EventSpec, Refusal, bindings as sys};
use crate::model::Tid;

/// How often to sample.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Rate {
    /// So many times a second.
    Frequency(u64),
    /// Once in so many events.
    Period(u64),
}

/// How to open an event. Unless told otherwise it counts the calling thread on any CPU, and starts
/// disabled.
#[derive(Clone)]
pub struct OpenRequest<'a> {
    /// For what the methods do not cover, such as the contents of a sample.
    pub attr: sys::perf_event_attr,
    pub(super) spec: &'a EventSpec,
    pub(super) task: Option<Tid>,
    pub(super) cpu: Option<u32>,
    pub(super) rate: Option<Rate>,
    pub(super) leader: Option<BorrowedFd<'a>>,
}

impl<'a> OpenRequest<'a> {
    pub fn new(spec: &'a EventSpec) -> Self {
        let mut attr = sys::perf_event_attr {
            type_: spec.kind,
            size: size_of::<sys::perf_event_attr>() as u32,
            config: spec.config[0],
            config3: spec.config[3],
            read_format: (sys::PERF_FORMAT_TOTAL_TIME_ENABLED
                | sys::PERF_FORMAT_TOTAL_TIME_RUNNING)
                .into(),
            ..Default::default()
        };
        attr.__bindgen_anon_3.config1 = spec.config[1];
        attr.__bindgen_anon_4.config2 = spec.config[2];
        attr.set_disabled(1);
        attr.set_precise_ip(spec.precision.into());
        if let Some(modes) = spec.modes {
            attr.set_exclude_user((!modes.user).into());
            attr.set_exclude_kernel((!modes.kernel).into());
            attr.set_exclude_hv((!modes.hypervisor).into());
        }
        Self {
            attr,
            spec,
            task: None,
            cpu: None,
            rate: None,
            leader: None,
        }
    }

    /// Follows one thread.
    #[must_use]
    pub fn task(mut self, tid: Tid) -> Self {
        self.task = Some(tid);
        self
    }

    /// Watches one CPU: all that runs there, or only the thread given to [`Self::task`].
    #[must_use]
    pub fn cpu(mut self, cpu: u32) -> Self {
        if let Some(core) = self.spec.cores.iter().find(|core| core.cpus.contains(&cpu)) {
            self.attr.config = self.spec.config[0] | core.config_bits();
        }
        self.cpu = Some(cpu);
        self
    }

    /// Also follows the threads and processes that the thread starts from now on.
    #[must_use]
    pub fn inherit(mut self) -> Self {
        self.attr.set_inherit(1);
        self
    }

    #[must_use]
    pub fn enable_on_exec(mut self) -> Self {
        self.attr.set_enable_on_exec(1);
        self
    }

    #[must_use]
    pub fn sample(mut self, rate: Rate) -> Self {
        let (Rate::Frequency(value) | Rate::Period(value)) = rate;
        self.attr.__bindgen_anon_1.sample_period = value;
        self.attr
            .set_freq(matches!(rate, Rate::Frequency(_)).into());
        self.rate = Some(rate);
        self
    }

    /// Joins a group, and so counts exactly when its leader does.
    #[must_use]
    pub fn group(mut self, leader: &'a PerfEvent) -> Self {
        self.leader = Some(leader.as_fd());
        self.attr.set_disabled(0);
        self
    }

    pub fn open(&self) -> Result<PerfEvent, Refusal> {
        let opened = self.try_open().or_else(|error| {
            if error.raw_os_error() == Some(libc::EMFILE) && raise_file_limit() {
                self.try_open()
            } else {
                Err(error)
            }
        });
        opened.map_err(|error| Refusal::explain(self, &error))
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
        // SAFETY: `attr` is a live local that states its own size.
        let fd = check(unsafe { perf_event_open(&mut attr, pid, cpu, leader, flags) })?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(PerfEvent(unsafe { OwnedFd::from_raw_fd(fd) }))
    }
}

/// Events times threads or CPUs soon pass the usual soft limit of 1,024.
fn raise_file_limit() -> bool {
    let mut limit = getrlimit(Resource::Nofile);
    let was_lower = limit.current != limit.maximum;
    limit.current = limit.maximum;
    was_lower && setrlimit(Resource::Nofile, limit).is_ok()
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

/// A count, with the nanoseconds for which it was wanted and for which it had a counter.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Reading {
    pub count: u64,
    pub enabled: u64,
    pub running: u64,
}

impl PerfEvent {
    pub fn enable(&self) -> Result<()> {
        // SAFETY: the descriptor is a perf event's, and no memory is passed.
        check(unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) }).context("cannot start an event")?;
        Ok(())
    }

    pub fn disable(&self) -> Result<()> {
        // SAFETY: as in `enable`.
        check(unsafe { ioctls::DISABLE(self.0.as_raw_fd(), 0) }).context("cannot stop an event")?;
        Ok(())
    }

    /// Runs a `perf_event` eBPF program on each sample.
    pub fn attach_program(&self, program: impl AsFd) -> Result<()> {
        let program = program.as_fd().as_raw_fd().cast_unsigned();
        // SAFETY: as in `enable`.
        check(unsafe { ioctls::SET_BPF(self.0.as_raw_fd(), program) })
            .context("cannot attach an eBPF program to the event")?;
        Ok(())
    }

    /// The total so far. It needs the `read_format` that [`OpenRequest::new`] sets.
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
