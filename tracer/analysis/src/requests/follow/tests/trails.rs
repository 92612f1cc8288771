//! Parents in event loops, hand-offs between threads, and many small requests.

use super::*;
use rtrace_model::ThreadActivity;

#[test]
fn an_event_loop_gives_each_of_two_requests_its_own_child_and_upstream() {
    let shown = serve("app", |trace, it| {
        it.requests(trace, 0, &[ONE, UP, TWO, OTHER_UP]);
        it.sleep(trace, 0..300, OTHER_UP);
        it.replies(trace, 300, &[OTHER_UP, TWO]);
        it.sleep(trace, 300..500, UP);
        it.replies(trace, 500, &[UP]);
        trace.at("render").sample(&it.main, 550);
        it.replies(trace, 600, &[ONE]);
    });
    assert_eq!(
        [UP, OTHER_UP].map(|it| parent(&shown, it)),
        [Some(ONE), Some(TWO)]
    );
    let (one, two) = (causes(on(&shown, ONE)), causes(on(&shown, TWO)));
    assert_eq!((one[0].time, pids(&one[0])), (ms(500), vec![8]));
    assert_eq!((two[0].time, pids(&two[0])), (ms(300), vec![9]));
    assert_eq!((one[1].time, function(&one[1])), (ms(100), Some("render")));
    assert_eq!(on(&shown, ONE).cpu, Some(ms(100)));
}

#[test]
fn a_request_that_a_timer_may_have_sent_has_a_parent_only_if_its_reply_alone_led_to_the_parents() {
    let parent_with = |name, timeouts: [i32; 2]| {
        let shown = serve(name, |trace, it| {
            trace.poll_for(timeouts[0], &it.main, 0..100, ONE, &thread(0, 0));
            it.requests(trace, 100, &[ONE, UP]);
            trace.poll_for(timeouts[1], &it.main, 100..200, UP, &thread(0, 0));
            it.replies(trace, 200, &[UP, ONE]);
        });
        parent(&shown, UP).is_some()
    };
    let (due, later) = (101, 1000);
    let cases = [[due, due], [0, 0], [due, later], [later, due]];
    assert_eq!(
        cases.map(|it| parent_with("node", it)),
        [false, false, true, true]
    );
    assert_eq!(
        cases.map(|it| parent_with("app", it)),
        [false, false, false, true]
    );
}

#[test]
fn the_requests_that_nodes_first_callback_sends_need_no_reply_to_have_their_parent() {
    let parents_in = |name| {
        let shown = serve(name, |trace, it| {
            it.requests(trace, 0, &[ONE, UP, OTHER_UP]);
            it.sleep(trace, 0..300, TWO);
        });
        [UP, OTHER_UP].map(|it| parent(&shown, it))
    };
    assert_eq!(["node", "app"].map(parents_in), [[Some(ONE); 2], [None; 2]]);
}

#[test]
fn a_loop_that_reads_in_batches_and_acts_later_gives_no_parents() {
    for name in ["app", "node"] {
        let shown = serve(name, |trace, it| {
            it.requests(trace, 0, &[ONE, TWO, UP, OTHER_UP]);
            it.sleep(trace, 0..300, UP);
            it.replies(trace, 300, &[OTHER_UP, UP, TWO, ONE]);
        });
        assert_eq!([UP, OTHER_UP].map(|it| parent(&shown, it)), [None; 2]);
    }
}

#[test]
fn nginx_and_node_keep_a_parent_that_was_read_after_a_request_with_no_effect() {
    let parent_in = |name| {
        let shown = serve(name, |trace, it| {
            it.requests(trace, 0, &[ONE, TWO, UP]);
            it.sleep(trace, 0..300, UP);
            it.replies(trace, 300, &[UP, TWO]);
        });
        parent(&shown, UP)
    };
    assert_eq!(
        ["nginx", "node", "app"].map(parent_in),
        [Some(TWO), Some(TWO), None]
    );
}

#[test]
fn a_request_whose_callback_cannot_be_told_from_anothers_has_no_cpu_time() {
    let shown = serve("node", |trace, it| {
        it.requests(trace, 0, &[ONE, TWO]);
        it.requests(trace, 10, &[UP]);
        it.sleep(trace, 10..300, UP);
        it.replies(trace, 300, &[UP, TWO]);
    });
    assert_eq!((parent(&shown, UP), on(&shown, TWO).cpu), (Some(TWO), None));
}

#[test]
fn a_request_on_a_new_connection_is_for_whoever_connected() {
    let shown = serve("nginx", |trace, it| {
        it.requests(trace, 0, &[ONE]);
        let connect = call("connect").on(UP, &it.sockets[2]);
        trace.call(&it.main, 0..0, connect.failing(libc::EINPROGRESS));
        it.sleep(trace, 0..1, TWO);
        it.requests(trace, 1, &[TWO, UP]);
        it.sleep(trace, 1..300, UP);
        it.replies(trace, 300, &[UP, ONE]);
    });
    assert_eq!(parent(&shown, UP), Some(ONE));
}

