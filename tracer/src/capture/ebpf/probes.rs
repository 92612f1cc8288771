//! Attaches the programs that a trace needs, and no others: each slows every task on the machine.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use rtrace_ebpf::{
    control::Counters,
    record::{cause, kind},
};

use super::{Settings, ledger::Losses, scanner::Scanner};
use crate::{
    failure::Failure,
    kernel::{
        clock,
        ebpf::{Cell, EbpfObject, Hook, Program},
        perf::{Catalog, EventSpec, OpenRequest, PerfEvent, Rate},
    },
    model::{Nanos, Pid, Tid},
};

pub struct Probes {
    counters: Cell<Counters>,
    attached: Mutex<Attached>,
}

#[derive(Default)]
struct Attached {
    /// On `sys_enter` and on `sys_exit`.
    calls: Option<[Program; 2]>,
    /// Each with the kind of record that a skipped run would have sent.
    others: Vec<(Program, Option<u16>)>,
    events: Vec<PerfEvent>,
    detached: Option<Nanos>,
}

impl Probes {
    /// `command` is the held command, if it is the only target.
    pub fn attach(
        object: &mut EbpfObject,
        settings: &Settings,
        cpus: &[u32],
        command: Option<Pid>,
    ) -> Result<Self> {
        let mut attached = Attached::default();
        let (signals, names) = (settings.signals != 0, !settings.targets.names.is_empty());
        let uring = settings.uring;
        let submit = match uring {
            true => uring_submit_tracepoint(object)?,
            false => "",
        };
        let tracepoints = [
            (true, "task_exit", "sched_process_exit", Some(kind::EXIT)),
            (true, "task_fork", "task_newtask", Some(kind::FORK)),
            (true, "task_exec", "sched_process_exec", Some(kind::EXEC)),
            (names, "task_rename", "task_rename", None),
            (
                signals,
                "signal_deliver",
                "signal_deliver",
                Some(kind::SIGNAL),
            ),
            (
                signals,
                "signal_generate",
                "signal_generate",
                Some(kind::SIGNAL),
            ),
            (
                settings.waits,
                "wait_switch",
                "sched_switch",
                Some(kind::WAIT),
            ),
            (settings.waits, "wait_waking", "sched_waking", None),
            (uring, "uring_complete", "io_uring_complete", None),
            (
                uring,
                "uring_refuse",
                "io_uring_req_failed",
                Some(kind::URING),
            ),
            (uring, "uring_submit", submit, Some(kind::URING)),
        ];
        let tracepoints = tracepoints.into_iter().filter(|row| row.0);
        let calls = [("call_exit", "sys_exit"), ("call_enter", "sys_enter")];
        let calls = settings.calls.as_ref().map(|_| calls);
        let (minor, major) = (settings.minor_faults, settings.major_faults);
        let faults = [
            (minor || major, "fault_begin", "page-faults"),
            (minor, "fault_minor", "minor-faults"),
            (major, "fault_major", "major-faults"),
        ];
        let faults = faults.into_iter().filter(|row| row.0);

        let traced = calls
            .into_iter()
            .flatten()
            .chain(tracepoints.clone().map(|row| (row.1, row.2)));
        let mut programs = Vec::from_iter(traced.map(|(name, at)| (name, Hook::Tracepoint(at))));
        programs.extend(Scanner::first_programs(settings));
        let sample = settings.samples.as_ref().map(|_| "sample");
        let counted = faults.clone().map(|row| row.1).chain(sample);
        programs.extend(counted.map(|name| (name, Hook::PerfEvents)));
        object.verify(&programs)?;

        for (_, name, tracepoint, kind) in tracepoints {
            attached
                .others
                .push((object.attach(name, tracepoint)?, kind));
        }
        if let Some(calls) = calls {
            let [exit, enter] = calls.map(|(name, tracepoint)| object.attach(name, tracepoint));
            attached.calls = Some([enter?, exit?]);
        }
        for (_, name, event) in faults {
            let event = Catalog::system().parse_one(event)?;
            attached.on_cpus(
                &object.for_perf_events(name)?,
                &event,
                Rate::Period(1),
                cpus,
            )?;
        }
        if let Some((event, rate)) = &settings.samples {
            let program = object.for_perf_events("sample")?;
            match command {
                // Inherited by all that it starts, and no other task is interrupted.
                Some(Pid(pid)) => {
                    let request = OpenRequest::new(event).task(Tid(pid)).inherit();
                    attached.on_event(&program, &request.sample(*rate))?;
                }
                None => attached.on_cpus(&program, event, *rate, cpus)?,
            }
        }
        Ok(Self {
            counters: Cell::new(object.take_map("COUNTERS")?)?,
            attached: Mutex::new(attached),
        })
    }

    fn attached(&self) -> MutexGuard<'_, Attached> {
        self.attached.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn counters(&self) -> Result<Counters> {
        self.counters.get()
    }

    /// How many followed tasks have not ended.
    pub fn alive(&self) -> Result<u64> {
        // The two counts are not read at one instant. In this order a fork cannot hide behind an exit.
        let ended = self.counters()?.ended;
        Ok(self.counters()?.followed.saturating_sub(ended))
    }

    /// All that has been lost so far.
    pub fn losses(&self) -> Result<Losses> {
        let counters = self.counters()?;
        let mut losses = Losses::default();
        losses[cause::FULL] = counters.lost;
        let skipped = &mut losses[cause::SKIPPED];
        let attached = self.attached();
        if let Some([enter, exit]) = &attached.calls {
            // If either end of a call is seen, it is shown or counted already.
            let exits = exit.misses().saturating_sub(counters.unreturned);
            skipped[usize::from(kind::CALL)] = enter.misses().min(exits);
        }
        for (program, kind) in &attached.others {
            if let Some(kind) = kind {
                skipped[usize::from(*kind)] += program.misses();
            }
        }
        Ok(losses)
    }

    /// When the trace ended, if it has.
    pub fn detached(&self) -> Option<Nanos> {
        self.attached().detached
    }

    pub fn detach(&self) {
        let attached = &mut *self.attached();

        let others = attached.others.iter_mut().map(|(program, _)| program);
        let programs = attached.calls.iter_mut().flatten().chain(others);
        programs.for_each(Program::detach);
        attached.detached = Some(clock::now());
        attached.events.clear();
    }
}

fn uring_submit_tracepoint(object: &EbpfObject) -> Result<&'static str, Failure> {
    let names = ["io_uring_submit_req", "io_uring_submit_sqe"];
    let found = names.into_iter().find(|name| object.has_tracepoint(name));
    found.ok_or_else(|| Failure::new("this kernel has no io_uring").remedy("without --uring"))
}

impl Attached {
    fn on_cpus(
        &mut self,
        program: &Program,
        event: &EventSpec,
        rate: Rate,
        cpus: &[u32],
    ) -> Result<()> {
        cpus.iter().try_for_each(|cpu| {
            let mut request = OpenRequest::new(event).cpu(*cpu).sample(rate);
            request.attr.set_exclude_idle(event.is_clock().into());
            self.on_event(program, &request)
        })
    }

    fn on_event(&mut self, program: &Program, request: &OpenRequest<'_>) -> Result<()> {
        let event = request.open()?;
        event.attach_program(program)?;
        event.enable()?;
        self.events.push(event);
        Ok(())
    }
}
