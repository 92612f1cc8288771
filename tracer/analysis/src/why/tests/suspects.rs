//! The GIL, monitors, garbage collections and throttling.

use super::{found, futex, why};
use crate::sketch::{SketchedCall, Trace, call, ms, thread};
use rtrace_model::{
    AccountedCause, Comm, Finding, InterpreterLockPlace, Relation, Suspect, Task, ThreadActivity,
    TimeAccount,
};

const GIL: u64 = 1000;

fn cause(account: &TimeAccount, suspect: Suspect) -> Option<&AccountedCause> {
    let mut items = account.items.iter();
    items.find(|it| it.reason.suspect() == Some(suspect))
}

fn holder(account: &TimeAccount, suspect: Suspect) -> Option<u32> {
    Some(cause(account, suspect).unwrap().chain().first()?.task.tid.0)
}

fn find_gil(trace: &mut Trace<'_>, task: &Task) {
    let (whole, condition) = (GIL..GIL + 208, GIL + 32..GIL + 80);
    let place = InterpreterLockPlace { whole, condition };
    trace.find(task, 0, Finding::InterpreterLock(place));
}

fn on_gil(operation: i32, value: u64) -> SketchedCall {
    let call = call("futex").with("uaddr", GIL + 72);
    call.with("op", operation as u64).with("val", value)
}

/// The thread's waits for the GIL time out, one after another, for all of `span`.
fn time_out(trace: &mut Trace<'_>, task: &Task, span: std::ops::Range<u64>) {
    for from in span.step_by(5) {
        let wait = on_gil(libc::FUTEX_WAIT_BITSET, 0).blocked(5);
        trace.call(task, from..from + 5, wait.failing(libc::ETIMEDOUT));
    }
}

#[test]
fn waits_for_the_gil_that_time_out_are_charged_to_the_thread_that_releases_it() {
    let [waiter, hog, next] = [1, 2, 3].map(|tid| thread(1, tid));
    let answer = why(103, |trace| {
        find_gil(trace, &waiter);
        trace.attach(&hog, 0);
        trace.at("main;parse").sample(&hog, 0);
        time_out(trace, &waiter, 0..100);
        // A third thread gets the lock first, and only that one wakes the waiter.
        trace.call(&hog, 100..100, on_gil(libc::FUTEX_WAKE, 1));
        let wait = on_gil(libc::FUTEX_WAIT_BITSET, 0).blocked(3);
        trace
            .at("main;handle")
            .call(&waiter, 100..103, wait.woken_by(&next));
    });
    let gil = cause(answer.of(&waiter), Suspect::InterpreterLock).unwrap();
    assert_eq!((gil.time, gil.site()), (ms(103), None));
    let link = &gil.chain()[0];
    let site = link.meanwhile.as_ref().unwrap().site.as_ref().unwrap();
    assert_eq!(
        (link.task.tid, site.frame().symbol.as_deref()),
        (hog.tid, Some("parse"))
    );
}

#[test]
fn a_holder_that_is_often_preempted_still_has_its_place() {
    let [waiter, hog] = [1, 2].map(|tid| thread(1, tid));
    let answer = why(100, |trace| {
        find_gil(trace, &waiter);
        trace.attach(&hog, 0);
        let hand_over = |trace: &mut Trace<'_>, span: std::ops::Range<u64>| {
            let end = span.end;
            time_out(trace, &waiter, span);
            trace.call(&hog, end..end, on_gil(libc::FUTEX_WAKE, 1));
            trace.call(&waiter, end..end, call("getppid"));
        };
        trace.at("main;parse").sample(&hog, 20);
        hand_over(trace, 0..45);
        trace.at("main;parse").preempt(&hog, 45..80);
        hand_over(trace, 45..80);
        trace.call(&hog, 80..100, call("nanosleep").blocked(20));
        hand_over(trace, 80..100);
    });
    let gil = cause(answer.of(&waiter), Suspect::InterpreterLock).unwrap();
    let doing = gil.chain()[0].meanwhile.clone().unwrap();
    let site = doing.site.unwrap();
    assert_eq!(
        (doing.reason.activity, site.frame().symbol.as_deref()),
        (ThreadActivity::User, Some("parse"))
    );
}

#[test]
fn the_gil_has_no_holder_unless_one_thread_had_it_for_most_of_the_wait() {
    let [waiter, first, second, third] = [1, 2, 3, 4].map(|tid| thread(1, tid));
    let answer = why(90, |trace| {
        find_gil(trace, &waiter);
        for (from, holder) in [(0, &first), (30, &second), (60, &third)] {
            time_out(trace, &waiter, from..from + 30);
            trace.call(holder, from + 30..from + 30, on_gil(libc::FUTEX_WAKE, 1));
        }
    });
    assert_eq!(holder(answer.of(&waiter), Suspect::InterpreterLock), None);
}

fn find_at_monitor(trace: &mut Trace<'_>, waiter: &Task, time: u64, address: u64, owner: &Task) {
    trace.find(waiter, time, Finding::AwaitsMonitor { address });
    let (call, on) = (Some("futex".into()), Some((Relation::Holder, found(owner))));
    trace.find(waiter, time, Finding::Blocked { call, on });
}

