//! A session that counts perf events: for `stat`.

use std::{fmt::Display, pin::pin, time::Duration};

use anyhow::Result;
use tokio::{
    select,
    time::{Instant, MissedTickBehavior, interval_at},
};

use super::{
    lifetime::{Lifetime, all_ended},
    scope::RunScope,
};
use rtrace_capture::{
    counters::{CounterScope, Counters},
    family_watch::{Family, FamilyWatch},
};
use rtrace_kernel::{
    clock,
    launch::{HeldCommand, Usage},
    perf::{EventSpec, online_cpus},
    pidfd::Pidfd,
};
use rtrace_model::{Controls, CountSet, Nanos, Notice, StopTrace, Uncounted, failure::Failure};

/// How often to look for what the counters miss.
const CHECK_PERIOD: Duration = Duration::from_millis(100);

pub trait CountSink {
    /// Called once, when the first round has started.
    fn begun(&mut self) -> Result<()>;
    /// Receives the counts of the interval that ended `since_start` after the round began.
    fn interval(&mut self, since_start: Nanos, counts: CountSet) -> Result<()>;
}

/// A `stat` run whose counters are open, and whose command is held before its exec.
pub struct CountingSession<'a> {
    scope: &'a RunScope,
    groups: &'a [Vec<EventSpec>],
    by_thread: bool,
    processes: Vec<Pidfd>,
    pub controls: Controls,
    round: CountingRound,
}

pub struct CountResults {
    /// The counts of each round. With intervals, only the counts since the last interval.
    pub rounds: Vec<CountSet>,
    /// How long the last round took.
    pub elapsed: Nanos,
    /// The first non-zero exit status of any round, or 0.
    pub status: u8,
}

/// One run of the command, or the single period during which other targets are counted.
struct CountingRound {
    counters: Counters,
    watch: Option<FamilyWatch>,
    command: Option<HeldCommand>,
    began: Nanos,
    /// When the counters were last read.
    taken: Nanos,
    /// With `-a`, the CPUs that were online at the start.
    cpus: Option<Vec<u32>>,
}

impl<'a> CountingSession<'a> {
    pub fn open(
        scope: &'a RunScope,
        groups: &'a [Vec<EventSpec>],
        by_thread: bool,
    ) -> Result<Self> {
        Ok(Self {
            scope,
            groups,
            by_thread,
            processes: Pidfd::of_set(&scope.targets.processes()?)?,
            controls: Controls::default(),
            round: CountingRound::prepare(scope, groups, by_thread)?,
        })
    }

    pub fn count(
        mut self,
        rounds: u32,
        interval: Option<Duration>,
        sink: &mut impl CountSink,
    ) -> Result<CountResults> {
        let lifetime = Lifetime::new(self.scope, self.controls.clone())?;
        let mut counted = CountResults {
            rounds: Vec::new(),
            elapsed: Nanos(0),
            status: 0,
        };
        loop {
            self.round.began = clock::now();
            self.round.taken = self.round.began;
            self.round.counters.start()?;
            lifetime.start(self.round.command.take())?;
            let begun = if counted.rounds.is_empty() {
                sink.begun()
            } else {
                Ok(())
            };
            let watched = begun.and_then(|()| {
                lifetime
                    .runtime
                    .block_on(self.watch(&lifetime, interval, sink))
            });
            self.round.check();
            let of_others = (!self.scope.targets.is_command()).then(|| self.round.take(None));
            // Wait for the command even after an error: our failure is no reason to end it early.
            let (status, ending) = lifetime.wait_for_command();
            watched?;
            let usage = ending.map(|ending| ending.usage);
            if let Some(usage) = usage.filter(|_| of_others.is_none()) {
                self.round.check_against(&usage, interval.is_some());
            }
            self.round.report_unfollowed();
            let counts = of_others
                .unwrap_or_else(|| self.round.take(usage.filter(|_| interval.is_none())))?;
            counted.elapsed = self.round.taken - self.round.began;
            if counted.status == 0 {
                counted.status = status;
            }
            let is_interrupted = lifetime.status().signal.is_some();
            // An interrupted round would distort the mean of the complete rounds.
            if !is_interrupted || counted.rounds.is_empty() {
                counted.rounds.push(counts);
            }
            if is_interrupted || counted.rounds.len() == rounds as usize {
                return Ok(counted);
            }
            self.round = CountingRound::prepare(self.scope, self.groups, self.by_thread)?;
        }
    }

