//! Merges what perf events say of address spaces into a live trace that takes snapshots.

use anyhow::Result;
use rtrace_ebpf::{
    record::kind,
    stack::{self, Snapshot},
};
use zerocopy::FromBytes;

use super::{Settings, StackCapture};
use crate::{
    capture::perf::{PerfTarget, Sampler},
    failure::{describe, warn},
    kernel::processes,
    model::{Nanos, Pid, Record, RecordSink},
};

pub struct WithMappings<'a, C> {
    sampler: Option<Box<Sampler>>,
    /// The command, while it is still a copy of rtrace, whose frames nobody wants.
    launching: Option<Pid>,
    has_warned: bool,
    next: &'a mut C,
}

impl<'a, C: RecordSink> WithMappings<'a, C> {
    /// To be called before any task is followed.
    pub fn new(settings: &Settings, command: Option<Pid>, next: &'a mut C) -> Self {
        let is_on = settings.stacks != StackCapture::None;
        let start = || {
            let targets = &settings.targets;
            let processes = targets
                .pids
                .iter()
                .filter_map(|&id| processes::process_of(id).ok());
            let target = match command {
                _ if targets.is_system_wide() => PerfTarget::Machine,
                Some(pid) if targets.is_command() => PerfTarget::Command(pid),
                _ => PerfTarget::Processes(processes.collect()),
            };
            let explain = |error: &_| {
                warn(format_args!(
                    "stacks will be missing for short-lived processes: {}",
                    describe(error)
                ));
            };
            Sampler::mappings_only(&target)
                .inspect_err(explain)
                .ok()
                .map(Box::new)
        };
        Self {
            sampler: is_on.then(start).flatten(),
            launching: command.filter(|_| {
                is_on && (settings.targets.is_command() || settings.targets.everything)
            }),
            has_warned: false,
            next,
        }
    }

    fn catch_up(&mut self, time: Nanos) -> Result<()> {
        let (Some(sampler), mut result) = (&mut self.sampler, Ok(())) else {
            return Ok(());
        };
        sampler.until(time.0, |&header, body| {
            if header.kind != kind::LOST && result.is_ok() {
                result = self.next.record(&Record::new(header, body));
            } else if header.kind == kind::LOST && !std::mem::replace(&mut self.has_warned, true) {
                warn(
                    "code was mapped faster than could be followed, so some frames may lack names",
                );
            }
        });
        result
    }

    fn while_launching(&mut self, record: &Record<'_>) -> Result<()> {
        if record.header.kind == kind::EXEC {
            self.launching = None;
        } else if record.header.kind == stack::kind::SNAPSHOT {
            let mut body = record.body.to_vec();
            if let Ok((snapshot, _)) = Snapshot::mut_from_prefix(&mut body) {
                snapshot.registers.sp = 0;
            }
            return self.next.record(&Record {
                body: &body,
                ..*record
            });
        }
        self.next.record(record)
    }
}

impl<C: RecordSink> RecordSink for WithMappings<'_, C> {
    #[inline]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        if self.sampler.is_some() {
            self.catch_up(record.time())?;
        }
        if self.launching == Some(Pid(record.header.task.pid)) {
            return self.while_launching(record);
        }
        self.next.record(record)
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.catch_up(now)?;
        self.next.pause(now)
    }

    fn finish(&mut self, now: Nanos) -> Result<()> {
        self.sampler = None;
        self.next.finish(now)
    }
}
