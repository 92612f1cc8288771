//! Who is blamed for a wait, and which threads count as idle.

use super::{found, futex, lock, why};
use crate::sketch::{Trace, call, file, listener, pipe, tcp, thread};
use rtrace_model::{
    Finding, Occupation, Relation, Task,
    ThreadActivity::{self, Blocked, User},
    TimeAccount, WaitObject,
};

/// The chain of an account's largest cause: each thread, and what it was doing if that is known.
fn chain(account: &TimeAccount) -> Vec<(u32, Option<ThreadActivity>)> {
    let links = account.items[0].chain().into_iter();
    Vec::from_iter(links.map(|it| (it.task.tid.0, it.meanwhile.map(|it| it.reason.activity))))
}

#[test]
fn a_waiter_that_passes_a_lock_on_is_not_its_holder() {
    let [holder, first, second, third] = [1, 2, 3, 4].map(|tid| thread(1, tid));
    let answer = why(103, |trace| {
        trace.call(&first, 0..100, lock(8).blocked(100).woken_by(&holder));
        // The third waiter runs before the second, although it was woken later.
        trace.call(&third, 0..102, lock(8).blocked(102).woken_by(&second));
        trace.call(
            &second,
            0..103,
            lock(8).blocked(101).runnable(2).woken_by(&first),
        );
    });
    assert_eq!(chain(answer.of(&first)), [(1, None)]);
    assert_eq!(chain(answer.of(&second)), [(1, None)]);
    // When the third waiter ran, the trace had not yet shown that the first had released the lock.
    assert_eq!(chain(answer.of(&third)), [(1, None)]);
}

#[test]
fn a_holder_that_is_seen_many_times_keeps_its_whole_tenure() {
    let (holder, waiter) = (thread(1, 1), thread(1, 2));
    let answer = why(100, |trace| {
        trace.in_call(&waiter, 0..1, lock(8));
        for time in 1..100 {
            let (call, on) = (
                Some("futex".into()),
                Some((Relation::Holder, found(&holder))),
            );
            trace.find(&waiter, time, Finding::Blocked { call, on });
        }
        trace.call(&waiter, 0..100, lock(8).blocked(100).woken_by(&holder));
    });
    assert_eq!(chain(answer.of(&waiter))[0].0, 1);
}

#[test]
fn nobody_is_blamed_for_a_lock_that_several_held_in_turn() {
    let threads = [1, 2, 3, 4].map(|tid| thread(1, tid));
    let answer = why(90, |trace| {
        for (turn, pair) in (1..).zip(threads.windows(2)) {
            let wait = lock(8).blocked(30 * turn).woken_by(&pair[0]);
            trace.call(&pair[1], 0..30 * turn, wait);
        }
    });
    assert_eq!(chain(answer.of(&threads[3])), []);
}

#[test]
fn a_file_lock_that_changed_hands_unseen_is_not_blamed_on_its_last_owner() {
    let (waiter, owner, last) = (thread(1, 1), thread(2, 2), thread(3, 3));
    let blamed = |seen_at| {
        let answer = why(100, |trace| {
            let flock = || call("flock").on(3, &file("lock"));
            trace.in_call(&waiter, 0..5, flock());
            let (call, on) = (Some("flock".into()), Some((Relation::Owner, found(&owner))));
            trace.find(&waiter, seen_at, Finding::Blocked { call, on });
            trace.call(&waiter, 0..100, flock().blocked(100).woken_by(&last));
        });
        chain(answer.of(&waiter))
    };
    assert_eq!(blamed(90), [(2, None)]);
    assert_eq!(blamed(10), []);
}

