//! Time before the read, and chains that follow a request into another process.

use super::*;
use rtrace_model::{Relation, Suspect, TaskRuntime};

fn request_names(cause: &AccountedCause) -> Vec<Option<String>> {
    let chain = cause.chain().into_iter();
    let names = chain.map(|it| String::from_utf8(it.request?.name.clone()?.text).ok());
    names.collect()
}

#[test]
fn a_queued_request_begins_when_it_arrived_and_names_the_request_ahead() {
    let shown = serve_with("node", 100, |trace, it| {
        it.requests(trace, 0, &[TWO]);
        trace.at("crunch").sample(&it.main, 300);
        it.replies(trace, 500, &[TWO]);
        it.sleep(trace, 500..500, ONE);
        trace.call(&it.main, 500..500, it.request(ONE).queued(400));
        it.replies(trace, 501, &[ONE]);
    });
    assert_eq!(shown.requests[1].0, 100..501);
    let (request, queue) = (on(&shown, ONE), &causes(on(&shown, ONE))[0]);
    assert_eq!((request.queued, request.cpu), (Some(ms(400)), Some(ms(1))));
    assert_eq!(
        (queue.time, queue.reason.suspect()),
        (ms(400), Some(Suspect::Queue))
    );
    assert_eq!(queue.chain()[0].relation, Relation::Ahead);
    assert_eq!(request_names(queue), [Some("GET /two".into())]);
}

#[test]
fn a_reader_that_was_idle_is_not_ahead_of_a_queued_request() {
    let shown = serve("node", |trace, it| {
        it.sleep(trace, 0..500, ONE);
        trace.call(&it.main, 500..500, it.request(ONE).queued(400));
        it.replies(trace, 500, &[ONE]);
    });
    assert!(causes(on(&shown, ONE))[0].chain().is_empty());
}

#[test]
fn a_reply_that_lies_unread_is_the_blockers_fault_and_not_the_upstreams() {
    let shown = serve("node", |trace, it| {
        it.requests(trace, 0, &[ONE, UP]);
        it.sleep(trace, 0..5, TWO);
        it.requests(trace, 5, &[TWO]);
        it.replies(trace, 505, &[TWO]);
        it.sleep(trace, 505..505, UP);
        trace.call(&it.main, 505..505, it.reply(UP).queued(495));
        it.replies(trace, 505, &[ONE]);
    });
    for fd in [ONE, UP] {
        let main = &causes(on(&shown, fd))[0];
        assert_eq!(
            (main.time, request_names(main)),
            (ms(495), vec![Some("GET /two".into())])
        );
    }
}

#[test]
fn a_request_is_not_ahead_of_itself() {
    let shown = serve("app", |trace, it| {
        it.requests(trace, 0, &[ONE]);
        trace.in_task(TaskRuntime::Asyncio, 1, |trace| {
            it.requests(trace, 0, &[UP]);
            trace.call(&it.main, 0..300, call("fsync").blocked(300));
        });
        it.sleep(trace, 300..300, UP);
        trace.call(&it.main, 300..300, it.reply(UP).queued(290));
        it.sleep(trace, 300..700, TWO);
        trace.in_task(TaskRuntime::Asyncio, 1, |trace| {
            it.replies(trace, 700, &[ONE])
        });
    });
    for fd in [ONE, UP] {
        let mut causes = causes(on(&shown, fd)).iter();
        let unread = causes.find(|it| it.reason.suspect() == Some(Suspect::Queue));
        assert!(unread.unwrap().chain().is_empty());
    }
}

#[test]
fn a_first_request_has_waited_while_its_handshake_did_unless_it_came_much_later() {
    let queued_after = |pause: u64| {
        let shown = serve("app", |trace, it| {
            let accept = call("accept4").on(8, &listener(18, 80));
            trace.call(
                &it.main,
                500..500,
                accept.opening(ONE, &it.sockets[0]).queued(400),
            );
            let proxy = "PROXY TCP4 1.2.3.4 1.2.3.5 1 2\r\n";
            trace.call(&it.main, 500..500, it.on("read", ONE, proxy).queued(400));
            trace.call(
                &it.main,
                503 + pause..503 + pause,
                it.request(ONE).queued(3),
            );
            it.replies(trace, 503 + pause, &[ONE]);
        });
        on(&shown, ONE).queued
    };
    assert_eq!([1, 1000].map(queued_after), [Some(ms(403)), Some(ms(3))]);
}

#[test]
fn a_chain_follows_its_own_request_through_a_server_that_has_several() {
    let client = thread(5, 5);
    let ends = [tcp(24, 40004, 80), tcp(25, 40005, 80)];
    let ask = |index: usize| {
        let text = format!("GET {} HTTP/1.1\r\n\r\n", PATHS[index]);
        call("write").on(4, &ends[index]).moving(&text)
    };
    let shown = serve_with("node", 100, |trace, it| {
        trace.call(&client, 0..0, ask(0));
        it.requests(trace, 0, &[ONE, UP, TWO, OTHER_UP]);
        it.sleep(trace, 0..500, UP);
        it.replies(trace, 500, &[UP]);
        // The server's write wakes the client, whose read then ends first.
        trace.call(
            &client,
            0..500,
            call("read").on(4, &ends[0]).moving(OK).blocked(500),
        );
        trace.call(&it.main, 500..501, it.reply(ONE));
    });
    let mut sent = shown.requests.iter().map(|it| &it.1);
    let sent = sent
        .find(|it| it.socket[..] == ends[0].parsed().identity()[..])
        .unwrap();
    let wait = &causes(sent)[0];
    assert_eq!(pids(wait), [1, 8]);
    assert_eq!(
        wait.chain()[0].request.as_ref().unwrap().id,
        on(&shown, ONE).id
    );
}