#[test]
fn a_long_wait_for_a_monitor_has_its_owner_though_a_newer_waiter_was_inspected_first() {
    let [owner, old, new] = [1, 2, 3].map(|tid| thread(1, tid));
    let answer = why(900, |trace| {
        trace.in_call(&old, 0..50, futex(8, 0));
        trace.in_call(&new, 700..750, futex(16, 0));
        find_at_monitor(trace, &new, 800, 64, &owner);
        find_at_monitor(trace, &old, 801, 64, &owner);
        trace.hang(&old, 0..900, futex(8, 0));
    });
    assert_eq!(holder(answer.of(&old), Suspect::Monitor), Some(1));
}

#[test]
fn a_cycle_of_monitors_that_is_found_between_two_timed_waits_outlasts_the_next_timeout() {
    let [one, other] = [1, 2].map(|tid| thread(1, tid));
    let timed_out = || futex(8, 0).blocked(100).failing(libc::ETIMEDOUT);
    let answer = why(300, |trace| {
        trace.in_call(&other, 0..50, futex(16, 0));
        trace.call(&one, 0..100, timed_out());
        find_at_monitor(trace, &one, 110, 64, &other);
        find_at_monitor(trace, &other, 110, 128, &one);
        let cycle = [&one, &other].map(|task| (Relation::Holder, found(task)));
        trace.find(&one, 110, Finding::Deadlock(cycle.into()));
        trace.in_call(&one, 100..150, futex(8, 0));
        trace.call(&one, 100..200, timed_out());
    });
    let [cycle] = &answer.diagnosis.deadlocks[..] else {
        panic!("one cycle is expected")
    };
    let suspects = Vec::from_iter(cycle.iter().map(|(it, _)| it.reason.suspect()));
    assert_eq!(suspects, [Some(Suspect::Monitor); 2]);
}

#[test]
fn a_thread_that_only_passed_a_monitor_on_is_not_its_owner() {
    let [owner, first, second, unseen] = [1, 2, 3, 4].map(|tid| thread(1, tid));
    let answer = why(900, |trace| {
        for waiter in [&first, &second] {
            trace.in_call(waiter, 0..50, futex(8, 0));
            find_at_monitor(trace, waiter, 60, 64, &owner);
        }
        trace.call(&first, 0..200, futex(8, 0).blocked(200).woken_by(&owner));
        trace.call(&second, 0..900, futex(8, 0).blocked(900).woken_by(&unseen));
    });
    assert_eq!(holder(answer.of(&first), Suspect::Monitor), Some(1));
    assert_eq!(holder(answer.of(&second), Suspect::Monitor), None);
}

#[test]
fn a_wait_that_the_vm_thread_ends_is_a_pause_and_not_the_lines() {
    let (worker, comm) = (thread(1, 1), Comm(*b"VM Thread\0\0\0\0\0\0\0"));
    let vm = Task {
        comm,
        ..thread(1, 2)
    };
    let answer = why(100, |trace| {
        let wait = futex(8, 2).blocked(100).woken_by(&vm);
        trace.at("main;handle").call(&worker, 0..100, wait);
    });
    let pause = cause(answer.of(&worker), Suspect::Collection).unwrap();
    assert_eq!(
        (pause.time, pause.site(), pause.chain().len()),
        (ms(100), None, 0)
    );
}

/// The account of a thread that ran for `wall` ms. Three of its four samples, of 25 ms each, are in
/// a collector.
fn mostly_collecting(wall: u64) -> TimeAccount {
    let main = thread(1, 1);
    let answer = why(wall, |trace| {
        trace
            .at("main.main;main.parse")
            .sample_for(&main, 0, ms(25));
        for time in 1..4 {
            trace
                .at("main.main;main.build;runtime.gcAssistAlloc")
                .sample_for(&main, time, ms(25));
        }
    });
    answer.of(&main).clone()
}

#[test]
fn time_that_no_sample_stands_for_is_not_charged_to_a_collection() {
    let account = mostly_collecting(300);
    assert_eq!(cause(&account, Suspect::Collection).unwrap().time, ms(75));
}

#[test]
fn samples_in_a_collector_are_not_charged_to_the_line_that_allocated() {
    let [collection, own] = &mostly_collecting(100).items[..] else {
        panic!()
    };
    assert_eq!(
        (collection.reason.suspect(), collection.time),
        (Some(Suspect::Collection), ms(75))
    );
    let site = own.site().unwrap().frame().symbol.as_deref();
    assert_eq!((own.time, site), (ms(25), Some("main.parse")));
}

#[test]
fn a_wait_for_a_cpu_is_split_between_the_quota_and_the_crowd() {
    let main = thread(1, 1);
    let answer = why(100, |trace| trace.throttle(&main, 0..100, 70));
    let account = answer.of(&main);
    assert_eq!(cause(account, Suspect::Throttling).unwrap().time, ms(70));
    assert_eq!(account.time_of(ThreadActivity::Runnable), ms(100));
}