/// `client` sends a request to `server`, and reads the reply at 100 ms. `serve` adds what the server
/// does before it replies.
fn exchange(serve: impl FnOnce(&mut Trace<'_>, &Task)) -> Vec<(u32, Option<ThreadActivity>)> {
    let (client, server, socket) = (thread(1, 1), thread(2, 2), tcp(7, 40000, 80));
    let answer = why(100, |trace| {
        trace.attach(&server, 0);
        trace.call(&client, 0..0, call("write").on(4, &socket).moving("?"));
        serve(trace, &server);
        let reply = call("write").on(4, &tcp(8, 80, 40000)).moving("!");
        trace.call(&server, 100..100, reply);
        let read = call("read").on(4, &socket).moving("!");
        trace.call(&client, 0..100, read.blocked(100).woken_during(&server));
    });
    chain(answer.of(&client))
}

#[test]
fn a_chain_goes_through_a_server_only_while_it_works_for_this_client() {
    let read = |port: u16| call("read").on(4, &tcp(port.into(), 80, port)).moving("?");
    let database = thread(3, 3);
    let query = |trace: &mut Trace<'_>, server: &Task| {
        let rows = call("read").on(5, &tcp(9, 40001, 5432)).moving("rows");
        trace.call(server, 5..95, rows.blocked(90).woken_during(&database));
    };
    let for_this_client = exchange(|trace, server| {
        trace.call(server, 0..1, read(40000));
        query(trace, server);
    });
    assert_eq!(for_this_client, [(2, Some(Blocked)), (3, None)]);
    let for_an_earlier_client = exchange(|trace, server| {
        trace.call(server, 0..1, read(50000));
        query(trace, server);
        trace.call(server, 96..97, read(40000));
    });
    assert_eq!(for_an_earlier_client, [(2, None)]);
    let in_an_event_loop = exchange(|trace, server| {
        trace.watch(
            server,
            0,
            &[(6, &listener(6, 80)), (5, &tcp(9, 40001, 5432))],
        );
        trace.call(server, 0..1, read(40000));
        trace.poll(server, 2..95, 5, &database);
    });
    assert_eq!(in_an_event_loop, [(2, None)]);
    let on_any_goroutine = exchange(|trace, server| {
        trace.find(server, 0, Finding::RunsTasks);
        trace.call(server, 0..1, read(40000));
    });
    assert_eq!(on_any_goroutine, [(2, None)]);
    let computing = exchange(|trace, server| trace.call(server, 0..1, read(40000)));
    assert_eq!(computing, [(2, Some(User))]);
}

#[test]
fn the_owner_of_a_socket_counts_for_more_than_the_task_that_ran_the_interrupt() {
    let (client, server, bystander) = (thread(1, 1), thread(2, 2), thread(3, 3));
    let answer = why(100, |trace| {
        let process = found(&server);
        trace.find(&client, 0, Finding::Peer { inode: 7, process });
        let read = call("read").on(4, &tcp(7, 40000, 80)).moving("!");
        trace.call(&client, 0..100, read.blocked(100).woken_during(&bystander));
    });
    assert_eq!(chain(answer.of(&client)), [(2, None)]);
}

#[test]
fn a_server_waits_for_a_peer_only_if_it_has_asked_that_peer_something() {
    let (main, redis, socket) = (thread(1, 1), thread(2, 2), tcp(7, 40000, 6379));
    let account = |has_asked| {
        let answer = why(100, |trace| {
            trace.watch(&main, 0, &[(4, &listener(6, 80)), (5, &socket)]);
            if has_asked {
                trace.call(&main, 0..0, call("write").on(5, &socket).moving("?"));
            }
            trace.poll(&main, 0..100, 5, &redis);
        });
        (answer.of(&main).occupation.clone(), chain(answer.of(&main)))
    };
    assert_eq!(account(true), (Occupation::Blocked, vec![(2, None)]));
    assert_eq!(account(false), (Occupation::Idle, vec![]));
}

