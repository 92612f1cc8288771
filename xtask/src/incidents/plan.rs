//! The terms in which an incident is declared: servers, actions, and the routes of requests.

use std::time::Duration;

/// How long a planted fault delays its request.
pub const DELAY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Server {
    Nginx,
    /// gunicorn with a pool of threads.
    Gunicorn,
    /// gunicorn with one worker, which serves one request at a time.
    OneWorker,
    /// uvicorn with FastAPI's coroutines.
    Uvicorn,
    /// uvicorn with a FastAPI `def` handler, which runs on anyio's threads.
    Anyio,
    /// A gRPC service in grpcio.
    Grpc,
    Node,
    Go,
    Jvm,
    /// A C program with a thread for each request.
    Threads,
    /// The same program in a cgroup with a small quota. It runs only in a guest.
    Throttled,
    /// A Python program that is installed in site-packages.
    Installed,
    /// A gunicorn that other servers call.
    Payments,
    /// A second gunicorn that other servers call.
    Search,
    /// A gunicorn that holds locks, and is not traced.
    Batch,
    Postgres,
    Mariadb,
    Redis,
    /// A DNS server, which is not traced.
    Resolver,
    /// The program that sends the requests that need HTTP/2. It is on no route.
    Client,
}

impl Server {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn is_traced(self) -> bool {
        !matches!(self, Self::Batch | Self::Resolver | Self::Client)
    }

    /// Whether a request that waits leaves its thread to other requests.
    pub fn shares_threads(self) -> bool {
        self.has_tasks() || matches!(self, Self::Nginx | Self::Redis)
    }

    /// Whether a handler is a task, which can be suspended.
    pub fn has_tasks(self) -> bool {
        matches!(self, Self::Uvicorn | Self::Anyio | Self::Node | Self::Go)
    }

    /// The protocol of this server's requests, as rtrace names it, if they come without TLS.
    pub fn protocol(self) -> &'static str {
        match self {
            Self::Grpc => "grpc",
            Self::Postgres => "postgres",
            Self::Mariadb => "mysql",
            Self::Redis => "redis",
            Self::Resolver => "dns",
            _ => "http",
        }
    }

    /// Whether a whole stack of a handler must have a frame from tests/incidents.
    pub fn has_named_handlers(self) -> bool {
        !matches!(
            self,
            Self::Nginx | Self::Postgres | Self::Mariadb | Self::Redis | Self::Resolver
        )
    }

    /// Whether a handler that computes may also wait on a futex, for Python's global lock.
    pub fn has_gil(self) -> bool {
        self.has_named_handlers()
            && !matches!(
                self,
                Self::Go | Self::Jvm | Self::Node | Self::Threads | Self::Throttled
            )
    }
}

/// A cause that belongs to a runtime, a cgroup, a database or a queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    Gc,
    Gil,
    Monitor,
    Throttled,
    RowLock,
    Queue,
}

/// What an answer must give for the incident to count as named.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Culprit {
    /// The action's function, with the right kind of time.
    Function,
    /// The last server on the route, or the service that this server calls.
    Callee,
    /// The process or thread that holds the lock.
    Holder,
    /// The time in the kernel's queues.
    Queue,
    /// The holder's request, as the one that kept the thread busy.
    Ahead,
    /// The action's function and the service, and on another line the exact number of calls.
    ManyCalls,
    /// This reason, with no place in the code.
    Cause(Reason),
    /// This kind of lock, with the thread that holds it. For a row lock, also its last statement.
    HolderOf(Reason),
    /// The function in which the leaked tasks wait, with their exact number.
    WaitingTasks,
}

/// What the last server on a route does.
#[derive(Clone, Copy)]
pub struct Action {
    /// The value of `do` in the query string.
    pub name: &'static str,
    /// The functions in tests/incidents in which the time goes. A named answer gives the first.
    pub functions: &'static [&'static str],
    pub computes: bool,
    /// The syscalls in which the action blocks, if it keeps its thread. Empty if any may be right.
    pub syscalls: &'static [&'static str],
    /// The service that the action calls.
    pub service: Option<Server>,
    /// The file that the action locks.
    pub file: Option<&'static str>,
    /// How many times the action calls its service during `DELAY`.
    pub times: u32,
}

