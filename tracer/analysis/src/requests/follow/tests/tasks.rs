//! Requests in goroutines and asyncio tasks.

use super::*;
use rtrace_model::{
    SuspendedTask,
    TaskRuntime::{self, Asyncio, Go},
    WaitObject,
};

fn suspended(trace: &mut Trace<'_>, runtime: TaskRuntime, id: u64, function: &str, time: u64) {
    let task = SuspendedTask {
        runtime,
        id: Some(id),
        address: None,
        creator: None,
    };
    trace
        .at(function)
        .find(&thread(1, 1), time, Finding::Suspended(task));
}

#[test]
fn a_goroutine_keeps_its_own_samples_as_it_moves_between_threads() {
    let threads = [thread(1, 2), thread(1, 3)];
    let shown = serve("app", |trace, it| {
        trace.find(&it.main, 0, Finding::RunsTasks);
        trace.in_task(Go, 7, |trace| {
            trace.call(&threads[0], 0..0, it.request(ONE))
        });
        trace.in_task(Go, 8, |trace| {
            trace.call(&threads[0], 0..0, it.request(TWO))
        });
        for time in 1..=50 {
            let thread = &threads[time as usize / 5 % 2];
            trace.in_task(Go, 7, |trace| {
                trace.at("crunch").sample_for(thread, 10 * time, ms(10))
            });
        }
        trace.in_task(Go, 7, |trace| {
            trace.call(&threads[0], 500..500, it.reply(ONE))
        });
        trace.in_task(Go, 8, |trace| {
            trace.call(&threads[0], 500..500, it.reply(TWO))
        });
    });
    assert_eq!(
        [ONE, TWO].map(|it| on(&shown, it).cpu),
        [Some(ms(500)), Some(ms(0))]
    );
    assert_eq!(function(&causes(on(&shown, ONE))[0]), Some("crunch"));
}

#[test]
fn a_task_is_suspended_between_two_readings_that_agree() {
    let shown = serve("app", |trace, it| {
        trace.in_task(Go, 7, |trace| it.requests(trace, 0, &[ONE]));
        trace.in_task(Go, 8, |trace| it.requests(trace, 0, &[TWO]));
        for (time, other) in [(50, "first"), (450, "second")] {
            suspended(trace, Go, 7, "borrow", time);
            suspended(trace, Go, 8, other, time);
        }
        trace.in_task(Go, 7, |trace| it.replies(trace, 500, &[ONE]));
        trace.in_task(Go, 8, |trace| it.replies(trace, 500, &[TWO]));
    });
    let main = &causes(on(&shown, ONE))[0];
    assert_eq!(
        (main.time, &main.reason.object, function(main)),
        (ms(400), &WaitObject::Suspension, Some("borrow"))
    );
    assert!(causes(on(&shown, TWO)).is_empty());
}

#[test]
fn the_request_of_gos_http_client_has_a_parent_only_if_it_fits_and_no_other_read_was_pending() {
    let parent_with = |(is_crowded, ended): (bool, u64)| {
        let shown = serve("app", |trace, it| {
            trace.find(&it.main, 0, Finding::RunsTasks);
            let time = if is_crowded { 99 } else { 0 };
            trace.in_task(Go, 8, |trace| it.requests(trace, time, &[TWO]));
            trace.in_task(Go, 7, |trace| it.requests(trace, 100, &[ONE]));
            trace.in_task(Go, 20, |trace| {
                trace.call(&thread(1, 2), 100..100, it.request(UP))
            });
            it.sleep(trace, 100..500, UP);
            trace.in_task(Go, 21, |trace| {
                trace.call(&thread(1, 3), 500..500, it.reply(UP))
            });
            trace.in_task(Go, 7, |trace| it.replies(trace, ended, &[ONE]));
        });
        parent(&shown, UP)
    };
    assert_eq!(
        [(false, 501), (true, 501), (false, 519)].map(parent_with),
        [Some(ONE), None, None]
    );
}