    /// Sends each interval's counts to `sink` until the round ends.
    async fn watch(
        &mut self,
        lifetime: &Lifetime,
        interval: Option<Duration>,
        sink: &mut impl CountSink,
    ) -> Result<()> {
        let mut end = pin!(lifetime.end(all_ended(&self.processes, self.scope.targets.everything)));
        let ticker = |period| {
            let mut ticks = interval_at(Instant::now() + period, period);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
            ticks
        };
        let (mut checks, mut ticks) = (
            ticker(CHECK_PERIOD),
            ticker(interval.unwrap_or(CHECK_PERIOD)),
        );
        loop {
            select! {
                ended = &mut end => return ended,
                _ = checks.tick() => {
                    self.round.check();
                    continue;
                }
                _ = ticks.tick(), if interval.is_some() => self.round.report_unfollowed(),
            }
            let counts = self.round.take(None)?;
            match sink.interval(self.round.taken - self.round.began, counts) {
                // A closed pipe, as with `| head`, is not an error.
                Err(error) if error.is::<StopTrace>() => return Ok(()),
                passed => passed?,
            }
        }
    }
}

impl CountingRound {
    fn prepare(scope: &RunScope, groups: &[Vec<EventSpec>], by_thread: bool) -> Result<Self> {
        let (targets, command) = (&scope.targets, scope.hold_command()?);
        let cpus = targets.everything.then(online_cpus).transpose()?;
        let counters = match (&command, &cpus) {
            (_, Some(cpus)) => Counters::open(
                groups,
                &Vec::from_iter(
                    cpus.iter()
                        .copied()
                        .filter(|cpu| targets.cpus.is_empty() || targets.cpus.contains(cpu))
                        .map(CounterScope::Cpu),
                ),
            ),
            (Some(held), _) if targets.is_command() => {
                let mut counters = Counters::open(groups, &[CounterScope::Command(held.pid())]);
                if held.gains_privilege() {
                    counters.invalidate(&removed_at_set_uid());
                }
                counters
            }
            _ => Counters::on_processes(groups, targets, by_thread)?,
        };
        // Fail only if there is nothing to report. A command still has its times, and "not
        // supported" is a valid answer for an event.
        if let Some((event, why)) = counters.all_refused()
            && !targets.is_command()
            && !why.unsupported
        {
            return Err(Failure::new(format!("cannot count {event}: {why}")).into());
        }
        Ok(Self {
            watch: FamilyWatch::open(&counters.places),
            counters,
            command,
            began: Nanos(0),
            taken: Nanos(0),
            cpus,
        })
    }

    /// Looks at what has happened to the counted tasks and CPUs since the last call.
    fn check(&mut self) {
        self.watch.iter_mut().for_each(FamilyWatch::catch_up);
        if self
            .cpus
            .take_if(|cpus| online_cpus().is_ok_and(|now| now != *cpus))
            .is_some()
        {
            let message = "a CPU has come online or gone offline, and is not counted from then on";
            Notice::new("cpus_changed", message).raise();
        }
    }

    fn report_unfollowed(&self) {
        // Without counters, the numbers come from resource usage, which covers such programs.
        let has_counters = self.counters.enabled_time().is_some();
        if has_counters
            && self
                .watch
                .as_ref()
                .is_some_and(|it| it.family.unfollowed > 0)
        {
            too_low(removed_at_set_uid());
        }
    }

    /// Compares the counts with the resource usage of the command, which has ended. The counters
    /// miss set-uid programs, and the usage misses children that were not waited for.
    fn check_against(&mut self, usage: &Usage, has_printed: bool) {
        self.check();
        let family = self.watch.as_ref().map(|it| &it.family);
        let running = family.map_or(0, Family::running_children);
        if running > 0 {
            too_low(
                "the command has left children running, whose later work and resource usage are missing",
            );
        } else if family.is_none_or(|it| it.has_forked) && self.counters.has_seen_more_than(usage) {
            let message = "user and system time, and other resource usage, leave out the children that the command did not wait for";
            Notice::new("counts_too_low", message).raise();
        } else if family.is_none() && self.counters.enabled_time().is_none() {
            let message = "resource usage leaves out any child that the command did not wait for";
            Notice::new("counts_unchecked", message).raise();
        }
        match (self.counters.has_missed(usage), has_printed) {
            (true, true) => too_low(removed_at_set_uid()),
            (true, false) => self.counters.invalidate(&removed_at_set_uid()),
            (false, _) => {}
        }
    }

    fn take(&mut self, usage: Option<Usage>) -> Result<CountSet> {
        let before = std::mem::replace(&mut self.taken, clock::now());
        let counts = self.counters.take(usage.as_ref(), self.taken - before)?;
        Ok(CountSet {
            counts,
            elapsed: self.taken - before,
            cpu: usage.map(|usage| (usage.user, usage.system)),
        })
    }
}

fn too_low(why: impl Display) {
    Notice::new("counts_too_low", format!("the counts are too low: {why}")).raise();
}

fn removed_at_set_uid() -> Uncounted {
    Uncounted::new(
        "the kernel removes counters from a set-uid or set-gid program",
        "running it as its owner, or -a",
    )
}
