//! What really happened in one run. It comes from the incident's declaration, from /proc, and from
//! what the client and the handlers measured. None of it comes from rtrace.

use super::plan::{
    Action, BLOCK, Culprit, DELAY, FETCH, Flow, Incident, NOTHING, PAUSE, Route, Server, WORK,
};
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::time::Duration;

/// One request, as the client saw it.
#[derive(Clone)]
pub struct Call {
    pub flow: Flow,
    /// The port at the client's end.
    pub port: u16,
    pub latency: Duration,
    /// The time until the server closed the connection or answered the next request on it. A server
    /// can be preempted in its last write, and so take longer than `latency`, but not than this.
    pub longest: Duration,
    /// How long the action took, by the clock of the server that did it.
    pub handler: Duration,
    /// The thread that did the action, if the server can tell.
    pub tid: Option<u32>,
    /// The PostgreSQL backend or MariaDB thread that the action used, the other thread of a
    /// hand-over, or how many tasks the server has leaked so far.
    pub backend: Option<u32>,
}

/// What one server did for one flow.
#[derive(Clone)]
pub struct Step {
    pub flow: Flow,
    pub server: Server,
    pub pids: Vec<u32>,
    pub action: Action,
    /// The threads that did the action or handed it over. Empty if the server cannot tell.
    pub tids: Vec<u32>,
    /// The port of the server that this one called.
    pub calls: Option<u16>,
    /// The least time that the step can have taken.
    pub shortest: Duration,
    /// The most time that the step can have spent in queues: what the client measured, less the time
    /// in which the action is known to have been under way.
    pub most_queued: Duration,
}

impl Step {
    /// Whether the server can serve no other request during the step.
    pub fn blocks_others(&self) -> bool {
        match self.server {
            Server::OneWorker => self.action.name != NOTHING.name,
            Server::Node => self.action.computes,
            Server::Uvicorn => self.action.name == BLOCK.name,
            _ => false,
        }
    }

    /// Whether the action runs on a worker thread, while the handler waits for it.
    pub fn is_handed_over(&self) -> bool {
        match self.server {
            Server::Anyio => true,
            Server::Uvicorn => self.action.computes,
            _ => self.action.name == WORK.name,
        }
    }
}

pub struct Truth {
    pub incident: Incident,
    pub calls: Vec<Call>,
    /// Each server's port, and the processes that serve its requests.
    pub servers: BTreeMap<Server, (u16, Vec<u32>)>,
    pub client_pid: u32,
    /// The threads of the front server that slept from before the trace until after it.
    pub idle_threads: Vec<u32>,
    /// The names of the files in tests/incidents.
    pub source_files: Vec<String>,
}

impl Truth {
    pub fn calls_of(&self, flow: Flow) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(move |call| call.flow == flow)
    }

    pub fn call(&self, flow: Flow) -> Option<&Call> {
        self.calls_of(flow).next()
    }

    /// Whether the fault delayed the planted request. On a busy machine, the request may come before
    /// the holder has its lock, or after it has let go.
    pub fn happened(&self) -> bool {
        self.call(Flow::Planted).is_some_and(|call| {
            let delay = match self.incident.culprit {
                Culprit::Queue | Culprit::Ahead => call.latency.saturating_sub(call.handler),
                _ => call.latency.min(call.handler),
            };
            delay >= DELAY * 3 / 5
        })
    }

    /// The steps of a flow, from the front server to the last service.
    pub fn steps(&self, flow: Flow) -> Vec<Step> {
        let route = self.incident.routes().into_iter().find(|it| it.0 == flow);
        let (Some((_, route @ Route(hops, action))), Some(call)) = (route, self.call(flow)) else {
            return Vec::new();
        };
        let handler = self
            .calls_of(flow)
            .map(|it| it.handler)
            .min()
            .unwrap_or_default();
        let servers = Vec::from_iter(route.servers());
        // The handler's time includes its own waits for a CPU, so it is no bound for its service.
        let in_service = match flow {
            Flow::Healthy => Duration::ZERO,
            _ => handler.min(DELAY) / 2,
        };
        let longest = self.calls_of(flow).map(|it| it.longest).max();
        // In an event loop, the handler's time includes any time that its service's reply lay unread.
        let may_leave_unread = |index, server: Server| {
            index + 1 == hops.len() && action.service.is_some() && server.shares_threads()
        };
        let backends = || self.calls_of(flow).filter_map(|it| it.backend);
        let step = |(index, &server): (usize, &Server)| Step {
            flow,
            server,
            pids: match server {
                Server::Postgres => Vec::from_iter(call.backend),
                _ => self.servers[&server].1.clone(),
            },
            action: match (index + 1).cmp(&hops.len()) {
                Ordering::Less => FETCH,
                Ordering::Equal => action,
                Ordering::Greater if server == Server::Resolver => PAUSE,
                Ordering::Greater => NOTHING,
            },
            tids: if server == Server::Mariadb {
                backends().collect()
            } else if index + 1 == hops.len() {
                let has_two = action.name == WORK.name || server == Server::Grpc;
                let others = backends().filter(|_| has_two);
                let handlers = self.calls_of(flow).filter_map(|it| it.tid);
                handlers.chain(others).collect()
            } else {
                Vec::new()
            },
            calls: servers.get(index + 1).map(|next| self.servers[next].0),
            shortest: match index < hops.len() {
                true => handler,
                false => in_service / action.times,
            },
            most_queued: longest.unwrap_or_default().saturating_sub(
                match index < hops.len() && !may_leave_unread(index, server) {
                    true => handler,
                    false => in_service,
                },
            ),
        };
        servers.iter().enumerate().map(step).collect()
    }

    /// The step in which a flow's action was done.
    pub fn acting_step(&self, flow: Flow) -> Option<Step> {
        let (_, route) = self.incident.routes().into_iter().find(|it| it.0 == flow)?;
        let mut steps = self.steps(flow).into_iter();
        steps.find(|it| it.server == route.actor())
    }

    /// Every step that `step` waited for, directly or through others.
    pub fn awaited_by(&self, step: &Step) -> Vec<Step> {
        let steps = self.steps(step.flow).into_iter();
        let mut later = Vec::from_iter(steps.skip_while(|it| it.server != step.server).skip(1));
        if step.flow == Flow::Planted {
            let holders = self.steps(Flow::Holder).into_iter();
            later.extend(holders.filter(|it| it.server != Server::Nginx));
        }
        later
    }
}