const fn action(functions: &'static [&'static str]) -> Action {
    Action {
        name: functions[0],
        functions,
        computes: false,
        syscalls: &[],
        service: None,
        file: None,
        times: 1,
    }
}

impl Action {
    const fn computing(mut self) -> Self {
        self.computes = true;
        self
    }

    const fn blocking_in(mut self, syscalls: &'static [&'static str]) -> Self {
        self.syscalls = syscalls;
        self
    }

    const fn locking(mut self, file: &'static str) -> Self {
        self.file = Some(file);
        self.blocking_in(&["flock"])
    }

    const fn repeated(mut self, times: u32) -> Self {
        self.times = times;
        self
    }

    const fn calling(mut self, service: Server) -> Self {
        self.service = Some(service);
        self
    }
}

/// Java sleeps on a futex.
const SLEEPS: &[&str] = &["clock_nanosleep", "futex"];

pub const NOTHING: Action = action(&["nothing"]);
/// What every server on a route does, except the last.
pub const FETCH: Action = action(&["fetch"]);
/// Sleeps, and leaves an event loop free meanwhile.
pub const PAUSE: Action = action(&["pause", "pause_for"]).blocking_in(SLEEPS);
/// Sleeps without returning to the event loop.
pub const BLOCK: Action = action(&["block"]).blocking_in(SLEEPS);
/// Computes: on the event loop in Node, and on a worker thread in uvicorn.
pub const CRUNCH: Action = action(&["crunch"]).computing();
pub const QUERY: Action = action(&["query"]).calling(Server::Postgres);
pub const QUERY_EACH: Action = action(&["query_each"])
    .calling(Server::Postgres)
    .repeated(200);
pub const QUERY_MARIADB: Action = action(&["query_mariadb"]).calling(Server::Mariadb);
/// Sleeps on an executor's thread, while the handler waits for the result.
pub const WORK: Action = action(&["work"]).blocking_in(SLEEPS);
pub const HOLD_ROW: Action = action(&["hold_row"]).calling(Server::Postgres);
pub const UPDATE_ROW: Action = action(&["update_row"]).calling(Server::Postgres);
pub const HOLD_POOL: Action =
    action(&["hold_pool", "holdPool", "readReply"]).calling(Server::Postgres);
pub const BORROW: Action = action(&["borrow"]).blocking_in(&["futex"]);
pub const POP: Action = action(&["pop"]).calling(Server::Redis);
pub const RESOLVE: Action = action(&["resolve"]).calling(Server::Resolver);
pub const HOLD_FILE: Action = action(&["hold_file"]).blocking_in(SLEEPS);
pub const LOCK_FILE: Action = action(&["lock_file"]).locking("export.lock");
pub const HOLD_MUTEX: Action = action(&["hold_mutex"]).blocking_in(SLEEPS);
pub const LOCK_MUTEX: Action = action(&["lock_mutex", "crowd_mutex"]).blocking_in(&["futex"]);
pub const COLLECT: Action = action(&["collect"]).blocking_in(&["futex"]);
pub const LITTER: Action = action(&["litter"]).computing();
pub const VALIDATE: Action = action(&["validate"]).computing();
pub const HOLD_GIL: Action = action(&["hold_gil"]).computing();
/// Sleeps very briefly, again and again. After each sleep it needs the GIL.
pub const NAP: Action = action(&["nap"]).blocking_in(SLEEPS);
pub const HOLD_MONITOR: Action = action(&["holdMonitor"]).blocking_in(SLEEPS);
pub const ENTER: Action = action(&["enter"]).blocking_in(&["futex"]);
/// Starts tasks that wait for ever in [`LEAKED`], and then sleeps.
pub const LEAK: Action = action(&["leak"]).blocking_in(SLEEPS);
pub const LEAKED: &str = "forgotten";
pub const TAKE_LOCK: Action = action(&["take_lock"]).blocking_in(&["futex"]);

