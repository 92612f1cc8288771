//! Requests that are followed through callbacks, tasks, workers and other processes, on made-up events.

mod queues;
mod tasks;
mod trails;

use std::ops::Range;

use crate::{
    requests::{RequestFinder, RequestSettings},
    sketch::{
        Collected, SketchedCall, SketchedFile, Trace, call, listener, ms, play, run, tcp, thread,
    },
};
use rtrace_model::{AccountedCause, Comm, Finding, FoundThread, PairedRequest, RequestRole, Task};

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";
/// The descriptors of two clients' sockets, and of two connections to upstreams.
const ONE: i32 = 4;
const TWO: i32 = 5;
const UP: i32 = 6;
const OTHER_UP: i32 = 7;
const PATHS: [&str; 4] = ["/one", "/two", "/up", "/other"];

/// Process 1, which has an event loop. Its upstreams are processes 8 and 9.
struct Server {
    main: Task,
    sockets: [SketchedFile; 4],
}

impl Server {
    fn on(&self, name: &'static str, fd: i32, bytes: &str) -> SketchedCall {
        call(name)
            .on(fd, &self.sockets[(fd - ONE) as usize])
            .moving(bytes)
    }

    /// The syscall that moves the request on `fd`.
    fn request(&self, fd: i32) -> SketchedCall {
        let name = if fd < UP { "read" } else { "write" };
        self.on(
            name,
            fd,
            &format!("GET {} HTTP/1.1\r\n\r\n", PATHS[(fd - ONE) as usize]),
        )
    }

    fn reply(&self, fd: i32) -> SketchedCall {
        self.on(if fd < UP { "write" } else { "read" }, fd, OK)
    }

    /// The main thread moves the requests on these descriptors, one after another.
    fn requests(&self, trace: &mut Trace<'_>, time: u64, fds: &[i32]) {
        fds.iter()
            .for_each(|fd| trace.call(&self.main, time..time, self.request(*fd)));
    }

    fn replies(&self, trace: &mut Trace<'_>, time: u64, fds: &[i32]) {
        fds.iter()
            .for_each(|fd| trace.call(&self.main, time..time, self.reply(*fd)));
    }

    /// The loop sleeps until `ready` can be read.
    fn sleep(&self, trace: &mut Trace<'_>, span: Range<u64>, ready: i32) {
        trace.poll(&self.main, span, ready, &thread(0, 0));
    }
}

fn serve_with(
    name: &str,
    shortest: u64,
    script: impl FnOnce(&mut Trace<'_>, &Server),
) -> Collected {
    let mut comm = [0; 16];
    comm[..name.len()].copy_from_slice(name.as_bytes());
    let server = Server {
        main: Task {
            comm: Comm(comm),
            ..thread(1, 1)
        },
        sockets: [
            tcp(14, 80, 40004),
            tcp(15, 80, 40005),
            tcp(16, 40006, 81),
            tcp(17, 40007, 82),
        ],
    };
    let settings = RequestSettings {
        shortest: ms(shortest),
        has_accounts: true,
        has_names: true,
        has_paths: false,
    };
    let mut shown = Collected::default();
    play(
        RequestFinder::new(&run(), settings, &mut shown),
        5000,
        |trace| {
            let listening = listener(18, 80);
            let watched = (ONE..).zip(server.sockets.iter().chain([&listening]));
            trace.watch(&server.main, 0, &Vec::from_iter(watched));
            for (inode, pid) in [(16, 8), (17, 9)] {
                let process = FoundThread {
                    pid,
                    tid: 0,
                    comm: [0; 16],
                };
                trace.find(&server.main, 0, Finding::Peer { inode, process });
            }
            server.sleep(trace, 0..0, ONE);
            script(trace, &server);
        },
    );
    shown
}

/// `name` is that of the server's thread.
fn serve(name: &str, script: impl FnOnce(&mut Trace<'_>, &Server)) -> Collected {
    serve_with(name, 0, script)
}

/// The first request on process 1's descriptor `fd`.
fn on(shown: &Collected, fd: i32) -> &PairedRequest {
    let role = if fd < UP {
        RequestRole::Server
    } else {
        RequestRole::Client
    };
    let path = PATHS[(fd - ONE) as usize].as_bytes();
    let is_it = |it: &&PairedRequest| {
        it.role == role
            && it
                .label
                .name
                .as_ref()
                .is_some_and(|it| it.text.ends_with(path))
    };
    shown.requests.iter().map(|it| &it.1).find(is_it).unwrap()
}

/// The descriptor of the parent of the request on `fd`.
fn parent(shown: &Collected, fd: i32) -> Option<i32> {
    let parent = on(shown, fd).parent?;
    [ONE, TWO]
        .into_iter()
        .find(|it| on(shown, *it).id == parent)
}

fn causes(request: &PairedRequest) -> &[AccountedCause] {
    request.account.as_ref().map_or(&[], |it| &it.items)
}

fn pids(cause: &AccountedCause) -> Vec<u32> {
    cause.chain().iter().map(|it| it.task.pid.0).collect()
}

fn function(cause: &AccountedCause) -> Option<&str> {
    cause.site()?.frame().symbol.as_deref()
}
