//! `--requests` on made-up events.

use std::ops::Range;

use super::{RequestFinder, RequestSettings, needs_call};
use crate::sketch::{
    Collected, SketchedCall, SketchedFile, Trace, call, file, listener, ms, play, run, tcp, thread,
};
use rtrace_model::{
    EventType, LossCause, RequestEnding, RequestRole,
    ThreadActivity::{Blocked, Kernel, Runnable, User},
    WaitObject,
};

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";
const SETTINGS: RequestSettings = RequestSettings {
    shortest: ms(0),
    has_accounts: true,
    has_names: true,
    has_paths: false,
};

fn requests_with(settings: RequestSettings, script: impl FnOnce(&mut Trace<'_>)) -> Collected {
    let mut shown = Collected::default();
    play(
        RequestFinder::new(&run(), settings, &mut shown),
        1000,
        script,
    );
    shown
}

/// The trace ends at 1,000 ms.
fn requests(script: impl FnOnce(&mut Trace<'_>)) -> Collected {
    requests_with(SETTINGS, script)
}

fn names(shown: &Collected) -> Vec<(&str, Range<u64>)> {
    let named = shown.requests.iter().map(|(span, request)| {
        let name = &request.label.name.as_ref().unwrap().text;
        (str::from_utf8(name).unwrap(), span.clone())
    });
    named.collect()
}

/// The server's end of a connection.
fn accepted(inode: u64) -> SketchedFile {
    tcp(inode, 80, 40000 + inode as u16)
}

fn get(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\n\r\n")
}

fn read(socket: &SketchedFile, bytes: &str) -> SketchedCall {
    call("read").on(4, socket).moving(bytes)
}

fn write(socket: &SketchedFile, bytes: &str) -> SketchedCall {
    call("write").on(4, socket).moving(bytes)
}

#[test]
fn a_served_request_is_accounted_from_the_end_of_its_read() {
    let (main, socket, log) = (thread(1, 1), accepted(7), file("log"));
    let shown = requests(|trace| {
        trace.call(
            &main,
            0..100,
            read(&socket, &get("/item/12")).blocked(90).runnable(5),
        );
        trace.call(
            &main,
            110..170,
            call("fsync").on(5, &log).blocked(50).runnable(7),
        );
        trace.at("render").sample(&main, 180);
        trace.call(&main, 198..200, write(&socket, OK));
    });
    assert_eq!(names(&shown), [("GET /item/{id}", 100..200)]);
    let request = &shown.requests[0].1;
    assert_eq!(
        (request.role, request.label.status),
        (RequestRole::Server, Some(200))
    );
    let account = request.account.as_ref().unwrap();
    assert_eq!(
        [Blocked, Runnable, Kernel, User].map(|it| account.time_of(it)),
        [50, 7, 3 + 2, 100 - 60 - 2].map(ms)
    );
    assert_eq!((account.blocked, account.runnable), (ms(50), ms(7)));
    assert_eq!(account.items[0].reason.object, log.object());
    assert_eq!(
        account.items[1].sites[0].0.frame().symbol.as_deref(),
        Some("render")
    );
}

#[test]
fn a_sent_request_is_accounted_from_the_start_of_its_write() {
    let (main, socket) = (thread(1, 1), tcp(7, 40000, 80));
    let shown = requests(|trace| {
        trace.call(&main, 0..100, call("sync").blocked(100));
        trace.call(&main, 100..110, write(&socket, &get("/")).blocked(10));
        trace.call(&main, 110..150, read(&socket, OK).blocked(40));
    });
    assert_eq!(names(&shown), [("GET /", 100..150)]);
    let request = &shown.requests[0].1;
    assert_eq!(request.role, RequestRole::Client);
    assert_eq!(request.account.as_ref().unwrap().blocked, ms(10 + 40));
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    let (main, socket) = (thread(1, 1), accepted(7));
    let shown = requests(|trace| {
        trace.call(&main, 0..10, read(&socket, &(get("/one") + &get("/two"))));
        trace.call(&main, 20..30, write(&socket, OK));
        trace.call(&main, 40..50, write(&socket, OK));
    });
    assert_eq!(names(&shown), [("GET /one", 10..30), ("GET /two", 10..50)]);
}

#[test]
fn a_peek_is_not_a_request() {
    let (main, socket) = (thread(1, 1), accepted(7));
    let receive = |flags| {
        call("recvfrom")
            .on(4, &socket)
            .with("flags", flags)
            .moving(&get("/"))
    };
    let shown = requests(|trace| {
        trace.call(&main, 0..10, receive(libc::MSG_PEEK as u64));
        trace.call(&main, 10..20, receive(0));
        trace.call(&main, 20..30, write(&socket, OK));
    });
    assert_eq!(names(&shown), [("GET /", 20..30)]);
}

#[test]
fn a_request_sent_while_serving_another_follows_its_parent() {
    let (main, socket, redis) = (thread(1, 1), accepted(7), tcp(8, 40000, 6379));
    let shown = requests(|trace| {
        trace.call(&main, 0..10, read(&socket, &get("/")));
        trace.call(&main, 20..21, write(&redis, "*1\r\n$4\r\nPING\r\n"));
        trace.call(&main, 21..60, read(&redis, "+PONG\r\n").blocked(39));
        trace.call(&main, 69..70, write(&socket, OK));
    });
    assert_eq!(names(&shown), [("GET /", 10..70), ("PING", 20..60)]);
    let (parent, child) = (&shown.requests[0].1, &shown.requests[1].1);
    assert_eq!((parent.parent, child.parent), (None, Some(parent.id)));
    assert_eq!(
        parent.account.as_ref().unwrap().items[0].reason.object,
        redis.object()
    );
}

#[test]
fn requests_that_share_a_thread_overlap_and_have_no_children() {
    let (main, one, two, upstream) = (thread(1, 1), accepted(7), accepted(8), tcp(9, 40000, 81));
    let shown = requests(|trace| {
        trace.call(&main, 0..10, read(&one, &get("/one")));
        trace.call(&main, 10..20, read(&two, &get("/two")));
        trace.call(&main, 20..30, write(&upstream, &get("/up")));
        trace.call(&main, 30..40, read(&upstream, OK));
        trace.call(&main, 40..50, write(&two, OK));
        trace.call(&main, 50..60, write(&one, OK));
    });
    assert_eq!(
        names(&shown),
        [
            ("GET /two", 20..50),
            ("GET /one", 10..60),
            ("GET /up", 20..40)
        ]
    );
    assert!(
        shown
            .requests
            .iter()
            .all(|(_, it)| it.is_overlapped && it.parent.is_none())
    );
}

#[test]
fn a_reply_from_another_thread_has_no_account() {
    let (reader, writer, socket) = (thread(1, 1), thread(1, 2), accepted(7));
    let shown = requests(|trace| {
        trace.call(&reader, 0..10, read(&socket, &get("/")));
        trace.call(&writer, 20..30, write(&socket, OK));
    });
    let request = &shown.requests[0].1;
    assert_eq!(request.finished_by, Some(writer.tid));
    assert!(request.account.is_none());
}

#[test]
fn an_unanswered_request_ends_with_its_connection_its_process_or_the_trace() {
    let (main, worker) = (thread(1, 1), thread(2, 2));
    let (closed, orphaned, open) = (accepted(7), accepted(8), accepted(9));
    let shown = requests(|trace| {
        trace.call(&main, 0..10, read(&closed, &get("/closed")));
        trace.call(&main, 20..30, call("close").on(4, &closed));
        trace.call(&worker, 30..40, read(&orphaned, &get("/orphaned")));
        trace.exit(&worker, 50);
        trace.call(&main, 50..60, read(&open, &get("/open")));
    });
    assert_eq!(
        names(&shown),
        [
            ("GET /closed", 10..30),
            ("GET /orphaned", 40..50),
            ("GET /open", 60..1000)
        ]
    );
    assert_eq!(
        Vec::from_iter(shown.requests.iter().map(|(_, it)| it.ending)),
        [
            RequestEnding::Closed,
            RequestEnding::Closed,
            RequestEnding::Unfinished
        ]
    );
}

#[test]
fn a_forked_child_can_answer_after_its_parent_closes_the_socket() {
    let (parent, child, socket) = (thread(1, 1), thread(2, 2), accepted(7));
    let shown = requests(|trace| {
        trace.call(&parent, 0..10, read(&socket, &get("/")));
        trace.fork(&parent, 20, &child);
        trace.call(&parent, 20..30, call("close").on(4, &socket));
        trace.call(&child, 40..50, write(&socket, OK));
    });
    assert_eq!(names(&shown), [("GET /", 10..50)]);
}

#[test]
fn an_accept_shows_which_end_of_an_older_connection_serves() {
    let (main, older) = (thread(1, 1), tcp(7, 50000, 50001));
    let exchange = |trace: &mut Trace<'_>| {
        // The first turn that is seen may be incomplete, so pairing starts after a reply.
        trace.call(&main, 5..10, write(&older, "\x03\x04"));
        trace.call(&main, 10..20, read(&older, "\x01\x02"));
        trace.call(&main, 20..30, write(&older, "\x03\x04"));
    };
    assert!(requests(exchange).requests.is_empty());
    let shown = requests(|trace| {
        let accept = call("accept4").on(3, &listener(1, 50000));
        trace.call(&main, 0..1, accept.opening(5, &tcp(8, 50000, 50002)));
        exchange(trace);
    });
    let found = shown
        .requests
        .iter()
        .map(|(span, it)| (span.clone(), it.role));
    assert_eq!(Vec::from_iter(found), [(20..30, RequestRole::Server)]);
}

#[test]
fn lost_syscalls_discard_recent_and_open_requests() {
    let (main, socket) = (thread(1, 1), accepted(7));
    let shown = requests(|trace| {
        trace.call(&main, 0..10, read(&socket, &get("/old")));
        trace.call(&main, 10..20, write(&socket, OK));
        trace.pause(200);
        trace.pause(400);
        trace.call(&main, 400..410, read(&socket, &get("/recent")));
        trace.call(&main, 410..420, write(&socket, OK));
        trace.call(&main, 420..430, read(&socket, &get("/open")));
        trace.lose(440, EventType::Syscall, 1);
    });
    assert_eq!(names(&shown), [("GET /old", 10..20)]);
    let unpaired = shown
        .losses
        .iter()
        .filter(|it| it.cause == LossCause::Unpaired);
    assert_eq!(unpaired.map(|it| it.count).sum::<u64>(), 2);
}

#[test]
fn lost_waits_leave_the_latency_but_no_account() {
    let (main, socket) = (thread(1, 1), accepted(7));
    let shown = requests(|trace| {
        trace.call(&main, 0..10, read(&socket, &get("/")));
        trace.lose(20, EventType::Wait, 1);
        trace.call(&main, 20..30, write(&socket, OK));
    });
    assert_eq!(names(&shown), [("GET /", 10..30)]);
    assert!(shown.requests[0].1.account.is_none());
}

#[test]
fn a_request_with_more_waits_than_are_kept_still_adds_up() {
    let (main, socket) = (thread(1, 1), accepted(7));
    let shown = requests(|trace| {
        trace.call(&main, 0..0, read(&socket, &get("/")));
        for index in 0..900 {
            let wait = call("read").on(5, &file(&index.to_string())).blocked(1);
            trace.call(&main, index..index + 1, wait);
        }
        trace.call(&main, 950..950, write(&socket, OK));
    });
    let account = shown.requests[0].1.account.as_ref().unwrap();
    assert_eq!(
        [Blocked, User].map(|it| account.time_of(it)),
        [900, 50].map(ms)
    );
    assert_eq!(account.items[0].reason.object, WaitObject::Several);
}

#[test]
fn requests_below_the_shortest_duration_are_left_out() {
    let (main, socket) = (thread(1, 1), accepted(7));
    let settings = RequestSettings {
        shortest: ms(50),
        ..SETTINGS
    };
    let shown = requests_with(settings, |trace| {
        for (path, began, ended) in [("/fast", 0, 49), ("/slow", 100, 150)] {
            trace.call(&main, began..began, read(&socket, &get(path)));
            trace.call(&main, ended..ended, write(&socket, OK));
        }
    });
    assert_eq!(names(&shown), [("GET /slow", 100..150)]);
}

#[test]
fn only_syscalls_that_can_affect_a_connection_are_needed() {
    let needed = "read readv preadv2 recv recvfrom recvmsg recvmmsg write writev pwritev2 send \
        sendto sendmsg sendmmsg sendfile sendfile64 splice accept accept4 connect listen socketpair \
        shutdown close io_uring_enter";
    assert!(needed.split(' ').all(|name| needs_call(Some(name))));
    let others = "pread64 preadv pwrite64 pwritev getdents64 tee copy_file_range openat poll futex";
    assert!(!others.split(' ').any(|name| needs_call(Some(name))));
}
