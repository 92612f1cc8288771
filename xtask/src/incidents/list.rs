//! The incidents.

use super::plan::{Culprit::*, Server::*, *};

/// The incidents that `cargo xtask test` runs. None of them depends on getting a CPU in time.
pub const BRIEF: [&str; 5] = [
    "loop-bystander",
    "go-wrong-service",
    "worker-thread",
    "nginx-two-upstreams",
    "slow-query",
];

const fn incident(
    name: &'static str,
    fault: &'static str,
    planted: Route,
    unrelated: Route,
    culprit: Culprit,
) -> Incident {
    Incident {
        name,
        fault,
        report: Report::Requests,
        planted,
        unrelated,
        holder: None,
        culprit,
        has_tls: true,
    }
}

/// Each has its name, its fault, the planted request, the unrelated request, and what a named
/// answer gives. nginx is put before the routes, unless the incident is direct or for `--why`.
#[rustfmt::skip]
pub const INCIDENTS: &[Incident] = &[
    incident("slow-upstream", "gunicorn calls a slow service",
        Route(&[Gunicorn, Payments], PAUSE), Route(&[Gunicorn, Search], PAUSE), Callee),
    incident("slow-query", "gunicorn runs a slow statement in PostgreSQL",
        Route(&[Gunicorn], QUERY), Route(&[Gunicorn, Search], PAUSE), Callee),
    incident("mariadb-query", "gunicorn runs a slow statement in MariaDB",
        Route(&[Gunicorn], QUERY_MARIADB), Route(&[Gunicorn], QUERY_MARIADB), Callee),
    incident("many-queries", "gunicorn runs 200 small statements for one request",
        Route(&[Gunicorn], QUERY_EACH), Route(&[Gunicorn], QUERY), ManyCalls),
    incident("row-lock", "An update waits for a row that another transaction has locked",
        Route(&[Gunicorn], UPDATE_ROW), Route(&[Gunicorn], QUERY), HolderOf(Reason::RowLock))
        .held_by(Route(&[Batch], HOLD_ROW)),
    incident("exhausted-pool", "Another request has the pool's only database connection",
        Route(&[Gunicorn], BORROW), Route(&[Gunicorn], POP), Function)
        .held_by(Route(&[Gunicorn], HOLD_POOL)),
    incident("redis-blocking", "gunicorn waits in redis's `BLPOP`",
        Route(&[Gunicorn], POP), Route(&[Gunicorn], QUERY), Callee),
    incident("file-lock", "Another process holds a file lock",
        Route(&[Gunicorn], LOCK_FILE), Route(&[Gunicorn, Search], PAUSE), Holder)
        .held_by(Route(&[Batch], HOLD_FILE)),
    incident("dns", "A DNS lookup is slow",
        Route(&[Gunicorn], RESOLVE), Route(&[Gunicorn, Search], PAUSE), Callee),
    incident("python-computes", "A handler in gunicorn computes",
        Route(&[Gunicorn], CRUNCH), Route(&[Gunicorn, Search], PAUSE), Function),
    incident("accept-queue", "A connection waits for gunicorn's only worker",
        Route(&[OneWorker], NOTHING), Route(&[OneWorker], PAUSE), Queue),
    incident("shared-upstream", "gunicorn calls a slow Node, which calls another service for another request",
        Route(&[Gunicorn, Node], PAUSE), Route(&[Gunicorn, Node, Search], PAUSE), Callee),
    incident("nginx-two-upstreams", "nginx passes requests to two slow services",
        Route(&[Nginx, Payments], PAUSE), Route(&[Nginx, Search], PAUSE), Callee),
    incident("grpc-method", "A method of a gRPC service sleeps",
        Route(&[Grpc], PAUSE), Route(&[Grpc, Search], PAUSE), Function),
    incident("node-slow-upstream", "Node calls a slow service",
        Route(&[Node, Payments], PAUSE), Route(&[Node, Search], PAUSE), Callee),
    incident("node-blocked-loop", "A handler computes on Node's event loop",
        Route(&[Node], CRUNCH), Route(&[Node, Search], PAUSE), Function),
    incident("node-behind", "Another request computes on Node's event loop",
        Route(&[Node], NOTHING), Route(&[Node, Search], PAUSE), Ahead)
        .held_by(Route(&[Node], CRUNCH)),
    incident("asyncio-behind", "Another request's coroutine calls `time.sleep`",
        Route(&[Uvicorn], NOTHING), Route(&[Uvicorn, Search], PAUSE), Ahead)
        .held_by(Route(&[Uvicorn], BLOCK)),
    incident("asyncio-blocked-loop", "A FastAPI coroutine calls `time.sleep`",
        Route(&[Uvicorn], BLOCK), Route(&[Uvicorn, Search], PAUSE), Function),
    incident("asyncio-slow-upstream", "A FastAPI coroutine calls a slow service",
        Route(&[Uvicorn, Payments], PAUSE), Route(&[Uvicorn], PAUSE), Callee),
    incident("asyncio-pool", "A FastAPI coroutine waits for a connection of asyncpg's pool",
        Route(&[Uvicorn], BORROW), Route(&[Uvicorn, Search], PAUSE), Function)
        .held_by(Route(&[Uvicorn], HOLD_POOL)),
    incident("def-handler", "A FastAPI `def` handler runs a slow statement on one of anyio's threads",
        Route(&[Anyio], QUERY), Route(&[Anyio, Search], PAUSE), Callee),
    incident("worker-thread", "A FastAPI handler computes on a worker thread",
        Route(&[Uvicorn], CRUNCH), Route(&[Uvicorn, Search], PAUSE), Function),
    incident("go-wrong-service", "A Go handler sleeps, while another calls a slow service",
        Route(&[Node, Go], PAUSE), Route(&[Node, Go, Search], PAUSE), Function),
    incident("go-slow-upstream", "A Go handler calls a slow service",
        Route(&[Go, Payments], PAUSE), Route(&[Go, Search], PAUSE), Callee),
    incident("go-computes", "A Go handler computes",
        Route(&[Go], CRUNCH), Route(&[Go, Search], PAUSE), Function),
    incident("go-pool", "A Go handler waits for a connection of database/sql's pool",
        Route(&[Go], BORROW), Route(&[Go, Search], PAUSE), Function)
        .held_by(Route(&[Go], HOLD_POOL)),
    incident("java-executor", "A Java handler hands slow work to an executor",
        Route(&[Jvm], WORK), Route(&[Jvm, Search], PAUSE), Function),
    incident("java-gc", "Garbage collections stop a JVM",
        Route(&[Jvm], COLLECT), Route(&[Jvm, Search], PAUSE), Cause(Reason::Gc)),
    incident("node-gc", "A handler in Node spends its time on garbage collections",
        Route(&[Node], LITTER), Route(&[Node, Search], PAUSE), Cause(Reason::Gc)),
    incident("gil", "A handler in gunicorn needs the GIL, while another computes",
        Route(&[Gunicorn], NAP), Route(&[Gunicorn, Search], PAUSE), HolderOf(Reason::Gil))
        .held_by(Route(&[Gunicorn], HOLD_GIL)),
    incident("java-monitor", "Another request is in a `synchronized` block",
        Route(&[Jvm], ENTER), Route(&[Jvm, Search], PAUSE), HolderOf(Reason::Monitor))
        .held_by(Route(&[Jvm], HOLD_MONITOR)),
    incident("loop-bystander", "Node calls a slow service, while other clients wake its event loop",
        Route(&[Node, Payments], PAUSE), Route(&[Node, Search], PAUSE), Callee)
        .direct(),
    incident("direct-queue", "A client that is not traced waits for gunicorn's only worker",
        Route(&[OneWorker], NOTHING), Route(&[OneWorker], PAUSE), Queue)
        .direct(),
    incident("why-installed-app", "A Python program in site-packages waits for a lock",
        Route(&[Installed], TAKE_LOCK), Route(&[Installed], PAUSE), Function)
        .with_why(),
    incident("why-mutex-waiters", "One thread holds a mutex, and 600 wait for it",
        Route(&[Threads], LOCK_MUTEX), Route(&[Threads], PAUSE), Holder)
        .held_by(Route(&[Threads], HOLD_MUTEX))
        .with_why(),
    incident("why-node-computes", "Node computes, while its thread pools are idle",
        Route(&[Node], CRUNCH), Route(&[Node], PAUSE), Function)
        .with_why(),
    incident("why-java-upstream", "A JVM calls a slow service, while its other threads are idle",
        Route(&[Jvm, Payments], PAUSE), Route(&[Jvm], PAUSE), Callee)
        .with_why(),
    incident("why-goroutine-leak", "A Go handler leaves goroutines that wait for ever",
        Route(&[Go], LEAK), Route(&[Go], PAUSE), WaitingTasks)
        .with_why(),
    incident("why-hung-task", "A FastAPI coroutine starts a task that is never woken",
        Route(&[Uvicorn], LEAK), Route(&[Uvicorn], PAUSE), WaitingTasks)
        .with_why(),
    incident("why-node-regex", "A regular expression stalls Node's event loop",
        Route(&[Node], VALIDATE), Route(&[Node], PAUSE), Function)
        .with_why(),
    incident("why-throttled", "A handler computes in a cgroup that has a fifth of a CPU (in a guest)",
        Route(&[Throttled], CRUNCH), Route(&[Throttled], PAUSE), Cause(Reason::Throttled))
        .with_why(),
];
