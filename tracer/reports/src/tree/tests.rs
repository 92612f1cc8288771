//! Tests with made-up events, for trees that a real program cannot produce reliably.

use std::{os::unix::process::ExitStatusExt, process::ExitStatus};

use anyhow::Result;

use super::{
    builder::{TreeBuilder, TreeSettings},
    process::{ProcessLife, ProcessOutcome, ProcessTotals, ProcessTree},
};
use rtrace_model::{
    Abi, CpuReading, Event, EventSink, EventType, Exit, Fact, Kind, LossCause, Lost, Nanos, Pid,
    ProcessFact, ReportPart, ReportSink, Run, Task, Tid, Words,
};

#[derive(Default)]
struct Passed {
    lives: Vec<ProcessLife>,
    /// Each row's depth and count.
    rows: Vec<(usize, u64)>,
    totals: ProcessTotals,
    evicted: u64,
    has_gaps: bool,
}

impl ReportSink<ProcessLife> for Passed {
    fn report(&mut self, part: &ReportPart<'_, ProcessLife>) -> Result<()> {
        self.lives.push(part.body.clone());
        Ok(())
    }
}

impl ReportSink<ProcessTree> for Passed {
    fn report(&mut self, part: &ReportPart<'_, ProcessTree>) -> Result<()> {
        let (tree, rows) = (part.body, part.body.rows.iter());
        self.rows = rows.map(|it| (it.depth, it.totals.count)).collect();
        (self.totals, self.evicted) = (tree.totals, tree.evicted.count);
        self.has_gaps = tree.has_gaps;
        Ok(())
    }
}

impl EventSink for Passed {
    fn event(&mut self, _: &Event<'_>) -> Result<()> {
        Ok(())
    }

    fn finish(&mut self, _: Nanos, _: Nanos) -> Result<()> {
        Ok(())
    }
}

/// Feeds events to a `TreeBuilder`, one millisecond apart.
struct Script {
    tree: TreeBuilder<Passed>,
    now: Nanos,
}

impl Script {
    /// Starts a script in which process 1 is running.
    fn new() -> Self {
        let run = Run {
            id: String::new(),
            host: String::new(),
            kernel: String::new(),
            abi: Abi::NATIVE,
            began: Nanos(0),
            wall: Nanos(0),
            sampled: Vec::new(),
            tracepoints: Vec::new(),
            sources: None,
        };
        let mut script = Self {
            tree: TreeBuilder::new(&run, TreeSettings::default(), Passed::default()),
            now: Nanos(0),
        };
        script.exec(1, b"make\0");
        script
    }

    fn send(&mut self, pid: Option<u32>, kind: Kind<'_>) {
        self.now += Nanos(1_000_000);
        let task = pid.map(|pid| Task {
            pid: Pid(pid),
            tid: Tid(pid),
            ..Task::default()
        });
        let event = Event {
            task: task.as_ref(),
            ..Event::about_the_trace(self.now, self.now, kind)
        };
        self.tree.event(&event).unwrap();
    }

    fn fork(&mut self, parent: u32, child: u32) {
        let (pid, tid) = (Pid(child), Tid(child));
        self.send(Some(parent), Kind::Fork { pid, tid });
        self.send(Some(child), Kind::Fact(Fact::TaskExists));
    }

    fn exec(&mut self, pid: u32, bytes: &[u8]) {
        let (path, former, is_cut) = (&[][..], None, false);
        self.send(Some(pid), Kind::Exec { path, former });
        let (pid, words) = (Pid(pid), Words { bytes, is_cut });
        self.send(
            None,
            Kind::Fact(Fact::Process(ProcessFact::Runs { pid, words })),
        );
    }

    fn exit(&mut self, pid: u32, code: i32) {
        let exit = Exit {
            status: ExitStatus::from_raw(code << 8),
            successor: None,
            ends_process: true,
        };
        self.send(Some(pid), Kind::Exit(exit));
    }

    fn cpu(&mut self, pid: u32, when: CpuReading, nanos: u64) {
        let (pid, tid, total) = (Pid(pid), Tid(pid), Nanos(nanos));
        self.send(
            None,
            Kind::Fact(Fact::Process(ProcessFact::CpuTime {
                pid,
                tid,
                total,
                when,
            })),
        );
    }

    fn lose(&mut self, kind: EventType) {
        let (count, cause) = (1, LossCause::Full);
        self.send(None, Kind::Lost(Lost { kind, count, cause }));
    }

    fn finish(mut self) -> Passed {
        self.tree.finish(self.now + Nanos(1), self.now).unwrap();
        self.tree.sink
    }
}

#[test]
fn a_pid_that_is_used_again_is_another_process() {
    let mut script = Script::new();
    script.fork(1, 2);
    script.cpu(2, CpuReading::Last, 100);
    script.exit(2, 3);
    script.fork(1, 2);
    script.cpu(2, CpuReading::Settled, 150);
    script.exec(2, b"cc\0");
    // Reuse the pid without an exit for its previous process.
    script.fork(1, 2);
    script.cpu(2, CpuReading::Last, 7);
    script.exit(2, 0);
    let ended = |code| ProcessOutcome::Ended(ExitStatus::from_raw(code));
    let lives = script.finish().lives;
    let found = lives[1..].iter().map(|it| (it.outcome, it.cpu, it.execs));
    let expected = [
        (ended(3 << 8), Some(Nanos(150)), 0),
        (ProcessOutcome::Unknown, None, 1),
        (ended(0), Some(Nanos(7)), 0),
    ];
    assert_eq!(Vec::from_iter(found), expected);
}

