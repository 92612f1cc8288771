//! `--why` on made-up events.

mod blame;
mod row_locks;
mod suspects;

use anyhow::Result;

use super::Why;
use crate::sketch::{SketchedCall, Trace, call, file, listener, ms, pipe, play, run, tcp, thread};
use rtrace_model::{
    Diagnosis, Event, EventSink, EventType, Finding, FoundThread, Nanos, Occupation, Relation,
    ReportPart, ReportSink, Task,
    ThreadActivity::{Blocked, Kernel, MajorFault, Runnable, User},
    Tid, TimeAccount, WaitObject, WaitPurpose, Waker,
};

#[derive(Default)]
struct Answer {
    /// In the order in which they were reported.
    accounts: Vec<(Tid, TimeAccount)>,
    diagnosis: Diagnosis,
}

impl Answer {
    fn of(&self, task: &Task) -> &TimeAccount {
        &self.accounts.iter().find(|it| it.0 == task.tid).unwrap().1
    }
}

impl EventSink for &mut Answer {
    fn event(&mut self, _: &Event<'_>) -> Result<()> {
        Ok(())
    }

    fn finish(&mut self, _: Nanos, _: Nanos) -> Result<()> {
        Ok(())
    }
}

impl ReportSink<TimeAccount> for &mut Answer {
    fn report(&mut self, part: &ReportPart<'_, TimeAccount>) -> Result<()> {
        self.accounts
            .push((part.task.unwrap().tid, part.body.clone()));
        Ok(())
    }
}

impl ReportSink<Diagnosis> for &mut Answer {
    fn report(&mut self, part: &ReportPart<'_, Diagnosis>) -> Result<()> {
        self.diagnosis = part.body.clone();
        Ok(())
    }
}