#[test]
fn an_asyncio_task_is_known_by_the_reply_that_it_writes() {
    let shown = serve("app", |trace, it| {
        it.requests(trace, 0, &[ONE, TWO]);
        trace.in_task(Asyncio, 1, |trace| it.requests(trace, 0, &[UP]));
        trace.in_task(Asyncio, 2, |trace| it.requests(trace, 0, &[OTHER_UP]));
        it.sleep(trace, 0..500, UP);
        it.sleep(trace, 500..500, OTHER_UP);
        it.replies(trace, 500, &[UP, OTHER_UP]);
        trace.in_task(Asyncio, 2, |trace| it.replies(trace, 500, &[TWO]));
        trace.in_task(Asyncio, 1, |trace| it.replies(trace, 500, &[ONE]));
    });
    assert_eq!(
        [UP, OTHER_UP].map(|it| parent(&shown, it)),
        [Some(ONE), Some(TWO)]
    );
    assert_eq!(
        [ONE, TWO].map(|it| pids(&causes(on(&shown, it))[0])),
        [[8], [9]]
    );
}

#[test]
fn another_tasks_sleep_is_not_the_time_of_the_request_that_was_read_last() {
    let shown = serve("app", |trace, it| {
        it.requests(trace, 0, &[TWO]);
        it.sleep(trace, 0..100, ONE);
        it.requests(trace, 100, &[ONE]);
        trace.in_task(Asyncio, 2, |trace| {
            trace.call(&it.main, 100..600, call("clock_nanosleep").blocked(500));
        });
        trace.in_task(Asyncio, 1, |trace| it.replies(trace, 600, &[ONE]));
        trace.in_task(Asyncio, 2, |trace| it.replies(trace, 600, &[TWO]));
    });
    assert_eq!(
        causes(on(&shown, TWO))[0].reason.call,
        Some("clock_nanosleep")
    );
    assert!(
        causes(on(&shown, ONE))
            .iter()
            .all(|it| it.reason.call.is_none())
    );
}

#[test]
fn a_task_that_was_at_work_before_the_request_came_gives_it_no_time() {
    let shown = serve("app", |trace, it| {
        trace.in_task(Asyncio, 1, |trace| {
            trace.call(&it.main, 0..90, call("fsync").blocked(90))
        });
        it.requests(trace, 90, &[ONE]);
        it.sleep(trace, 90..99, TWO);
        trace.in_task(Asyncio, 1, |trace| it.replies(trace, 99, &[ONE]));
    });
    assert_eq!(
        (on(&shown, ONE).cpu, causes(on(&shown, ONE)).len()),
        (None, 0)
    );
}

#[test]
fn a_new_threads_time_goes_to_the_task_that_started_it_even_if_the_loop_finds_the_result_unwoken() {
    let (worker, wakeups) = (thread(1, 2), crate::sketch::pipe(30));
    for is_woken in [true, false] {
        let shown = serve("app", |trace, it| {
            it.requests(trace, 0, &[ONE]);
            trace.in_task(Asyncio, 1, |trace| trace.call(&it.main, 0..0, call("mmap")));
            trace.fork(&it.main, 0, &worker);
            trace.in_task(Asyncio, 1, |trace| {
                trace.call(&it.main, 0..0, call("clone3").returning(2))
            });
            it.sleep(trace, 0..10, TWO);
            it.requests(trace, 10, &[TWO]);
            for time in [100, 200, 300] {
                trace.at("crunch").sample(&worker, time);
                suspended(trace, Asyncio, 1, "to_thread", time);
            }
            trace.call(&worker, 400..400, call("getpid"));
            it.sleep(trace, 10..400, 9);
            if is_woken {
                trace.call(
                    &worker,
                    400..400,
                    call("write").on(9, &wakeups).moving("\0"),
                );
                trace.call(
                    &it.main,
                    400..400,
                    call("read").on(10, &wakeups).moving("\0"),
                );
            }
            trace.in_task(Asyncio, 1, |trace| it.replies(trace, 400, &[ONE]));
        });
        let main = &causes(on(&shown, ONE))[0];
        assert_eq!((main.time, function(main)), (ms(400), Some("crunch")));
    }
}
