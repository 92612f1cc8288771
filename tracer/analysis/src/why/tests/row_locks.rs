//! A database's backends, and their waits for row locks.

use super::{found, why};
use crate::sketch::{SketchedCall, Trace, call, listener, ms, tcp, thread};
use rtrace_model::{Comm, Finding, RowHolder, RowWait, Suspect, Task};

fn on_latch() -> SketchedCall {
    call("epoll_wait")
}

/// An inspection from `from` to `to`, of a wait that began at 0. `holder` has the time since which it
/// has had the row, and whether the waiter is first in line.
fn inspect(trace: &mut Trace<'_>, waiter: &Task, [from, to]: [u64; 2], holder: (&Task, u64, bool)) {
    let wait = RowWait {
        call: Some("epoll_wait".into()),
        read_from_ns: ms(from).0,
        since_ns: Some(ms(0).0),
        holder: Some(RowHolder {
            process: found(holder.0),
            since_ns: ms(holder.1).0,
            ends_wait: holder.2,
        }),
    };
    trace.find(waiter, to, Finding::AwaitsRow(wait));
}

/// The holder that is named for a wait of 1000 ms, which `inspections` may show to be for a row.
fn holder_named(inspections: impl FnOnce(&mut Trace<'_>, &Task)) -> Option<Option<u32>> {
    let (waiter, waker) = (thread(1, 1), thread(9, 9));
    let answer = why(1100, |trace| {
        trace.in_call(&waiter, 100..150, on_latch());
        inspections(trace, &waiter);
        trace.call(
            &waiter,
            100..1100,
            on_latch().blocked(1000).woken_by(&waker),
        );
    });
    let mut causes = answer.of(&waiter).items.iter();
    let cause = causes.find(|it| it.reason.suspect() == Some(Suspect::RowLock))?;
    Some(cause.chain().first().map(|it| it.task.pid.0))
}

#[test]
fn a_holder_is_named_only_if_it_had_the_row_for_most_of_the_wait() {
    let (one, other) = (thread(2, 2), thread(3, 3));
    let first_in_line = holder_named(|trace, it| inspect(trace, it, [160, 161], (&one, 0, true)));
    assert_eq!(first_in_line, Some(Some(2)));
    let seen_briefly = holder_named(|trace, it| inspect(trace, it, [160, 161], (&one, 0, false)));
    assert_eq!(seen_briefly, Some(None));
    let changed_hands = holder_named(|trace, it| {
        inspect(trace, it, [800, 801], (&one, 0, false));
        inspect(trace, it, [1000, 1001], (&other, 850, false));
    });
    assert_eq!(changed_hands, Some(Some(2)));
}

#[test]
fn an_inspection_counts_only_for_a_syscall_that_spans_it() {
    let holder = thread(2, 2);
    let began_earlier = holder_named(|trace, it| inspect(trace, it, [90, 160], (&holder, 0, true)));
    assert_eq!(began_earlier, None);
    let waiter = thread(1, 1);
    let answer = why(300, |trace| {
        trace.in_call(&waiter, 0..50, on_latch());
        inspect(trace, &waiter, [60, 61], (&holder, 0, true));
        trace.call(&waiter, 0..100, on_latch().blocked(100));
        trace.call(&waiter, 100..300, on_latch().blocked(200));
    });
    let causes = answer.of(&waiter).items.iter();
    let for_rows = causes.filter(|it| it.reason.suspect() == Some(Suspect::RowLock));
    assert_eq!(Vec::from_iter(for_rows.map(|it| it.time)), [ms(100)]);
}

#[test]
fn one_late_look_at_an_untraced_backend_covers_its_wait() {
    let (client, backend, holder) = (thread(1, 1), thread(2, 2), thread(3, 3));
    let chain_if_held_since = |since| {
        let answer = why(1000, |trace| {
            let process = found(&backend);
            trace.find(&client, 0, Finding::Peer { inode: 7, process });
            inspect(trace, &backend, [900, 901], (&holder, since, false));
            let read = call("read").on(4, &tcp(7, 40000, 5432)).moving("!");
            trace.call(&client, 0..1000, read.blocked(1000));
        });
        let chain = answer.of(&client).items[0].chain();
        let doing = chain[0].meanwhile.as_ref().unwrap();
        assert_eq!(doing.reason.suspect(), Some(Suspect::RowLock));
        Vec::from_iter(chain.iter().map(|it| it.task.pid.0))
    };
    assert_eq!(chain_if_held_since(0), [2, 3]);
    assert_eq!(chain_if_held_since(890), [2]);
}

#[test]
fn a_backend_whose_epoll_instance_was_not_inspected_still_works_for_its_client() {
    let (client, mut backend, holder) = (thread(1, 1), thread(2, 2), thread(3, 3));
    backend.comm = Comm(*b"postgres\0\0\0\0\0\0\0\0");
    let answer = why(1000, |trace| {
        trace.call(&backend, 0..1, call("accept4").on(3, &listener(6, 5432)));
        let read = |fd, socket: &_| call("read").on(fd, socket).moving("!");
        trace.call(&backend, 1..2, read(4, &tcp(8, 5432, 40000)));
        trace.in_call(&backend, 2..52, on_latch());
        inspect(trace, &backend, [60, 61], (&holder, 0, true));
        trace.call(&backend, 2..990, on_latch().blocked(988));
        trace.call(
            &client,
            0..1000,
            read(4, &tcp(7, 40000, 5432)).blocked(1000),
        );
    });
    let chain = answer.of(&client).items[0].chain();
    assert_eq!(Vec::from_iter(chain.iter().map(|it| it.task.pid.0)), [2, 3]);
}

#[test]
fn a_sample_explains_the_short_wait_that_it_fell_in() {
    let (waiter, holder) = (thread(1, 1), thread(2, 2));
    let answer = why(60, |trace| {
        trace.call(&waiter, 0..10, on_latch().blocked(10));
        inspect(trace, &waiter, [15, 16], (&holder, 0, true));
        trace.call(&waiter, 10..30, on_latch().blocked(20));
        // This one began in one syscall and ended in the next.
        inspect(trace, &waiter, [29, 31], (&holder, 0, true));
        trace.call(&waiter, 30..60, on_latch().blocked(30));
    });
    let causes = answer.of(&waiter).items.iter();
    let for_rows = causes.filter(|it| it.reason.suspect() == Some(Suspect::RowLock));
    let found = for_rows.map(|it| (it.time, it.chain()[0].task.pid.0));
    assert_eq!(Vec::from_iter(found), [(ms(20), 2)]);
}

#[test]
fn a_wait_that_began_after_the_trace_is_not_its_last_syscall() {
    let waiter = thread(1, 1);
    let answer = why(100, |trace| {
        let wait = RowWait {
            call: None,
            read_from_ns: ms(130).0,
            since_ns: Some(ms(120).0),
            holder: None,
        };
        trace.find(&waiter, 100, Finding::AwaitsRow(wait));
        trace.hang(&waiter, 0..100, on_latch());
    });
    let cause = &answer.of(&waiter).items[0];
    assert_eq!(
        (cause.reason.call, cause.reason.suspect()),
        (Some("epoll_wait"), None)
    );
}
