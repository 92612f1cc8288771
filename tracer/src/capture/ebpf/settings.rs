//! What a live trace is asked to watch, and how that reads to the eBPF programs.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use rtrace_ebpf::{
    control::{Config, option},
    piece::measured,
    plan::Plans,
};
use zerocopy::FromZeros;

use crate::{
    kernel::{
        launch::Launch,
        perf::{EventSpec, Rate},
    },
    model::{Nanos, Pid},
};

#[derive(Default)]
pub struct Settings {
    pub targets: Targets,
    /// `None` for no syscalls.
    pub calls: Option<CallCapture>,
    /// The signals to show, from bit 0 for signal 1.
    pub signals: u64,
    pub waits: bool,
    pub uring: bool,
    pub minor_faults: bool,
    pub major_faults: bool,
    pub samples: Option<(EventSpec, Rate)>,
    /// The consumer must begin with an [`Unwinder`](crate::stacks::Unwinder) if there are any.
    pub stacks: StackCapture,
    /// Bytes for all rings together; by default, by the number of CPUs.
    pub buffer: Option<u64>,
    pub spool: u64,
    pub timeout: Option<Duration>,
    /// SIGHUP asks for the output to be opened again, and does not end the trace.
    pub reopens: bool,
    pub debug: bool,
}

/// Which events have stacks.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum StackCapture {
    #[default]
    None,
    Samples,
    All,
}

/// With none of these, the command is the target.
#[derive(Clone, Debug, Default)]
pub struct Targets {
    pub pids: Vec<Pid>,
    pub everything: bool,
    pub names: Vec<OsString>,
    pub cgroups: Vec<PathBuf>,
    pub containers: Vec<String>,
    pub follow: Follow,
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Follow {
    #[default]
    Children,
    Threads,
    /// As strace does without `-f`.
    Nothing,
}

/// The filters here only spare work. Whoever shows the calls must still apply them.
pub struct CallCapture {
    pub plans: Box<Plans>,
    /// The plans describe descriptors.
    pub describes: bool,
    /// The plans copy an exec's environment.
    pub environment: bool,
    /// Calls say where in the program they were made.
    pub sites: bool,
    /// Calls that are in progress for long are reported.
    pub blocked: bool,
    pub hide_failed: bool,
    pub hide_successful: bool,
    /// If there are any, only calls that fail with one of them.
    pub errors: Vec<u16>,
    pub shortest: Nanos,
    pub tally: Option<Tallying>,
}

/// Counting calls in the kernel.
#[derive(Clone, Copy, Debug)]
pub struct Tallying {
    pub by_thread: bool,
    /// A call that was counted is not sent as well.
    pub only: bool,
    /// How often to pass on the counts, besides at the end.
    pub interval: Option<Duration>,
}

impl Targets {
    pub fn is_command(&self) -> bool {
        self.pids.is_empty() && !self.is_system_wide()
    }

    /// The targets in words, for a title. Not escaped.
    pub fn describe(&self, command: Option<&Launch>) -> String {
        if self.everything {
            return "the whole machine".into();
        }
        if let Some(command) = command.filter(|_| self.is_command()) {
            return command.argv.join(" ".as_ref()).display().to_string();
        }
        let pids = self.pids.iter().map(|pid| format!("process {pid}"));
        let names = self.names.iter().map(|name| name.display().to_string());
        let cgroups = self
            .cgroups
            .iter()
            .map(|path| format!("cgroup {}", path.display()));
        let containers = self
            .containers
            .iter()
            .map(|id| format!("container {id:.12}"));
        pids.chain(names)
            .chain(cgroups)
            .chain(containers)
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// Whether tasks can become targets that descend from none.
    pub fn is_system_wide(&self) -> bool {
        self.is_endless() || !self.containers.is_empty()
    }

    /// Whether more targets may come when all are gone.
    pub fn is_endless(&self) -> bool {
        self.everything || !self.names.is_empty() || !self.cgroups.is_empty()
    }
}

impl CallCapture {
    pub fn new(plans: Box<Plans>) -> Self {
        Self {
            plans,
            describes: false,
            environment: false,
            sites: false,
            blocked: false,
            hide_failed: false,
            hide_successful: false,
            errors: Vec::new(),
            shortest: Nanos(0),
            tally: None,
        }
    }
}

impl Settings {
    pub(super) fn tally(&self) -> Option<Tallying> {
        self.calls.as_ref()?.tally
    }

    pub(super) fn config(&self) -> Config {
        let (targets, calls, tally) = (&self.targets, self.calls.as_ref(), self.tally());
        let by_cgroup = !targets.cgroups.is_empty() || !targets.containers.is_empty();
        let options = [
            (option::FOLLOW, targets.follow == Follow::Children),
            (option::THREADS, targets.follow != Follow::Nothing),
            (option::EVERYTHING, targets.everything),
            (option::BY_CGROUP, by_cgroup),
            (option::BY_NAME, !targets.names.is_empty()),
            (option::WAITS, self.waits),
            (option::URING, self.uring),
            (option::STACKS, self.stacks == StackCapture::All),
            (option::SAMPLE_STACKS, self.stacks != StackCapture::None),
            (option::SAMPLES, self.samples.is_some()),
            (option::DESCRIBE, calls.is_some_and(|calls| calls.describes)),
            (
                option::ENVIRONMENT,
                calls.is_some_and(|calls| calls.environment),
            ),
            (option::SITE, calls.is_some_and(|calls| calls.sites)),
            (
                option::HIDE_FAILED,
                calls.is_some_and(|calls| calls.hide_failed),
            ),
            (
                option::HIDE_SUCCESSFUL,
                calls.is_some_and(|calls| calls.hide_successful),
            ),
            (option::TALLY, tally.is_some()),
            (
                option::TALLY_BY_THREAD,
                tally.is_some_and(|tally| tally.by_thread),
            ),
            (option::TALLY_ONLY, tally.is_some_and(|tally| tally.only)),
        ];
        let mut config = Config::new_zeroed();
        config.options = options
            .iter()
            .filter(|(_, on)| *on)
            .map(|(bit, _)| bit)
            .sum();
        config.measured = u64::from(self.waits) * measured::WAITS
            + u64::from(self.minor_faults) * measured::MINOR_FAULTS
            + u64::from(self.major_faults) * measured::MAJOR_FAULTS;
        config.hidden_signals = !self.signals;
        if let Some(calls) = calls {
            config.shortest = calls.shortest.0;
            // The kernel lets larger numbers through. No error is 0, so that bit only turns it on.
            for errno in calls
                .errors
                .iter()
                .map(|errno| if *errno < 256 { *errno } else { 0 })
            {
                config.errors[usize::from(errno / 64)] |= 1 << (errno % 64);
            }
        }
        config
    }
}