#[test]
fn a_cause_names_a_peer_only_if_most_of_its_waits_were_for_that_peer() {
    let (main, input) = (thread(1, 1), pipe(7));
    let blamed = |writers: [u32; 4]| {
        let answer = why(100, |trace| {
            for (turn, pid) in (0..).zip(writers) {
                let read = call("read").on(3, &input).moving("x").blocked(25);
                trace.call(
                    &main,
                    turn * 25..turn * 25 + 25,
                    read.woken_by(&thread(pid, pid)),
                );
            }
        });
        chain(answer.of(&main))
    };
    assert_eq!(blamed([2, 3, 3, 3]), [(3, None)]);
    assert_eq!(blamed([2, 3, 4, 5]), []);
}

#[test]
fn a_hung_pipeline_is_blocked_and_a_server_without_clients_is_idle() {
    let [reader, server, master] = [1, 2, 3].map(|pid| thread(pid, pid));
    let answer = why(1000, |trace| {
        let select = || call("pselect6").on(4, &pipe(9));
        trace.in_call(&master, 0..5, select());
        let (name, on) = (
            Some("pselect6".into()),
            Some((Relation::Peer, found(&master))),
        );
        trace.find(&master, 6, Finding::Blocked { call: name, on });
        trace.hang(&master, 0..1000, select());
        trace.hang(&reader, 0..1000, call("read").on(3, &pipe(7)));
        trace.hang(&server, 0..1000, call("accept4").on(3, &listener(8, 80)));
    });
    let diagnosis = &answer.diagnosis;
    assert_eq!(
        (
            diagnosis.busy_threads,
            diagnosis.blocked_threads,
            diagnosis.idle_threads
        ),
        (0, 1, 2)
    );
    assert_eq!(chain(answer.of(&master)), []);
}

#[test]
fn only_a_go_program_sleeps_in_nanosleep_for_housekeeping() {
    let (go, musl) = (thread(1, 2), thread(3, 4));
    let answer = why(1000, |trace| {
        trace.find(&go, 0, Finding::RunsTasks);
        trace.hang(&go, 0..1000, call("nanosleep"));
        trace.call(
            &musl,
            0..0,
            call("read").on(4, &tcp(7, 80, 40000)).moving("?"),
        );
        trace.hang(&musl, 0..1000, call("nanosleep"));
    });
    assert_eq!(answer.of(&go).occupation, Occupation::Idle);
    assert_eq!(answer.of(&musl).occupation, Occupation::Blocked);
}

#[test]
fn a_stack_tells_an_idle_pool_and_a_condition_variable_from_a_lock() {
    let (pooled, waiting) = (thread(1, 12), thread(1, 13));
    let answer = why(1000, |trace| {
        trace
            .at("worker;uv_cond_wait")
            .hang(&pooled, 0..1000, futex(8, 0));
        trace
            .at("consume;pthread_cond_timedwait")
            .hang(&waiting, 0..1000, lock(16));
    });
    assert_eq!(answer.of(&pooled).occupation, Occupation::Idle);
    assert_eq!(
        answer.of(&waiting).items[0].reason.object,
        WaitObject::Futex(16)
    );
}

#[test]
fn a_cause_has_a_place_only_if_most_of_its_time_went_to_the_programs_code_there() {
    let main = thread(1, 1);
    let place = |stacks: [&str; 3]| {
        let answer = why(300, |trace| {
            for (turn, stack) in (0..).zip(stacks) {
                trace.at(stack).call(
                    &main,
                    turn * 100..turn * 100 + 100,
                    call("sync").blocked(100),
                );
            }
        });
        answer.of(&main).items[0]
            .site()
            .map(|it| it.frame().label().to_string())
    };
    assert_eq!(
        place(["save", "load", "save;__sync"]).as_deref(),
        Some("save")
    );
    assert_eq!(place(["save", "load", "flush"]), None);
    assert_eq!(place(["runtime.mcall;runtime.futex.abi0"; 3]), None);
    assert_eq!(place(["uv_run;uv__io_poll"; 3]), None);
}
