//! Chooses the event to sample, by trying it.

use std::hint::black_box;

use anyhow::Result;

use super::{
    catalog::Catalog,
    open::PerfEvent,
    refusal::{Refusal, most_samples_a_second},
    request::OpenRequest,
    spec::{EventSpec, Rate},
};
use rtrace_model::{Notice, Tid, failure::Failure};

#[derive(Clone, Debug)]
pub struct Sampling {
    pub event: EventSpec,
    pub rate: Rate,
    /// If there are any, other threads of their processes need not be sampled.
    pub threads: Vec<Tid>,
}

impl Sampling {
    /// The event `wanted`; or else `cycles` where that works, and otherwise `cpu-clock`. Its name says
    /// what is really used: where the kernel may not be watched, it ends in `:u`.
    ///
    /// With no `rate`, it is every hit of a tracepoint, or `usual_hertz` as far as the kernel allows.
    pub fn choose(wanted: Option<&str>, rate: Option<Rate>, usual_hertz: u64) -> Result<Self> {
        let spec = Catalog::system().parse_one(wanted.unwrap_or("cpu-clock"))?;
        Self::of(spec, wanted.is_none(), rate, usual_hertz)
    }

    fn of(
        spec: EventSpec,
        prefers_cycles: bool,
        rate: Option<Rate>,
        usual_hertz: u64,
    ) -> Result<Self> {
        let rate = spec.rate.or(rate);
        if matches!(rate, Some(Rate::Frequency(0) | Rate::Period(0))) {
            return Err(Failure::usage("a sampling frequency or period must be above 0").into());
        } else if spec.run_time().is_some() {
            return Err(Failure::usage(format!("{} cannot be sampled", spec.name))
                .remedy("rtrace stat, or -e cpu-clock")
                .into());
        }
        let is_usual = rate.is_none();
        let rate = rate.unwrap_or_else(|| usual_rate(&spec, usual_hertz));
        let event = if prefers_cycles
    && let Ok((event, opened)) = try_on_this_thread(Catalog::system().parse_one("cycles")?, rate)
    // This thread may be on another kind of core than the one that was opened.
    && (!event.cores.is_empty() || ticks(&opened))
        {
            event
        } else {
            try_on_this_thread(spec, rate)?.0
        };
        if let Rate::Frequency(hertz) = rate
            && is_usual
            && hertz < usual_hertz
        {
            Notice::new(
                "sample_rate_lowered",
                format!(
                    "sampling at {hertz} Hz, all that kernel.perf_event_max_sample_rate allows"
                ),
            )
            .raise();
        }
        Ok(Self {
            event,
            rate,
            threads: Vec::new(),
        })
    }

    /// Likewise each event in these lists, or the usual one if there are none.
    pub fn choose_all(lists: &[String], rate: Option<Rate>, usual_hertz: u64) -> Result<Vec<Self>> {
        if lists.is_empty() {
            return Ok(vec![Self::choose(None, rate, usual_hertz)?]);
        }
        let (catalog, mut all) = (Catalog::system(), Vec::new());
        for list in lists {
            for spec in catalog.parse(list)?.concat() {
                all.push(Self::of(spec, false, rate, usual_hertz)?);
            }
        }
        Ok(all)
    }

    /// The kernel never holds back an event that it raises itself and is to report every time.
    pub fn can_be_throttled(&self) -> bool {
        self.rate != Rate::Period(1) || !self.event.is_raised_by_software()
    }
}

fn usual_rate(event: &EventSpec, hertz: u64) -> Rate {
    if event.is_tracepoint() {
        return Rate::Period(1);
    }
    Rate::Frequency(hertz.min(most_samples_a_second()))
}

fn try_on_this_thread(spec: EventSpec, rate: Rate) -> Result<(EventSpec, PerfEvent), Refusal> {
    let open = |spec: EventSpec| {
        let event = OpenRequest::new(&spec).sample(rate).open()?;
        Ok::<_, Refusal>((spec, event))
    };
    match open(spec.clone()) {
        Err(refusal) if refusal.is_forbidden() && spec.modes.is_none() => {
            if spec.occurs_only_in_kernel() {
                return Err(refusal);
            }
            open(spec.user_only())
        }
        opened => opened,
    }
}

/// Some hypervisors offer a PMU whose counters never move.
fn ticks(event: &PerfEvent) -> bool {
    let enabled = event.enable().is_ok();
    black_box((0..10_000u64).map(black_box).sum::<u64>());
    enabled && event.read().is_ok_and(|reading| reading.count > 0)
}
