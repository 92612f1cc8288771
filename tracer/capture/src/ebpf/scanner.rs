//! The thread that runs the scans, which are eBPF iterators over all tasks. Scans have their own
//! thread because reading a stuck process's memory may block on that process's locks.

use std::{
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rtrace_ebpf::control::{Control, stage};

use super::probes::Probes;
use crate::{
    settings::{BLOCKED_AFTER, CaptureSettings, StackCapture},
    targets::Targets,
};
use rtrace_kernel::{
    clock,
    ebpf::{EbpfObject, Hook, MappedCell, Scan},
};
use rtrace_model::Nanos;

const PERIOD: Duration = Duration::from_millis(100);
/// With very many tasks, scans are spaced out so that they use at most 1/`SPACING` of a CPU.
const SPACING: u32 = 100;
const LONGEST_PERIOD: Duration = Duration::from_secs(1);
/// The most scans when attaching. A thread that starts during one scan is found by the next.
const ATTACH_PASSES: usize = 8;
/// The count of live tasks is wrong if the kernel skipped the exit program. So a scan checks the
/// count after this many periods, and `EMPTY_SCANS` scans in a row that find no task override it.
const CENSUS_PERIODS: u32 = 10;
const EMPTY_SCANS: u32 = 3;

pub struct Scanner {
    object: EbpfObject,
    control: MappedCell<Control>,
    probes: Arc<Probes>,
    targets: Scan,
    /// The scan for syscalls in progress. It is loaded on first use, which a short command avoids.
    calls: Option<Scan>,
    shows_blocked: bool,
    blocked_after: Nanos,
    /// Whether there can be an unfinished syscall or wait to report at the end.
    has_unfinished: bool,
    has_wait_stacks: bool,
    is_system_wide: bool,
    has_older_calls: bool,
}

impl Scanner {
    /// The scan programs that are needed from the start, so they can be verified with the others.
    pub fn first_programs(
        settings: &CaptureSettings,
        targets: &Targets,
    ) -> Vec<(&'static str, Hook<'static>)> {
        let calls = (settings.debug || !targets.is_command()).then_some("scan_calls");
        let names = ["scan_targets"].into_iter().chain(calls);
        names.map(|name| (name, Hook::Tasks)).collect()
    }

    pub fn new(
        mut object: EbpfObject,
        probes: Arc<Probes>,
        settings: &CaptureSettings,
        targets: &Targets,
    ) -> Result<Self> {
        let is_command = targets.is_command();
        Ok(Self {
            control: MappedCell::new(object.take_map("CONTROL")?)?,
            targets: object.scan("scan_targets")?,
            object,
            probes,
            calls: None,
            shows_blocked: settings.calls.as_ref().is_some_and(|calls| calls.blocked),
            blocked_after: settings
                .calls
                .as_ref()
                .map_or(BLOCKED_AFTER, |calls| calls.blocked_after),
            has_unfinished: settings.calls.is_some() || settings.waits,
            has_wait_stacks: settings.waits && settings.stacks == StackCapture::All,
            is_system_wide: targets.is_system_wide(),
            has_older_calls: !is_command,
        })
    }

    fn calls(&mut self) -> Result<&Scan> {
        let scan = match self.calls.take() {
            Some(scan) => scan,
            None => self.object.scan("scan_calls")?,
        };
        Ok(self.calls.insert(scan))
    }

    fn set(&mut self, stage: u64, since: Nanos, until: Nanos) {
        let (since, until) = (since.0, until.0);
        self.control.set(&Control {
            since,
            until,
            stage,
        });
    }

    /// Starts to follow the targets that exist now.
    pub fn follow_targets(&mut self) -> Result<()> {
        for _ in 0..ATTACH_PASSES {
            let before = self.probes.counters().followed;
            self.targets.run().context("cannot look for the targets")?;
            if !self.has_older_calls || self.probes.counters().followed == before {
                break;
            }
        }
        Ok(())
    }

    /// Scans until the sender of `stop` is dropped, and then reports unfinished syscalls and waits.
    /// Returns earlier if all targets are gone.
    pub fn run(&mut self, stop: &Receiver<()>) -> Result<()> {
        let mut since = clock::now() - self.blocked_after;
        let started = since + self.blocked_after;
        if self.has_older_calls && (self.shows_blocked || self.has_wait_stacks) {
            self.calls()?.run()?;
        }
        self.set(stage::RUNNING, since, since);
        let (mut period, mut periods, mut empty_scans) = (PERIOD, 0, 0);
        while stop.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
            let until = clock::now() - self.blocked_after;
            let is_due = self.shows_blocked && until + PERIOD.into() > started;
            if is_due {
                self.calls()?;
            }
            let began = Instant::now();
            if is_due {
                self.set(stage::RUNNING, since, until);
                self.calls()?.run()?;
                since = until;
            }
            periods += 1;
            if self.is_system_wide {
                self.targets.run()?;
            } else if periods % CENSUS_PERIODS == 0 || empty_scans != 0 {
                empty_scans = if self.count_live_tasks()? == 0 {
                    empty_scans + 1
                } else {
                    0
                };
                if empty_scans == EMPTY_SCANS {
                    return Ok(());
                }
            }
            period = (began.elapsed() * SPACING).clamp(PERIOD, LONGEST_PERIOD);
        }
        self.set(stage::ENDING, Nanos(0), Nanos(u64::MAX));
        if self.has_unfinished && self.probes.alive() != 0 {
            self.calls()?.run()?;
        }
        Ok(())
    }

    fn count_live_tasks(&self) -> Result<u64> {
        let before = self.probes.counters().scanned;
        self.targets.run()?;
        Ok(self.probes.counters().scanned - before)
    }
}