#[test]
fn what_a_loss_may_have_hidden_is_unknown() {
    let tree = |lost: Option<EventType>| {
        let mut script = Script::new();
        script.fork(1, 2);
        lost.into_iter().for_each(|kind| script.lose(kind));
        let Passed {
            lives, has_gaps, ..
        } = script.finish();
        (lives[1].command.is_some(), lives[1].outcome, has_gaps)
    };
    assert_eq!(tree(None), (true, ProcessOutcome::Running, false));
    assert_eq!(tree(Some(EventType::Syscall)), tree(None));
    assert_eq!(
        tree(Some(EventType::Exec)),
        (false, ProcessOutcome::Running, true)
    );
    assert_eq!(
        tree(Some(EventType::Exit)),
        (true, ProcessOutcome::Unknown, true)
    );
}

#[test]
fn without_room_the_shortest_successes_go_on_early_and_none_is_dropped() {
    const CHILDREN: u32 = 20_000;
    let (mut script, long) = (Script::new(), [b'x'; 4096]);
    script.fork(1, 2);
    script.fork(2, 3);
    script.exit(2, 0);
    for child in 0..CHILDREN {
        script.fork(3, 10 + child);
        script.exec(10 + child, &long);
        script.exit(10 + child, (child == 5).into());
    }
    let early = script.tree.sink.lives.len() as u64;
    assert!(early > 1000);
    let passed = script.finish();
    let all = u64::from(CHILDREN) + 3;
    assert_eq!((passed.lives.len() as u64, passed.totals.count), (all, all));
    assert_eq!(passed.evicted, early);
    let (gone, kept) = passed.lives.split_at(early as usize);
    assert!(
        gone.iter()
            .all(|it| it.is_critical.is_none() && !it.has_failed())
    );
    assert!(kept.iter().any(ProcessLife::has_failed));
    // Process 2 was evicted, so its child is directly under process 1.
    assert_eq!(passed.rows[..2], [(0, 1), (1, 1)]);
    assert_eq!(
        passed.rows.iter().map(|row| row.1).sum::<u64>(),
        all - early
    );
}

#[test]
fn a_wait_that_was_not_seen_is_a_guess_and_so_is_all_that_it_leads_to() {
    let mut script = Script::new();
    let woke = |script: &mut Script, pid, waiter| {
        let fact = ProcessFact::ExitWoke {
            pid: Pid(pid),
            waiter: Pid(waiter),
            was_waiting_for_child: true,
        };
        script.send(None, Kind::Fact(Fact::Process(fact)));
    };
    script.fork(1, 2);
    script.fork(2, 3);
    script.exit(3, 0);
    woke(&mut script, 3, 2);
    script.exit(2, 0);
    // Process 4 wakes nobody, but ends so soon after process 5 that either may be the awaited one.
    script.fork(1, 4);
    script.fork(1, 5);
    script.exit(5, 0);
    woke(&mut script, 5, 1);
    script.exit(4, 0);
    script.fork(1, 6);
    script.exit(6, 0);
    woke(&mut script, 6, 1);
    // Process 7 is a background job, and the trace ends while process 1 waits for process 8.
    script.fork(1, 7);
    script.fork(1, 8);
    script.exit(7, 0);
    woke(&mut script, 7, 1);
    let lives = script.finish().lives;
    let marks = lives
        .iter()
        .map(|it| (it.is_critical == Some(true), it.is_guessed));
    let (seen, guessed, off) = ((true, false), (true, true), (false, false));
    assert_eq!(
        Vec::from_iter(marks),
        [seen, guessed, guessed, off, guessed, seen, off, off]
    );
}

#[test]
fn a_chain_of_any_depth_fits_a_screen() {
    const DEPTH: u32 = 20_000;
    let mut script = Script::new();
    (1..DEPTH).for_each(|pid| script.fork(pid, pid + 1));
    (1..=DEPTH).rev().for_each(|pid| script.exit(pid, 1));
    let passed = script.finish();
    assert!(passed.rows.len() <= 40);
    assert_eq!(
        passed.rows.iter().map(|row| row.1).sum::<u64>(),
        u64::from(DEPTH)
    );
    assert!(passed.lives.iter().all(|it| it.is_critical == Some(true)));
}

#[test]
fn processes_that_name_each_other_as_parents_are_still_shown() {
    let mut script = Script::new();
    for (pid, parent) in [(2, 3), (3, 2), (4, 4)] {
        script.send(Some(pid), Kind::Fact(Fact::TaskExists));
        let words = Words {
            bytes: b"",
            is_cut: false,
        };
        let (pid, parent) = (Pid(pid), Some(Pid(parent)));
        script.send(
            None,
            Kind::Fact(Fact::Process(ProcessFact::Found { pid, parent, words })),
        );
    }
    assert_eq!(script.finish().rows, [(0, 1), (0, 1), (1, 1), (0, 1)]);
}
