//! The accounts, on made-up events.

use anyhow::Result;

use super::{Account, Accounts, Attribution, RecentCauses, WaitExplainer};
use crate::{
    runner::Runner,
    sketch::{Trace, call, file, ms, play, thread},
    sockets::Sockets,
};
use rtrace_model::{
    Event, EventSink, Nanos,
    ThreadActivity::{Blocked, MajorFault, Runnable, User},
    Tid,
};

/// The smallest analysis that keeps accounts with their causes.
#[derive(Default)]
struct Analysis {
    accounts: Accounts<(Attribution, RecentCauses)>,
    explainer: WaitExplainer,
}

impl Analysis {
    fn play(&mut self, script: impl FnOnce(&mut Trace<'_>)) {
        play(self, 0, script);
    }

    fn of(&mut self, tid: u32) -> &mut Account<(Attribution, RecentCauses)> {
        self.accounts.get_mut(Runner::Thread(Tid(tid))).unwrap()
    }
}

impl EventSink for &mut Analysis {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        let sockets: Sockets = Sockets::new(false);
        self.explainer.observe(event, &sockets);
        let (attribution, recent) = &mut self
            .accounts
            .charge(event, Default::default)
            .unwrap()
            .detail;
        recent.begin_event(event.began, event.ended);
        attribution.add(event, recent, &mut self.explainer, &sockets);
        Ok(())
    }

    fn finish(&mut self, _: Nanos, _: Nanos) -> Result<()> {
        Ok(())
    }
}

#[test]
fn each_runner_has_a_clock_of_its_own() {
    let (one, two, mut analysis) = (thread(1, 1), thread(1, 2), Analysis::default());
    analysis.play(|trace| {
        trace.attach(&one, 0);
        trace.attach(&two, 0);
        trace.preempt(&two, 10..30);
        trace.call(&one, 20..100, call("sync").blocked(50).runnable(5));
    });
    let mut times = |tid| {
        let clock = analysis.of(tid).clock;
        [clock.running, clock.runnable, clock.blocked]
    };
    assert_eq!(times(1), [100 - 55, 5, 50].map(ms));
    assert_eq!(times(2), [10, 20, 0].map(ms));
}

#[test]
fn each_bookmark_gets_the_time_after_it() {
    let (main, mut analysis) = (thread(1, 1), Analysis::default());
    let bookmark = |analysis: &mut Analysis| {
        let Account { clock, detail, .. } = analysis.of(1);
        detail.1.bookmark(clock, None)
    };
    analysis.play(|trace| trace.call(&main, 0..100, call("sync").blocked(100)));
    let first = bookmark(&mut analysis);
    analysis.play(|trace| trace.call(&main, 100..150, call("sync").blocked(40).runnable(10)));
    let second = bookmark(&mut analysis);
    analysis.play(|trace| trace.major_fault(&main, 170..200, 25, &file("data")));
    let Account { clock, detail, .. } = analysis.of(1);
    let times = |bookmark, wall| {
        let account = detail.1.account(clock, bookmark, ms(wall));
        [Blocked, Runnable, MajorFault, User].map(|it| account.time_of(it))
    };
    assert_eq!(times(first, 100), [40, 10, 30, 20].map(ms));
    assert_eq!(times(second, 50), [0, 0, 30, 20].map(ms));
}

#[test]
fn a_long_history_still_shows_what_a_thread_mostly_did() {
    let (main, mut analysis) = (thread(1, 1), Analysis::default());
    analysis.play(|trace| {
        trace.call(&main, 0..500, call("sync").blocked(500));
        for time in 500..600 {
            trace.call(&main, time..time + 1, call("fsync").blocked(1));
        }
    });
    let mostly = |from, to| {
        let episode = analysis.explainer.mostly(main.tid, ms(from), ms(to));
        episode.map(|it| (it.doing.reason.activity, it.doing.reason.call))
    };
    assert_eq!(mostly(0, 400), Some((Blocked, Some("sync"))));
    assert_eq!(mostly(590, 600), Some((Blocked, Some("fsync"))));
    assert_eq!(mostly(590, 700), Some((User, None)));
}
