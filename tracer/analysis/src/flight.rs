//! The flight recorder. It passes on nothing until a trigger fires, then passes on the events that
//! led up to it, and waits for the next trigger.

use std::{collections::VecDeque, os::unix::process::ExitStatusExt};

use anyhow::Result;

use crate::{accounts::WaitExplainer, filter::Filter, sockets::Sockets};
use rtrace_model::{
    CallOutcome, ControlFlag, Errno, Event, EventSink, EventType, Kind, LossSums, Nanos,
    OwnedEvent, Pid, Tid,
};

/// The signals that ask a process to end. Death by any other signal is a crash.
const ORDERLY: [i32; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGPIPE, libc::SIGTERM];
/// The signals that a thread causes by its own actions.
const FAULTS: [i32; 7] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGABRT,
    libc::SIGTRAP,
    libc::SIGSYS,
];
/// How many crashing processes are tracked at once.
const CRASHES: usize = 64;

#[derive(Clone, Debug)]
pub struct FlightSettings {
    /// How many events to keep, including the one that fires the trigger.
    pub last: usize,
    pub triggers: Vec<Trigger>,
}

impl FlightSettings {
    /// Whether a long syscall that only waited for new work is kept from firing a trigger. That takes
    /// every syscall, with its sockets described. A user who names some syscalls wants any of them.
    pub fn ignores_idle_waits(&self, filter: &Filter) -> bool {
        filter.calls.is_none()
            && self
                .triggers
                .iter()
                .any(|it| matches!(it, Trigger::Longer(_)))
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Trigger {
    Crash,
    Signal(u32),
    Errno(Errno),
    /// A call, fault or io_uring operation that takes longer than this.
    Longer(Nanos),
}

pub struct FlightRecorder<S> {
    settings: FlightSettings,
    dump: ControlFlag,
    events: VecDeque<OwnedEvent>,
    /// The losses since the last report. A loss may have hidden a trigger, so all are reported.
    losses: LossSums,
    crashes: VecDeque<Crash>,
    /// `None` unless idle waits are ignored.
    waits: Option<(Sockets, WaitExplainer)>,
    to_wall: u64,
    sink: S,
}

/// A thread that got a fault signal, and whose process may be about to die.
struct Crash {
    pid: Pid,
    tid: Tid,
    is_reported: bool,
}

impl<S: EventSink> FlightRecorder<S> {
    pub fn new(settings: FlightSettings, filter: &Filter, dump: ControlFlag, sink: S) -> Self {
        Self {
            waits: settings
                .ignores_idle_waits(filter)
                .then(|| (Sockets::new(true), WaitExplainer::default())),
            settings,
            dump,
            events: VecDeque::new(),
            losses: LossSums::default(),
            crashes: VecDeque::new(),
            to_wall: 0,
            sink,
        }
    }

    fn is_fired_by(&mut self, event: &Event<'_>) -> bool {
        let mut met = self
            .settings
            .triggers
            .iter()
            .filter(|it| it.is_met_by(event));
        let is_by_duration = met.clone().all(|it| matches!(it, Trigger::Longer(_)));
        let mut is_fired = met.next().is_some();
        if let Some((sockets, explainer)) = &mut self.waits {
            // A read that brings a request makes its thread serve, so its purpose is decided first.
            is_fired = is_fired && !(is_by_duration && explainer.is_idle_wait(event, sockets));
            sockets.observe(event);
            explainer.observe(event, sockets);
        }
        is_fired
    }

    fn note_crash(&mut self, pid: Pid, tid: Tid, is_reported: bool) {
        self.crashes.retain(|crash| crash.pid != pid);
        self.crashes.truncate(CRASHES);
        self.crashes.push_front(Crash {
            pid,
            tid,
            is_reported,
        });
    }

    /// Whether the event is only another thread dying with one that crashed. Hundreds of such
    /// events would push out those that led up to the crash.
    fn is_aftermath(&mut self, event: &Event<'_>) -> bool {
        let Some(task) = event.task else { return false };
        let crash = self.crashes.iter().find(|crash| crash.pid == task.pid);
        let is_bystander = crash.is_some_and(|crash| crash.tid != task.tid || crash.is_reported);
        if let Kind::Signal(signal) = event.kind
            && FAULTS.contains(&(signal.number as i32))
        {
            self.note_crash(task.pid, task.tid, false);
        } else if let Kind::Fork { pid, tid } = event.kind
            && pid.0 == tid.0
        {
            self.crashes.retain(|crash| crash.pid != pid);
        } else if let Kind::Syscall(syscall) = event.kind {
            if syscall.call.name.ends_with("sigreturn") && !is_bystander {
                self.crashes.retain(|crash| crash.pid != task.pid);
            }
            return is_bystander && syscall.outcome == CallOutcome::Unfinished;
        } else if let Kind::Exit(exit) = event.kind
            && exit.status.signal().is_some()
        {
            // If the crashed thread's exit never came, the last thread's exit is reported instead.
            if is_bystander && (!exit.ends_process || crash.is_some_and(|crash| crash.is_reported))
            {
                return true;
            }
            self.note_crash(task.pid, task.tid, true);
        }
        false
    }

    fn report_losses(&mut self, time: Nanos) -> Result<()> {
        let wall = Nanos(time.0.wrapping_add(self.to_wall));
        let mut losses = self.losses.0.drain(..);
        losses.try_for_each(|lost| {
            self.sink
                .event(&Event::about_the_trace(time, wall, Kind::Lost(lost)))
        })
    }

    fn report(&mut self, now: Nanos) -> Result<()> {
        self.events
            .drain(..)
            .try_for_each(|kept| kept.replay(|event| self.sink.event(event)))?;
        self.report_losses(now)
    }
}

impl Trigger {
    fn is_met_by(self, event: &Event<'_>) -> bool {
        let kind = event.kind;
        match self {
            Self::Crash => {
                matches!(kind, Kind::Exit(exit) if exit.status.signal().is_some_and(|it| !ORDERLY.contains(&it)))
            }
            Self::Signal(number) => matches!(kind, Kind::Signal(signal) if signal.number == number),
            Self::Errno(errno) => kind.operation().is_some_and(|it| it.errno == Some(errno)),
            Self::Longer(limit) => {
                // A long wait lies within a syscall or a fault, whose own event follows.
                let counts = |it: EventType| it.has_duration() && it != EventType::Wait;
                event.ended - event.began > limit
                    && kind.event_type().is_some_and(counts)
                    && !matches!(kind, Kind::Syscall(syscall) if syscall.outcome == CallOutcome::Detached)
            }
        }
    }
}

impl<S: EventSink> EventSink for FlightRecorder<S> {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        self.to_wall = event.wall.0.wrapping_sub(event.began.0);
        if let Kind::Lost(lost) = event.kind {
            self.losses.add(lost);
            return Ok(());
        }
        if self.is_aftermath(event) {
            return Ok(());
        }
        let is_full = self.events.len() >= self.settings.last;
        let mut kept = self.events.pop_front_if(|_| is_full).unwrap_or_default();
        kept.keep(event);
        self.events.push_back(kept);
        if self.is_fired_by(event) {
            self.report(event.ended)?;
        }
        Ok(())
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        // Events arrive later than SIGUSR2 does, so wait until they have caught up with it.
        if self.dump.take_if_set_by(now) {
            self.report(now)?;
        }
        self.sink.pause(now)
    }

    fn finish(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        let reported = if self.dump.take() {
            self.report(now)
        } else {
            self.report_losses(now)
        };
        reported.and(self.sink.finish(now, wall))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sketch::{Collected, Trace, call, file, listener, ms, play, tcp, thread};

    /// Records the last three events.
    fn record(trigger: Trigger, script: impl FnOnce(&mut Trace<'_>)) -> Collected {
        let settings = FlightSettings {
            last: 3,
            triggers: vec![trigger],
        };
        let mut shown = Collected::default();
        let recorder = FlightRecorder::new(
            settings,
            &Filter::default(),
            ControlFlag::default(),
            &mut shown,
        );
        play(recorder, 1000, script);
        shown
    }

    #[test]
    fn a_trigger_shows_the_last_events_and_the_losses_before_it() {
        let main = thread(1, 1);
        let shown = record(Trigger::Longer(ms(50)), |trace| {
            trace.lose(0, EventType::Syscall, 7);
            for span in [0..10, 10..60, 60..70, 70..121, 121..130] {
                trace.call(&main, span, call("sync"));
            }
        });
        assert_eq!(
            shown.events,
            [60, 70, 121].map(|it| (EventType::Syscall, it))
        );
        assert_eq!(Vec::from_iter(shown.losses.iter().map(|it| it.count)), [7]);
    }

    #[test]
    fn a_wait_for_new_work_does_not_fire_a_trigger() {
        let (main, worker, client) = (thread(1, 1), thread(1, 2), tcp(7, 80, 40000));
        let park = || call("futex").with("uaddr", 8).with("op", 0).with("val", 0);
        let shown = record(Trigger::Longer(ms(50)), |trace| {
            trace.in_call(&worker, 0..90, park());
            trace.call(&main, 0..100, call("accept4").on(3, &listener(6, 80)));
            trace.call(&worker, 0..100, park());
            trace.call(&worker, 100..200, call("read").on(4, &client).moving("?"));
            trace.call(&worker, 200..300, park());
            trace.call(&worker, 300..300, call("write").on(4, &client).moving("!"));
            trace.call(&worker, 300..400, call("clock_nanosleep"));
            trace.call(&main, 100..500, call("epoll_wait").on(5, &file("epoll")));
        });
        let ends = Vec::from_iter(shown.events.iter().map(|(_, ended)| *ended));
        assert_eq!(ends, [100, 200, 300]);
    }

    #[test]
    fn a_crash_is_reported_once_and_an_orderly_end_not_at_all() {
        let shown = |signal| {
            let script = |trace: &mut Trace<'_>| {
                trace.kill(&thread(1, 2), 10, signal);
                trace.kill(&thread(1, 1), 20, signal);
            };
            record(Trigger::Crash, script).events
        };
        assert_eq!(shown(libc::SIGSEGV), [(EventType::Exit, 10)]);
        assert_eq!(shown(libc::SIGTERM), []);
    }
}