/// Runs the analysis, and checks that every account adds up to its wall time.
fn why(end: u64, script: impl FnOnce(&mut Trace<'_>)) -> Answer {
    let mut answer = Answer::default();
    play(Why::new(&run(), false, &mut answer), end, script);
    for (_, account) in &answer.accounts {
        let sum = account.items.iter().fold(ms(0), |sum, it| sum + it.time);
        assert_eq!(sum, account.wall);
    }
    answer
}

fn futex(address: u64, value: u64) -> SketchedCall {
    call("futex")
        .with("uaddr", address)
        .with("op", 0)
        .with("val", value)
}

/// A wait for a contended mutex.
fn lock(address: u64) -> SketchedCall {
    futex(address, 2)
}

fn found(task: &Task) -> FoundThread {
    FoundThread {
        pid: task.pid.0,
        tid: task.tid.0,
        comm: task.comm.0,
    }
}

#[test]
fn wall_time_is_split_by_what_the_thread_did() {
    let (main, data) = (thread(1, 1), file("data"));
    let answer = why(1000, |trace| {
        trace.attach(&main, 0);
        trace.call(
            &main,
            100..500,
            call("read").on(3, &data).blocked(300).runnable(30),
        );
        trace.preempt(&main, 600..650);
        trace.major_fault(&main, 700..800, 90, &data);
    });
    let account = answer.of(&main);
    assert_eq!(
        [Blocked, Runnable, Kernel, MajorFault, User].map(|it| account.time_of(it)),
        [300, 30 + 50, 400 - 330, 100, 1000 - 400 - 50 - 100].map(ms)
    );
    assert_eq!((account.blocked, account.runnable), (ms(300 + 90), ms(80)));
    assert_eq!(account.longest_runnable, ms(50));
    let read = &account.items[1].reason;
    assert_eq!((read.call, &read.object), (Some("read"), &data.object()));
}

#[test]
fn samples_divide_user_time_among_functions() {
    let main = thread(1, 1);
    let answer = why(400, |trace| {
        trace.attach(&main, 0);
        for (time, function) in [(1, "parse"), (2, "hash"), (3, "hash"), (4, "hash")] {
            trace.at(function).sample(&main, time);
        }
    });
    let sites = answer.of(&main).items[0].sites.iter();
    let sites = sites.map(|(site, time)| (site.frame().symbol.as_deref().unwrap(), *time));
    assert_eq!(
        Vec::from_iter(sites),
        [("hash", ms(300)), ("parse", ms(100))]
    );
}

#[test]
fn small_waits_on_many_files_are_summed() {
    let main = thread(1, 1);
    let answer = why(2000, |trace| {
        for index in 0..2000 {
            let read = call("read").on(3, &file(&index.to_string()));
            trace.call(&main, index..index + 1, read.blocked(1));
        }
    });
    let [all] = &answer.of(&main).items[..] else {
        panic!("one item is expected")
    };
    assert_eq!(
        (&all.reason.object, all.count),
        (&WaitObject::Several, 2000)
    );
}

#[test]
fn only_a_known_wait_for_work_is_idle() {
    let [acceptor, pooled, unknown, locked] = [2, 3, 4, 5].map(|tid| thread(1, tid));
    let answer = why(1000, |trace| {
        trace.hang(&acceptor, 0..1000, call("accept4").on(3, &listener(7, 80)));
        trace
            .at("ThreadPoolExecutor.getTask")
            .hang(&pooled, 0..1000, futex(0x10, 0));
        trace.hang(&unknown, 0..1000, futex(0x20, 0));
        trace.hang(&locked, 0..1000, lock(0x30));
    });
    assert_eq!(answer.of(&acceptor).occupation, Occupation::Idle);
    assert_eq!(answer.of(&pooled).occupation, Occupation::Idle);
    assert!(matches!(
        answer.of(&unknown).occupation,
        Occupation::Waiting(_)
    ));
    assert_eq!(answer.of(&locked).occupation, Occupation::Blocked);
    let diagnosis = &answer.diagnosis;
    assert_eq!(
        (diagnosis.idle.wall, diagnosis.busy.wall),
        (ms(2000), ms(1000))
    );
    let stuck = diagnosis.stuck.iter().map(|it| it.task.tid);
    assert_eq!(Vec::from_iter(stuck), [locked.tid, unknown.tid]);
}

#[test]
fn a_poll_delays_work_only_while_a_client_waits_for_its_reply() {
    let (main, client, epoll) = (thread(1, 1), tcp(7, 80, 40000), file("epoll"));
    let poll = |time| call("epoll_wait").on(3, &epoll).blocked(time);
    let answer = why(700, |trace| {
        trace.call(&main, 0..0, call("accept4").on(5, &listener(6, 80)));
        trace.call(&main, 0..100, poll(100));
        trace.call(&main, 100..100, call("read").on(4, &client).moving("?"));
        trace.call(&main, 100..300, poll(200));
        trace.call(&main, 300..300, call("write").on(4, &client).moving("!"));
        trace.call(&main, 300..700, poll(400));
    });
    let polls = &answer.of(&main).items[0];
    assert_eq!(polls.time_for(WaitPurpose::NewWork), ms(100 + 400));
    assert_eq!(polls.time_for(WaitPurpose::CurrentWork), ms(200));
}

#[test]
fn an_epoll_wait_is_charged_to_the_descriptor_that_ended_it() {
    let (main, epoll) = (thread(1, 1), file("epoll"));
    let (quiet, ready) = (tcp(7, 40000, 5432), tcp(8, 40001, 6379));
    let answer = why(100, |trace| {
        for (fd, socket, data) in [(4, &quiet, 44), (5, &ready, 55)] {
            let add = call("epoll_ctl").on(3, &epoll).on(fd, socket);
            trace.call(&main, 0..0, add.with("data", data));
        }
        let wait = call("epoll_wait").on(3, &epoll).with("data", 55);
        trace.call(&main, 0..100, wait.returning(1).blocked(100));
    });
    assert_eq!(answer.of(&main).items[0].reason.object, ready.object());
}

#[test]
fn a_chain_leads_through_a_lock_and_a_pipe_to_the_running_code() {
    let (waiter, holder, writer) = (thread(1, 1), thread(1, 2), thread(9, 9));
    let answer = why(100, |trace| {
        trace.attach(&writer, 0);
        trace.at("main;compress").sample(&writer, 50);
        let read = call("read").on(3, &pipe(7)).moving("x");
        trace.call(&holder, 0..90, read.blocked(90).woken_by(&writer));
        trace.call(&waiter, 0..100, lock(0x10).blocked(100).woken_by(&holder));
    });
    let wait = &answer.of(&waiter).items[0];
    assert_eq!(wait.wakers, [(Waker::Task(holder.clone()), ms(100))]);
    let chain = wait.chain();
    let links = chain.iter().map(|link| {
        let reason = &link.meanwhile.as_ref().unwrap().reason;
        (link.relation, link.task.tid, reason.activity)
    });
    assert_eq!(
        Vec::from_iter(links),
        [
            (Relation::Holder, holder.tid, Blocked),
            (Relation::Peer, writer.tid, User)
        ]
    );
    let site = chain[1].meanwhile.clone().unwrap().site.unwrap();
    assert_eq!(site.frame().symbol.as_deref(), Some("compress"));
}

#[test]
fn the_sender_of_a_signal_is_not_taken_for_the_holder_of_a_lock() {
    let (waiter, sender) = (thread(1, 1), thread(1, 2));
    let answer = why(100, |trace| {
        let wait = lock(0x10).failing(libc::EINTR);
        trace.call(&waiter, 0..100, wait.blocked(100).woken_by(&sender));
    });
    assert_eq!(answer.of(&waiter).items[0].chain(), []);
}

/// Two threads wait for each other's mutex, and the inspection finds the cycle at 60 ms.
fn deadlock(trace: &mut Trace<'_>, one: &Task, other: &Task) {
    trace.in_call(one, 0..50, lock(0x10));
    trace.in_call(other, 0..50, lock(0x20));
    let name = "accounts".into();
    trace.find(
        one,
        60,
        Finding::LockName {
            address: 0x10,
            name,
        },
    );
    let cycle = [one, other].map(|task| (Relation::Holder, found(task)));
    trace.find(one, 60, Finding::Deadlock(cycle.into()));
}

#[test]
fn a_deadlock_is_reported_with_the_lock_of_each_thread() {
    let (one, other) = (thread(1, 2), thread(1, 3));
    let answer = why(100, |trace| {
        deadlock(trace, &one, &other);
        trace.hang(&one, 0..100, lock(0x10));
        trace.hang(&other, 0..100, lock(0x20));
    });
    let [cycle] = &answer.diagnosis.deadlocks[..] else {
        panic!("one cycle is expected")
    };
    let locks = cycle
        .iter()
        .map(|(it, _)| (&it.reason.object, it.symbol.as_deref()));
    assert_eq!(
        Vec::from_iter(locks),
        [
            (&WaitObject::Lock(0x10), Some("accounts")),
            (&WaitObject::Lock(0x20), None)
        ]
    );
    assert!(answer.diagnosis.stuck.is_empty());
}

#[test]
fn a_cycle_that_a_timeout_breaks_is_no_deadlock() {
    let (one, other) = (thread(1, 2), thread(1, 3));
    let answer = why(100, |trace| {
        deadlock(trace, &one, &other);
        trace.call(&one, 0..80, lock(0x10).blocked(80).failing(libc::ETIMEDOUT));
    });
    assert!(answer.diagnosis.deadlocks.is_empty());
}

/// An event loop that spends `gap` ms in `fsync` between two polls.
fn event_loop(trace: &mut Trace<'_>, task: &Task, gap: u64) {
    let poll = || call("epoll_wait").on(3, &file("epoll")).blocked(10);
    trace.call(task, 0..10, poll());
    trace.call(
        task,
        10..10 + gap,
        call("fsync").on(4, &file("log")).blocked(gap),
    );
    trace.call(task, 10 + gap..20 + gap, poll());
}

#[test]
fn a_long_gap_between_polls_is_a_stall() {
    let stall = |gap| {
        let answer = why(20 + gap, |trace| event_loop(trace, &thread(1, 1), gap));
        let stall = answer.diagnosis.longest_stall;
        stall.map(|(_, length, meanwhile)| (length, meanwhile.reason.call))
    };
    assert_eq!(stall(200), Some((ms(200), Some("fsync"))));
    assert_eq!(stall(49), None);
}

#[test]
fn threads_that_share_an_epoll_instance_do_not_stall() {
    let answer = why(220, |trace| {
        trace.call(
            &thread(1, 2),
            0..0,
            call("epoll_wait").on(3, &file("epoll")),
        );
        event_loop(trace, &thread(1, 1), 200);
    });
    assert!(answer.diagnosis.longest_stall.is_none());
}

#[test]
fn only_losses_that_affect_the_accounts_are_counted() {
    let answer = why(100, |trace| {
        trace.lose(10, EventType::Wait, 3);
        trace.lose(20, EventType::Syscall, 4);
        trace.lose(30, EventType::Signal, 100);
        trace.lose(40, EventType::Task, 2);
    });
    assert_eq!(
        (answer.diagnosis.lost, answer.diagnosis.unfollowed),
        (3 + 4, 2)
    );
}

#[test]
fn an_account_ends_at_its_last_event_if_the_file_is_cut_off() {
    let main = thread(1, 1);
    let answer = why(1000, |trace| {
        trace.call(&main, 100..300, call("sync").blocked(200));
        trace.cut_off(1000);
    });
    assert!(answer.diagnosis.is_cut_off);
    assert_eq!(answer.of(&main).wall, ms(200));
}

#[test]
fn a_second_thread_keeps_its_account_across_an_exec() {
    let (main, second) = (thread(1, 1), thread(1, 2));
    let answer = why(1000, |trace| {
        trace.attach(&main, 0);
        trace.call(&second, 100..200, call("sync").blocked(100));
        trace.exec(&second, 300);
        trace.call(&main, 400..450, call("sync").blocked(50));
        trace.exit(&main, 500);
    });
    let accounts = answer
        .accounts
        .iter()
        .map(|(tid, it)| (*tid, it.wall, it.blocked));
    assert_eq!(
        Vec::from_iter(accounts),
        [
            (main.tid, ms(300), ms(0)),
            (main.tid, ms(500 - 100), ms(100 + 50))
        ]
    );
}