/// One request sends `count` others in turn. Each takes 2 ms.
fn many_queries(count: u64, shortest: u64) -> Collected {
    serve_with("node", shortest, |trace, it| {
        it.requests(trace, 0, &[ONE]);
        for time in (0..count).map(|it| 2 * it) {
            it.requests(trace, time, &[UP]);
            it.sleep(trace, time..time + 2, UP);
            it.replies(trace, time + 2, &[UP]);
        }
        it.replies(trace, 2 * count, &[ONE]);
    })
}

#[test]
fn many_small_requests_are_counted_under_their_parent_whatever_the_shortest_duration() {
    for (count, shortest, lines) in [(100, 0, 101), (100, 50, 1), (2000, 50, 1)] {
        let shown = many_queries(count, shortest);
        let parent = on(&shown, ONE);
        let groups = Vec::from_iter(parent.folded.iter().map(|it| (it.count, it.took)));
        assert_eq!(groups, [(count, ms(2 * count))]);
        let wait = &causes(parent)[0];
        assert_eq!(
            (wait.time, wait.count, pids(wait)),
            (ms(2 * count), count, vec![8])
        );
        assert_eq!(shown.requests.len(), lines);
        assert!(shown.requests[1..].iter().all(|(_, it)| it.is_folded));
    }
    assert!(on(&many_queries(4, 0), ONE).folded.is_empty());
}

const IDLE: u64 = 0x1000;
const RESULT: u64 = 0x9000;

fn futex(address: u64, operation: i32) -> SketchedCall {
    let operation = (operation | libc::FUTEX_PRIVATE_FLAG) as u64;
    call("futex")
        .with("uaddr", address)
        .with("op", operation)
        .with("val", 0)
}

fn wake(address: u64) -> SketchedCall {
    futex(address, libc::FUTEX_WAKE).returning(1)
}

fn wait(address: u64, time: u64, waker: &Task) -> SketchedCall {
    futex(address, libc::FUTEX_WAIT)
        .blocked(time)
        .woken_by(waker)
}

/// A handler wakes a worker through `idle`, and waits on [`RESULT`] until the worker wakes it.
fn hand_off(idle: u64, is_waker_reported_first: bool) -> Collected {
    let (handler, worker) = (thread(1, 2), thread(1, 3));
    serve("app", |trace, it| {
        trace.call(&handler, 10..10, it.request(ONE));
        for (waker, address, woken, span) in [
            (&handler, idle, &worker, 0..20),
            (&worker, RESULT, &handler, 20..520),
        ] {
            let time = span.end;
            let mut calls = [
                (waker, time..time, wake(address)),
                (woken, span.clone(), wait(address, time - span.start, waker)),
            ];
            calls.rotate_left(usize::from(!is_waker_reported_first));
            calls
                .into_iter()
                .for_each(|(task, span, call)| trace.call(task, span, call));
            if *woken == worker {
                trace.at("crunch").sample(&worker, 300);
            }
        }
        trace.call(&handler, 520..520, it.reply(ONE));
    })
}

#[test]
fn a_workers_time_belongs_to_the_request_that_waits_for_it() {
    for is_waker_reported_first in [true, false] {
        let shown = hand_off(IDLE, is_waker_reported_first);
        let main = &causes(on(&shown, ONE))[0];
        assert_eq!((main.time, function(main)), (ms(510), Some("crunch")));
    }
}

#[test]
fn a_thread_that_only_takes_turns_with_a_lock_is_no_worker() {
    let shown = hand_off(RESULT + 4, true);
    let main = &causes(on(&shown, ONE))[0];
    assert_eq!(
        (main.time, main.reason.activity),
        (ms(500), ThreadActivity::Blocked)
    );
}

#[test]
fn a_worker_that_writes_the_reply_continues_the_request() {
    let worker = thread(1, 3);
    let shown = serve("app", |trace, it| {
        it.requests(trace, 10, &[ONE]);
        trace.call(&it.main, 10..10, wake(IDLE));
        trace.call(&worker, 0..10, wait(IDLE, 10, &it.main));
        it.requests(trace, 20, &[TWO]);
        trace.call(&worker, 30..30, it.request(UP));
        trace.call(&worker, 30..400, it.reply(UP).blocked(370));
        trace.call(&worker, 400..400, it.reply(ONE));
    });
    assert_eq!(parent(&shown, UP), Some(ONE));
    let main = &causes(on(&shown, ONE))[0];
    assert_eq!((main.time, pids(main)), (ms(370), vec![8]));
}

#[test]
fn a_thread_that_frees_a_pools_connection_does_not_give_its_time_to_the_waiter() {
    let (waiter, holder) = (thread(1, 2), thread(1, 3));
    let shown = serve("app", |trace, it| {
        trace.call(&holder, 0..0, it.request(TWO));
        trace.call(&waiter, 0..0, it.request(ONE));
        trace.call(&holder, 500..500, wake(RESULT));
        trace.call(&waiter, 0..500, wait(RESULT, 500, &holder));
        trace.call(&waiter, 500..500, it.reply(ONE));
    });
    assert_eq!(on(&shown, ONE).cpu, Some(ms(0)));
}
