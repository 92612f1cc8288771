//! When a thread's time counts as a request's, and whom an outgoing request waits for.

use crate::{
    requests::{RequestFinder, RequestSettings},
    sketch::{
        Collected, SketchedCall, SketchedFile, Trace, call, listener, ms, play, run, tcp, thread,
    },
};
use rtrace_model::{Finding, FoundThread, Nanos, PairedRequest, Task};

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";

/// A process with a client on descriptor 4, another on 5, and an upstream connection on 6.
struct Service {
    main: Task,
    sockets: [SketchedFile; 3],
}

impl Service {
    fn on(&self, name: &'static str, fd: i32, bytes: &str) -> SketchedCall {
        call(name)
            .on(fd, &self.sockets[fd as usize - 4])
            .moving(bytes)
    }

    fn get(&self, name: &'static str, fd: i32) -> SketchedCall {
        self.on(
            name,
            fd,
            &format!(
                "GET /{} HTTP/1.1\r\n\r\n",
                ["one", "two", "up"][fd as usize - 4]
            ),
        )
    }
}

/// Plays `script`, and returns the request with this path. The upstream's pid is 9.
fn request(path: &str, script: impl FnOnce(&mut Trace<'_>, &Service)) -> PairedRequest {
    let service = Service {
        main: thread(1, 1),
        sockets: [tcp(14, 80, 40004), tcp(15, 80, 40005), tcp(16, 40006, 81)],
    };
    let settings = RequestSettings {
        has_accounts: true,
        has_names: true,
        ..RequestSettings::default()
    };
    let mut shown = Collected::default();
    play(
        RequestFinder::new(&run(), settings, &mut shown),
        2000,
        |trace| {
            let [one, two, up] = &service.sockets;
            trace.watch(
                &service.main,
                0,
                &[(4, one), (5, two), (6, up), (7, &listener(17, 80))],
            );
            let process = FoundThread {
                pid: 9,
                tid: 0,
                comm: [0; 16],
            };
            trace.find(&service.main, 0, Finding::Peer { inode: 16, process });
            script(trace, &service);
        },
    );
    let mut requests = shown.requests.into_iter().map(|(_, request)| request);
    let is_wanted = |it: &PairedRequest| {
        it.label
            .name
            .as_ref()
            .unwrap()
            .text
            .ends_with(path.as_bytes())
    };
    requests.find(is_wanted).unwrap()
}

/// The time of a request's largest cause, and the pids in its chain.
fn blame(request: &PairedRequest) -> Option<(Nanos, Vec<u32>)> {
    let cause = &request.account.as_ref()?.items[0];
    Some((
        cause.time,
        cause.chain().iter().map(|it| it.task.pid.0).collect(),
    ))
}

#[test]
fn an_outgoing_request_waits_for_its_own_peer_whatever_wakes_the_loop() {
    let sent = request("/up", |trace, it| {
        trace.call(&it.main, 0..0, it.get("write", 6));
        trace.poll(&it.main, 0..900, 4, &thread(5, 5));
        trace.call(&it.main, 900..900, it.get("read", 4));
        trace.call(&it.main, 900..900, it.on("write", 4, OK));
        trace.poll(&it.main, 900..1000, 6, &thread(9, 9));
        trace.call(&it.main, 1000..1000, it.on("read", 6, OK));
    });
    assert_eq!(blame(&sent), Some((ms(1000), vec![9])));
    assert!(sent.account.unwrap().is_partial);
}

#[test]
fn a_peer_is_not_blamed_while_its_reply_may_have_lain_unread() {
    let sent = request("/up", |trace, it| {
        trace.call(&it.main, 0..0, it.get("write", 6));
        trace.poll(&it.main, 0..1, 4, &thread(5, 5));
        trace.poll(&it.main, 1000..1000, 6, &thread(9, 9));
        trace.call(&it.main, 1000..1000, it.on("read", 6, OK));
    });
    assert_eq!(blame(&sent), None);
}

#[test]
fn a_peer_that_never_replies_is_blamed_until_the_connection_is_closed() {
    let sent = request("/up", |trace, it| {
        trace.call(&it.main, 0..0, it.get("write", 6));
        trace.poll(&it.main, 0..1000, 7, &thread(5, 5));
        trace.call(&it.main, 1000..1000, call("close").on(6, &it.sockets[2]));
    });
    assert_eq!(blame(&sent), Some((ms(1000), vec![9])));
}

#[test]
fn a_thread_that_waits_elsewhere_before_it_reads_gives_its_request_no_account() {
    let sent = request("/up", |trace, it| {
        trace.call(&it.main, 0..0, it.get("write", 6));
        let other = call("read").on(8, &tcp(18, 40008, 82)).moving("!");
        trace.call(
            &it.main,
            0..1000,
            other.blocked(1000).woken_during(&thread(5, 5)),
        );
        trace.call(&it.main, 1000..1000, it.on("read", 6, OK));
    });
    assert_eq!(blame(&sent), None);
}

#[test]
fn a_served_request_has_an_account_only_if_its_thread_did_nothing_else() {
    let has_account = |meanwhile: fn(&mut Trace<'_>, &Service)| {
        let served = request("/one", |trace, it| {
            trace.call(&it.main, 0..0, it.get("read", 4));
            meanwhile(trace, it);
            trace.call(&it.main, 1000..1000, it.on("write", 4, OK));
        });
        served.account.is_some()
    };
    assert!(has_account(|_, _| {}));
    assert!(has_account(|trace, it| trace.poll(
        &it.main,
        1..1,
        7,
        &it.main
    )));
    assert!(!has_account(|trace, it| trace.poll(
        &it.main,
        1..999,
        7,
        &it.main
    )));
    assert!(!has_account(|trace, it| trace.call(
        &it.main,
        1..1,
        it.get("read", 5)
    )));
    assert!(!has_account(|trace, it| trace.find(
        &it.main,
        1,
        Finding::RunsTasks
    )));
    assert!(!has_account(|trace, it| {
        (1..100).for_each(|time| trace.poll(&it.main, time..time, 7, &it.main))
    }));
}

#[test]
fn a_request_that_blocks_its_loop_has_an_account_beside_a_suspended_one() {
    let served = request("/two", |trace, it| {
        trace.call(&it.main, 0..0, it.get("read", 4));
        trace.poll(&it.main, 0..100, 5, &thread(5, 5));
        trace.call(&it.main, 100..100, it.get("read", 5));
        trace.call(&it.main, 1000..1000, it.on("write", 5, OK));
    });
    assert_eq!(blame(&served), Some((ms(900), vec![])));
}

#[test]
fn a_request_sent_after_the_loop_has_slept_has_no_parent() {
    let parent = |slept| {
        let sent = request("/up", |trace, it| {
            trace.call(&it.main, 0..0, it.get("read", 4));
            trace.poll(&it.main, 0..slept, 7, &it.main);
            trace.call(&it.main, 100..100, it.get("write", 6));
        });
        sent.parent
    };
    assert!(parent(0).is_some() && parent(100).is_none());
}
