//! `rtrace stat`.

pub mod flags;

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::stat::flags::Stat;
use crate::{
    analysis::counts::CountReport,
    capture::{
        counters::{CounterScope, Counters},
        ebpf as live,
        lifetime::{End, Lifetime},
    },
    failure::Failure,
    format::counts::CountPrinter,
    kernel::{
        clock,
        launch::{HeldCommand, Launch, Usage},
        perf::{Catalog, EventSpec, online_cpus},
    },
    model::{CountSet, Nanos, StopTrace, Uncounted},
    writer::destination::Destination,
};

pub fn run(stat: &Stat) -> Result<u8> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(count(stat))
}

async fn count(stat: &Stat) -> Result<u8> {
    let catalog = Catalog::system();
    let lists = stat.events.iter().map(|list| catalog.parse(list));
    let groups = lists.collect::<Result<Vec<_>, _>>()?.concat();
    let mut lifetime = Lifetime::new(&stat.targets.pids)?;
    let mut round = Round::prepare(stat, &groups, &lifetime)?;
    let run = live::begin_run(None);
    let mut printer = CountPrinter::new(
        stat.style.clone(),
        Destination::open(&stat.place, &Default::default())?,
        &run,
    );
    let (mut tallies, mut status) = (Vec::new(), 0);
    loop {
        round.start(stat, &mut lifetime)?;
        if tallies.is_empty() {
            unless_reader_gone(printer.start())?;
        }
        let end = round
            .wait(stat.interval, &mut lifetime, &mut printer)
            .await?;
        let (code, tally) = round.finish(stat, end, &mut lifetime).await?;
        // The first failure is not hidden by the runs after it.
        status = if status == 0 { code } else { status };
        let is_interrupted = matches!(end, End::Signal(_));
        // A run that was cut short would spoil the mean of the whole ones.
        if !is_interrupted || tallies.is_empty() {
            tallies.push(tally);
        }
        if is_interrupted || tallies.len() == stat.runs as usize {
            break;
        }
        round = Round::prepare(stat, &groups, &lifetime)?;
    }
    let report = CountReport::of(&tallies);
    let printed = match stat.interval {
        Some(_) => printer.interval(round.taken - round.began, &report),
        None => printer.total(&stat.targets.describe(stat.launch.as_ref()), &report),
    };
    unless_reader_gone(printed.and_then(|()| printer.finish(clock::now() - run.began)))?;
    Ok(status)
}

/// Nothing is wrong if `| head` has seen enough.
fn unless_reader_gone(printed: Result<()>) -> Result<()> {
    match printed {
        Err(error) if error.is::<StopTrace>() => Ok(()),
        other => other,
    }
}

/// One run of the command, or the one spell of watching.
struct Round {
    counters: Counters,
    command: Option<HeldCommand>,
    began: Nanos,
    /// When the counters were last read.
    taken: Nanos,
}

impl Round {
    fn prepare(stat: &Stat, groups: &[Vec<EventSpec>], lifetime: &Lifetime) -> Result<Self> {
        let command = stat.launch.as_ref().map(Launch::hold).transpose()?;
        let counters = match &command {
            Some(held) if stat.targets.is_command() => {
                let mut counters = Counters::open(groups, &[CounterScope::Command(held.pid())]);
                if held.gains_privilege() {
                    let reason = "the kernel takes counters off a set-uid or set-gid program";
                    counters.void(&Uncounted::new(reason, "running it as its owner, or -a"));
                }
                counters
            }
            _ if stat.targets.everything => Counters::open(
                groups,
                &online_cpus()?
                    .into_iter()
                    .map(CounterScope::Cpu)
                    .collect::<Vec<_>>(),
            ),
            _ => Counters::on_processes(groups, &lifetime.pids)?,
        };
        // A command still has its times to show, and an event that the machine lacks is an answer.
        if let Some((event, why)) = counters.all_refused()
            && !stat.targets.is_command()
            && !why.unsupported
        {
            return Err(Failure::new(format!("cannot count {event}: {why}")).into());
        }
        Ok(Self {
            counters,
            command,
            began: Nanos(0),
            taken: Nanos(0),
        })
    }

    fn start(&mut self, stat: &Stat, lifetime: &mut Lifetime) -> Result<()> {
        self.began = clock::now();
        self.taken = self.began;
        self.counters.start()?;
        lifetime.start(self.command.take(), stat.timeout)
    }

    /// Prints intervals until the end.
    async fn wait(
        &mut self,
        interval: Option<Duration>,
        lifetime: &mut Lifetime,
        printer: &mut CountPrinter,
    ) -> Result<End> {
        let Some(interval) = interval else {
            return lifetime.end().await;
        };
        let mut ticks = interval_at(Instant::now() + interval, interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            tokio::select! {
                end = lifetime.end() => return end,
                _ = ticks.tick() => {}
            }
            let report = CountReport::of(&[self.take(None)?]);
            let printed = printer.interval(self.taken - self.began, &report);
            match printed {
                Ok(()) => {}
                // The command has done nothing to deserve an early end.
                Err(error) if lifetime.has_command() => {
                    let end = lifetime.end().await?;
                    return unless_reader_gone(Err(error)).map(|()| end);
                }
                Err(error) => return unless_reader_gone(Err(error)).map(|()| End::Over),
            }
        }
    }

    async fn finish(
        &mut self,
        stat: &Stat,
        end: End,
        lifetime: &mut Lifetime,
    ) -> Result<(u8, CountSet)> {
        if !stat.targets.is_command() {
            let tally = self.take(None)?;
            return Ok((lifetime.conclude(end).await?.0, tally));
        }
        let (status, ending) = lifetime.conclude(end).await?;
        let usage = ending
            .map(|ending| ending.usage)
            .filter(|_| stat.interval.is_none());
        Ok((status, self.take(usage)?))
    }

    fn take(&mut self, usage: Option<Usage>) -> Result<CountSet> {
        let counts = self.counters.take(usage.as_ref())?;
        let before = std::mem::replace(&mut self.taken, clock::now());
        Ok(CountSet {
            counts,
            elapsed: self.taken - before,
            cpu: usage.map(|usage| (usage.user, usage.system)),
        })
    }
}
