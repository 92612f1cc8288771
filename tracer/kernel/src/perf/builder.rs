//! A builder for the arguments of `perf_event_open`.

use std::os::fd::{AsFd, BorrowedFd};

use super::{
    bindings as sys,
    spec::{EventSpec, Rate},
};
use rtrace_model::Tid;

/// How to open a perf event. By default the event counts the calling thread on any CPU, and starts
/// disabled.
#[derive(Clone)]
pub struct PerfEventBuilder<'a> {
    /// Public for settings that have no method here, such as the contents of a sample.
    pub attr: sys::perf_event_attr,
    pub(super) spec: &'a EventSpec,
    pub(super) task: Option<Tid>,
    pub(super) cpu: Option<u32>,
    pub(super) rate: Option<Rate>,
    pub(super) leader: Option<BorrowedFd<'a>>,
}

impl<'a> PerfEventBuilder<'a> {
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

    /// Watches one CPU: everything that runs on it, or only the thread given to [`Self::task`].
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
    pub fn group(mut self, leader: &'a impl AsFd) -> Self {
        self.leader = Some(leader.as_fd());
        self.attr.set_disabled(0);
        self
    }

    /// Timestamps the event's records with `CLOCK_MONOTONIC`, the clock that the eBPF programs
    /// read.
    #[must_use]
    pub fn on_our_clock(mut self) -> Self {
        self.attr.set_use_clockid(1);
        self.attr.clockid = libc::CLOCK_MONOTONIC;
        self
    }

    /// A less demanding variant to try if the kernel does not support these attributes.
    pub(super) fn fallback(&self) -> Option<Self> {
        let mut next = self.clone();
        if self.attr.read_format == u64::from(sys::PERF_FORMAT_LOST) {
            // Before Linux 6.0 the lost count cannot be read. Losses are then reported only in the
            // ring buffer, ahead of the next record that fits.
            next.attr.read_format = 0;
        } else if self.spec.is_most_precise && self.attr.precise_ip() > 0 {
            next.attr.set_precise_ip(self.attr.precise_ip() - 1);
        } else if self.cpu.is_some() && self.attr.config != self.spec.config[0] {
            // Before Linux 6.6 a generic event cannot name an Arm PMU. The kernel then picks the
            // PMU from the CPU number.
            next.attr.config = self.spec.config[0];
            next.attr.set_precise_ip(self.spec.precision.into());
        } else {
            return None;
        }
        Some(next)
    }
}
