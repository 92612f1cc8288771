//! The table of sockets, on made-up events.

use anyhow::Result;

use super::{SocketAction, SocketUse, Sockets};
use crate::{
    runner::Runner,
    sketch::{SketchedFile, Trace, call, file, listener, ms, play, tcp, thread},
};
use rtrace_model::{Event, EventSink, Fd, Nanos, Pid, RequestRole, Tid};

impl EventSink for &mut Sockets {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        self.observe(event);
        Ok(())
    }

    fn finish(&mut self, _: Nanos, _: Nanos) -> Result<()> {
        Ok(())
    }
}

fn after(script: impl FnOnce(&mut Trace<'_>)) -> Sockets {
    let mut sockets = Sockets::new(true);
    play(&mut sockets, 0, script);
    sockets
}

/// Which of threads 1 and 2 owe a reply, after each `(tid, syscall, file)` has moved one byte.
fn serving(calls: &[(u32, &'static str, &SketchedFile)]) -> [bool; 2] {
    let sockets = after(|trace| {
        for (tid, name, file) in calls {
            trace.call(&thread(1, *tid), 0..0, call(name).on(3, file).moving("x"));
        }
    });
    [1, 2].map(|tid| sockets.is_serving(Runner::Thread(Tid(tid))))
}

/// Follows a connection whose opening was not seen, and returns its role.
fn join(sockets: &mut Sockets, socket: &SketchedFile, time: u64) -> Option<RequestRole> {
    let used = SocketUse {
        fd: Fd(3),
        file: socket.parsed(),
        action: SocketAction::Drained,
    };
    sockets.touch(&used, Pid(1), ms(time), || ()).role
}

#[test]
fn a_reply_is_owed_from_a_servers_read_to_any_threads_write() {
    let (accepted, outgoing, log) = (&tcp(7, 80, 40000), &tcp(8, 40000, 80), &file("log"));
    assert_eq!(serving(&[(1, "read", outgoing)]), [false, false]);
    let read = (1, "recvfrom", accepted);
    assert_eq!(
        serving(&[read, (1, "write", log), (1, "write", outgoing)]),
        [true, false]
    );
    assert_eq!(serving(&[read, (2, "sendmsg", accepted)]), [false, false]);
    assert_eq!(serving(&[read, (1, "close", accepted)]), [false, false]);
}

#[test]
fn only_the_latest_read_of_a_thread_or_of_a_socket_counts() {
    let (one, two) = (&tcp(7, 80, 40000), &tcp(8, 80, 40001));
    assert_eq!(
        serving(&[(1, "read", one), (1, "read", one)]),
        [true, false]
    );
    assert_eq!(
        serving(&[(1, "read", one), (2, "read", one)]),
        [false, true]
    );
    assert_eq!(
        serving(&[(1, "read", one), (1, "read", two), (1, "write", one)]),
        [true, false]
    );
}

#[test]
fn a_thread_that_exits_owes_nothing_and_its_connection_stays_followed() {
    let (worker, socket) = (thread(1, 2), tcp(7, 80, 40000));
    let mut sockets = Sockets::new(true);
    join(&mut sockets, &socket, 0);
    play(&mut sockets, 0, |trace| {
        trace.call(&worker, 0..0, call("read").on(3, &socket).moving("x"));
        trace.exit(&worker, 0);
    });
    assert!(!sockets.is_serving(Runner::Thread(worker.tid)));
    assert!(sockets.connection(7).is_some());
}

#[test]
fn ports_give_a_role_only_if_they_leave_no_doubt() {
    use RequestRole::{Client, Server};
    let listen = call("listen").on(3, &listener(1, 50000));
    let mut sockets = after(|trace| trace.call(&thread(1, 1), 0..0, listen));
    for (socket, role) in [
        (tcp(2, 80, 40000), Some(Server)),
        (tcp(3, 40000, 80), Some(Client)),
        (tcp(4, 50000, 80), Some(Server)),
        (tcp(5, 40000, 50000), Some(Client)),
        (tcp(6, 40000, 40001), None),
        (tcp(7, 80, 81), None),
    ] {
        assert_eq!(join(&mut sockets, &socket, 0), role);
        assert_eq!(
            sockets.is_server_end(&socket.parsed()),
            role == Some(Server)
        );
    }
}

#[test]
fn an_accept_in_progress_marks_a_server_but_gives_no_role() {
    let accept = call("accept").on(3, &listener(1, 50000));
    let mut sockets = after(|trace| trace.in_call(&thread(1, 1), 0..50, accept));
    let socket = tcp(2, 50000, 40000);
    assert!(sockets.is_server_end(&socket.parsed()));
    assert_eq!(join(&mut sockets, &socket, 0), None);
}

#[test]
fn the_least_recently_used_quarter_is_evicted_beyond_64_mib() {
    let mut sockets = Sockets::new(false);
    let mut evicted = Vec::new();
    for (inode, time) in [
        (1, 40),
        (2, 10),
        (3, 50),
        (4, 20),
        (5, 30),
        (6, 60),
        (7, 70),
    ] {
        assert!(evicted.is_empty());
        join(&mut sockets, &tcp(inode, 80, 40000), time);
        evicted = sockets.weigh(inode, |()| 10 << 20);
    }
    assert_eq!(evicted, [2, 4]);
    sockets.remove(2);
    assert!(sockets.weigh(7, |()| 10 << 20).is_empty());
}