/// The servers that a request passes through, and what the last of them does.
#[derive(Clone, Copy)]
pub struct Route(pub &'static [Server], pub Action);

impl Route {
    /// The servers, followed by the service that the action calls.
    pub fn servers(self) -> impl Iterator<Item = Server> {
        self.0.iter().copied().chain(self.1.service)
    }

    /// The server that does the action.
    pub fn actor(self) -> Server {
        self.0[self.0.len() - 1]
    }

    /// The same route, beginning at nginx. A server that is not traced is still called directly.
    fn through_nginx(self) -> Self {
        match self.0[0] {
            Server::Nginx | Server::Batch => self,
            _ => Self([&[Server::Nginx], self.0].concat().leak(), self.1),
        }
    }
}

/// The part that a request plays in an incident. Its path is the flow's name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    Planted,
    Unrelated,
    /// The request that holds what the planted request needs.
    Holder,
    Healthy,
    /// A quick request between two runs.
    Mark,
}

impl Flow {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The flow of a request that rtrace shows: its path and its SQL contain the flow's name, and
    /// each flow has its own Redis command.
    pub fn of_request(name: &str) -> Option<Self> {
        name.split(['/', ' ']).find_map(|word| match word {
            "planted" | "BLPOP" => Some(Self::Planted),
            "unrelated" | "BRPOP" => Some(Self::Unrelated),
            "mark" => Some(Self::Mark),
            "holder" => Some(Self::Holder),
            "healthy" | "PING" => Some(Self::Healthy),
            _ => None,
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Report {
    Requests,
    Why,
}

#[derive(Clone, Copy)]
pub struct Incident {
    pub name: &'static str,
    /// The fault in words, for the table.
    pub fault: &'static str,
    pub report: Report,
    pub planted: Route,
    pub unrelated: Route,
    pub holder: Option<Route>,
    pub culprit: Culprit,
    /// Whether the client speaks HTTP/2 over TLS to nginx, and rtrace gets `--tls`.
    pub has_tls: bool,
}

impl Incident {
    pub const fn held_by(mut self, holder: Route) -> Self {
        self.holder = Some(holder);
        self
    }

    pub const fn with_why(mut self) -> Self {
        self.report = Report::Why;
        self.direct()
    }

    /// The client calls the first server of each route itself, without TLS.
    pub const fn direct(mut self) -> Self {
        self.has_tls = false;
        self
    }

    /// The incident as it is run: unless it is direct, its routes begin at nginx.
    pub fn staged(mut self) -> Self {
        if self.has_tls {
            self.planted = self.planted.through_nginx();
            self.unrelated = self.unrelated.through_nginx();
            self.holder = self.holder.map(Route::through_nginx);
        }
        self
    }

    /// The flags that choose rtrace's report.
    pub fn flags(&self) -> &'static [&'static str] {
        match self.report {
            Report::Why => &["--why"],
            Report::Requests if self.has_tls => &["--requests", "--tls"],
            Report::Requests => &["--requests"],
        }
    }

    /// Whether the client speaks HTTP/2 to this server.
    pub fn has_http2_to(&self, server: Server) -> bool {
        server == Server::Grpc || (server == Server::Nginx && self.has_tls)
    }

    pub fn reason(&self) -> Option<Reason> {
        match self.culprit {
            Culprit::Cause(reason) | Culprit::HolderOf(reason) => Some(reason),
            _ => None,
        }
    }

    /// A quota changes the machine's cgroups.
    pub fn needs_guest(&self) -> bool {
        self.front() == Server::Throttled
    }

    /// The server that the client calls.
    pub fn front(&self) -> Server {
        self.planted.0[0]
    }

    /// Every flow's route. Healthy requests go the same way as the planted one, without delay.
    pub fn routes(&self) -> Vec<(Flow, Route)> {
        let healthy = match self.planted.1.service {
            Some(Server::Postgres) => QUERY,
            Some(Server::Mariadb) => QUERY_MARIADB,
            Some(Server::Redis) => POP,
            _ => NOTHING,
        };
        let mut routes = vec![
            (Flow::Planted, self.planted),
            (Flow::Unrelated, self.unrelated),
            (Flow::Healthy, Route(self.planted.0, healthy)),
        ];
        routes.extend(self.holder.map(|route| (Flow::Holder, route)));
        routes
    }

    pub fn servers(&self) -> Vec<Server> {
        let mut servers = Vec::from_iter(self.routes().iter().flat_map(|it| it.1.servers()));
        servers.extend(self.has_http2_to(self.front()).then_some(Server::Client));
        servers.sort();
        servers.dedup();
        servers
    }
}
