//! Syscalls.

use anyhow::Result;
use rtrace_ebpf::{control::option, plan::Plans};

use super::tallies::Tallies;
use crate::{
    capture::ebpf::collector::{Collector, LoadSetup, Probe, SkippedRun},
    capture::{settings::CallCapture, source::Source},
    failure::Failure,
    kernel::ebpf::Cell,
    kernel::ebpf::EbpfObject,
};

pub struct CallCollector<'a>(pub &'a CallCapture);

/// It yields nothing, but a scan that is loaded later names the map, so that must stay open.
struct PlanMap(Cell<Plans>);

impl Source for PlanMap {}

impl Collector for CallCollector<'_> {
    fn configure(&self, setup: &mut LoadSetup) {
        let calls = self.0;
        setup.turn_on(option::DESCRIBE, calls.describes);
        setup.turn_on(option::ENVIRONMENT, calls.environment);
        setup.turn_on(option::SITE, calls.sites);
        setup.turn_on(option::HIDE_FAILED, calls.hide_failed);
        setup.turn_on(option::HIDE_SUCCESSFUL, calls.hide_successful);
        setup.config.shortest = calls.shortest.0;
        for &errno in &calls.errors {
            // The kernel lets larger numbers through. No error is 0, so that bit only turns it on.
            let errno = if errno < 256 { errno } else { 0 };
            setup.config.errors[usize::from(errno / 64)] |= 1 << (errno % 64);
        }
        calls
            .tally
            .inspect(|tally| Tallies::configure(setup, tally));
    }

    fn probes(&self, _: &EbpfObject) -> Result<Vec<Probe>, Failure> {
        // The exit comes first, so that no call is begun whose end could be missed.
        Ok(vec![
            Probe::tracepoint("call_exit", "sys_exit", SkippedRun::CallExit),
            Probe::tracepoint("call_enter", "sys_enter", SkippedRun::CallEntry),
        ])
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
