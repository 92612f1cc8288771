//! Chooses the event to sample, and checks that it can be opened.

use std::hint::black_box;

use anyhow::Result;

use super::{
    builder::PerfEventBuilder,
    catalog::Catalog,
    open::PerfEvent,
    refusal::{Refusal, most_samples_a_second},
    spec::{EventSpec, Rate},
};
use rtrace_model::{Notice, Tid, failure::Failure};

#[derive(Clone, Debug)]
pub struct Sampling {
    pub event: EventSpec,
    pub rate: Rate,
    /// The threads that the user selected. If there are any, the other threads of their processes
    /// need not be sampled.
    pub threads: Vec<Tid>,
}

impl Sampling {
    /// Chooses the event `wanted`. The default is `cycles` where that works, and otherwise
    /// `cpu-clock`. The chosen event's name shows what is really sampled: it ends in `:u` if
    /// sampling the kernel is not permitted.
    ///
    /// Without a `rate`, a tracepoint is sampled at every hit, and any other event at `usual_hertz`
    /// or the kernel's limit, whichever is lower.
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
    // On a hybrid CPU, skip the check that the counter advances: this thread may be on a different
    // kind of core from the one that the event counts.
    && (!event.cores.is_empty() || counter_advances(&opened))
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
                    "sampling at {hertz} Hz, the most that kernel.perf_event_max_sample_rate allows"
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

    /// Like [`Self::choose`], for every event in `lists`. With no lists, chooses the default event.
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

    /// Whether the kernel may throttle this sampling. It never throttles a software event or
    /// tracepoint that is sampled at every hit.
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
        let event = PerfEventBuilder::new(&spec).sample(rate).open()?;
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

/// Whether the event's counter advances. Some hypervisors offer a PMU whose counters never do.
fn counter_advances(event: &PerfEvent) -> bool {
    let enabled = event.enable().is_ok();
    black_box((0..10_000u64).map(black_box).sum::<u64>());
    enabled && event.read().is_ok_and(|reading| reading.count > 0)
}
