//! The collector for syscalls.

use anyhow::Result;
use rtrace_ebpf::{
    control::option,
    plan::{Plans, Step, op},
};

use super::tallies::Tallies;
use crate::{
    ebpf::collector::{Attachment, Collector, LoadSetup, ProbeSite, SkippedRun},
    settings::CallCapture,
    source::Source,
};
use rtrace_kernel::{
    clock,
    ebpf::{Cell, EbpfObject},
    perf::Catalog,
    preemption,
};
use rtrace_model::failure::Failure;

pub struct CallCollector<'a>(pub &'a CallCapture);

/// Keeps the map of plans open for a scan program that is loaded later. It yields no records.
struct PlanMap(Cell<Plans>);

impl Source for PlanMap {}

impl Collector for CallCollector<'_> {
    fn configure(&self, setup: &mut LoadSetup) {
        let calls = self.0;
        // The verifier is spared the code that no plan of this trace can reach.
        let mut plans = calls.plans.calls.as_flattened().iter();
        setup.turn_on(option::STEPS, plans.any(|it| it.entry | it.exit != 0));
        let describes = |step: &Step| matches!(step.op, op::DESCRIBE | op::DESCRIBE_FOREIGN);
        let has_netlink = !calls.describes && calls.plans.steps.iter().any(describes);
        setup.turn_on(option::DESCRIBE_NETLINK, has_netlink);
        setup.turn_on(option::DESCRIBE, calls.describes);
        setup.turn_on(option::ENVIRONMENT, calls.environment);
        setup.turn_on(option::SITE, calls.sites);
        setup.turn_on(option::HIDE_FAILED, calls.hide_failed);
        setup.turn_on(option::HIDE_SUCCESSFUL, calls.hide_successful);
        if calls.plans.calls[0].iter().any(|it| it.shortcut != 0) {
            setup.config.more_options |= option::more::SHORTCUTS;
        }
        if calls.arrivals {
            setup.config.more_options |= option::more::ARRIVALS;
            setup.config.tick = clock::tick().0 as u32;
        }
        setup.config.shortest = calls.shortest.0;
        for &errno in &calls.errors {
            // The eBPF filter passes every errno from 256 up. No errno is 0, so bit 0 only enables
            // the filter.
            let errno = if errno < 256 { errno } else { 0 };
            setup.config.errors[usize::from(errno / 64)] |= 1 << (errno % 64);
        }
        calls
            .tally
            .inspect(|tally| Tallies::configure(setup, tally));
    }

    fn probes(&self, _: &EbpfObject) -> Result<Vec<Attachment>, Failure> {
        // Attach the exit first, so that no syscall is entered whose exit could be missed.
        let unpreempted = preemption::reaches_syscall_tracepoints().then(on_perf_events);
        Ok(unpreempted.flatten().unwrap_or_else(|| {
            vec![
                Attachment::tracepoint("call_exit", "sys_exit", SkippedRun::CallExit),
                Attachment::tracepoint("call_enter", "sys_enter", SkippedRun::CallEntry),
            ]
        }))
    }

    fn set_up(&self, object: &mut EbpfObject) -> Result<Vec<Box<dyn Source>>> {
        let mut plans = PlanMap(Cell::new(object.take_map("PLANS")?)?);
        plans.0.set(&*self.0.plans)?;
        let mut sources: Vec<Box<dyn Source>> = vec![Box::new(plans)];
        if let Some(tally) = self.0.tally {
            sources.push(Box::new(Tallies::new(object, tally.interval)?));
        }
        Ok(sources)
    }
}

/// The probes on the syscall tracepoints' perf events, which cost more but are never preempted.
/// `None` without tracefs, which is the only source of the events' ids.
fn on_perf_events() -> Option<Vec<Attachment>> {
    let catalog = Catalog::system();
    let probe = |program, name, if_skipped| {
        Some(Attachment {
            program,
            site: ProbeSite::EveryHit(catalog.parse_one(name).ok()?),
            if_skipped,
        })
    };
    Some(vec![
        probe(
            "call_exit_event",
            "raw_syscalls:sys_exit",
            SkippedRun::CallExit,
        )?,
        probe(
            "call_enter_event",
            "raw_syscalls:sys_enter",
            SkippedRun::CallEntry,
        )?,
    ])
}
