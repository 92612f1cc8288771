//! Checks one line of `--requests` against the truth. An error says why the line is false.

use super::answer::{Group, Kind, Party, RequestLine};
use super::chain::check_cause;
use super::claims::{check_time_in_the_loop, may_interrupt};
use super::plan::{DELAY, Flow, Server};
use super::truth::{Step, Truth};
use anyhow::{Context, Result, anyhow, ensure};
use std::time::Duration;

/// The most CPU time that a request needs if its action only waits. A few milliseconds is usual.
const MOST_OVERHEAD: Duration = Duration::from_millis(150);
/// Allows for rounding, and for the difference between two clocks.
const ROUNDING: Duration = Duration::from_millis(2);
/// The name that the planted request looks up.
const LOOKUP: &str = "A 500.payments.test";

pub fn flow_of(truth: &Truth, line: &RequestLine) -> Option<Flow> {
    let resolver = truth.servers.get(&Server::Resolver).map(|it| it.0);
    match line.remote_port.is_some() && line.remote_port == resolver {
        true => is_lookup(&line.name).then_some(Flow::Planted),
        false => Flow::of_request(&line.name),
    }
}

/// rtrace may leave the name out, or hide its number as it does an id.
fn is_lookup(name: &str) -> bool {
    name.is_empty() || name.trim_end_matches('.').replace("{id}", "500") == LOOKUP
}

/// `run` has the lines of this line's run, and `all` has those of the whole trace.
pub fn check(
    truth: &Truth,
    line: &RequestLine,
    run: &[RequestLine],
    all: &[RequestLine],
) -> Result<()> {
    if let Some(flow) = flow_of(truth, line) {
        check_count(truth, flow, line, run)?;
        return check_as(truth, flow, line, all);
    }
    ensure!(line.name.is_empty(), "no such request was made");
    // A line without a name must be true of some request.
    let routes = truth.incident.routes();
    let checks = routes.iter().map(|it| check_as(truth, it.0, line, all));
    checks
        .reduce(|first, next| next.or(first))
        .unwrap_or(Err(anyhow!("no request was made")))
}

fn check_count(truth: &Truth, flow: Flow, line: &RequestLine, run: &[RequestLine]) -> Result<()> {
    let is_same = |it: &&RequestLine| {
        (it.pid, it.is_served, &it.name) == (line.pid, line.is_served, &line.name)
    };
    let times = match truth.acting_step(flow).map(|it| it.action) {
        Some(action)
            if action
                .service
                .is_some_and(|it| it.protocol() == line.protocol) =>
        {
            action.times
        }
        _ => 1,
    };
    let shown = run.iter().filter(is_same).count();
    let made = truth.calls_of(flow).count() * times as usize;
    ensure!(
        shown <= made,
        "{made} such requests were made, and {shown} are shown"
    );
    Ok(())
}

fn check_as(truth: &Truth, flow: Flow, line: &RequestLine, all: &[RequestLine]) -> Result<()> {
    let steps = truth.steps(flow);
    let index = steps.iter().position(|step| step.pids.contains(&line.pid));
    let index = index.context("this process had no part in the request")?;
    let step = &steps[index];
    ensure!(!line.has_failed, "the request succeeded");
    if !line.is_served {
        ensure!(
            step.calls.is_some() && step.calls == line.remote_port,
            "it was not sent there"
        );
    }
    check_protocol(truth, line, &steps[index + usize::from(!line.is_served)..])?;
    check_latency(truth, line, &steps, index)?;
    if let Some(id) = line.parent {
        let parent = all.iter().find(|it| it.id == id);
        parent.map_or(Ok(()), |it| check_parent(truth, line, it, &steps[..=index]))?;
    }
    for group in &line.groups {
        check_group(truth, line, group, &steps[index..], all)?;
    }
    for cause in &line.causes {
        check_cause(truth, step, cause)?;
        for party in &cause.chain {
            check_request_id(line, party, all)?;
        }
        let object = &cause.activity.object;
        let is_two_ends = object.starts_with("TCP:[127") && !line.socket.is_empty();
        ensure!(
            line.is_served || !is_two_ends || *object == line.socket,
            "{object} is another request's socket"
        );
    }
    check_time_in_the_loop(truth, step, &line.causes)?;
    check_sums(line, step)
}

/// `steps` begins with the step that served the line's request.
fn check_protocol(truth: &Truth, line: &RequestLine, steps: &[Step]) -> Result<()> {
    let has_tls = truth.incident.has_tls && steps[0].server == Server::Nginx;
    let protocol = match steps.get(1).map(|it| it.server) {
        Some(Server::Grpc) => "grpc",
        _ if has_tls => "http2",
        _ => steps[0].server.protocol(),
    };
    // gRPC is HTTP/2 too.
    let is_less_exact = (protocol, line.protocol.as_str()) == ("grpc", "http2");
    ensure!(
        line.protocol == protocol || line.protocol == "unknown" || is_less_exact,
        "its protocol was {protocol}"
    );
    ensure!(has_tls || !line.has_tls, "it was not inside TLS");
    Ok(())
}

/// `steps` ends with the line's own step.
fn check_parent(
    truth: &Truth,
    line: &RequestLine,
    parent: &RequestLine,
    steps: &[Step],
) -> Result<()> {
    let during = parent.began.saturating_sub(ROUNDING)..parent.began + parent.latency + ROUNDING;
    let is_before = match parent.pid == line.pid {
        true => parent.is_served && !line.is_served,
        false => steps.iter().any(|it| it.pids.contains(&parent.pid)),
    };
    let is_same_flow = parent.name.is_empty() || flow_of(truth, parent) == Some(steps[0].flow);
    ensure!(
        is_before && is_same_flow && during.contains(&(line.began + line.queued)),
        "its parent is not: {}",
        parent.printed
    );
    Ok(())
}

/// How many requests a group accounts for, with those of its name that have lines beside it.
pub fn counted(parent: &RequestLine, group: &Group, all: &[RequestLine]) -> usize {
    let children = all.iter().filter(|it| it.parent == Some(parent.id));
    let lines = children.filter(|it| it.name == group.name).count();
    match group.replaces_lines {
        true => lines + group.count as usize,
        false => lines.max(group.count as usize),
    }
}

/// `steps` begins with the parent's own step.
fn check_group(
    truth: &Truth,
    parent: &RequestLine,
    group: &Group,
    steps: &[Step],
    all: &[RequestLine],
) -> Result<()> {
    let [step, callee, ..] = steps else {
        anyhow::bail!("it made no calls");
    };
    ensure!(
        Flow::of_request(&group.name) == Some(step.flow)
            && group.protocol == callee.server.protocol()
            && group
                .remote_port
                .is_none_or(|it| it == truth.servers[&callee.server].0),
        "it made no calls of {} {}",
        group.protocol,
        group.name
    );
    let (shown, made) = (counted(parent, group, all), step.action.times as usize);
    ensure!(
        shown <= made,
        "it made {made} calls, and {shown} are counted"
    );
    let possible = callee.shortest * group.count..=parent.latency + ROUNDING;
    ensure!(
        possible.contains(&group.time),
        "its calls did not take {:?}",
        group.time
    );
    Ok(())
}

/// The line that a link refers to must be that party's, have the link's name, and be of that time.
fn check_request_id(line: &RequestLine, party: &Party, all: &[RequestLine]) -> Result<()> {
    let Some(theirs) = all.iter().find(|it| Some(it.id) == party.request_id) else {
        return Ok(());
    };
    let ends = |it: &RequestLine| it.began + it.latency + ROUNDING;
    // The request that a party served for this one cannot have been read before it. One that was ahead
    // can, and the chain then goes on with that request's calls.
    let has_left_flow = Flow::of_request(&theirs.name) != Flow::of_request(&line.name)
        || line
            .causes
            .iter()
            .flat_map(|it| &it.chain)
            .any(|it| it.is_ahead || it.is_holder);
    let is_in_time = theirs.began <= ends(line)
        && match has_left_flow {
            true => line.began <= ends(theirs) || party.is_holder,
            false => line.began <= theirs.began + theirs.queued + ROUNDING,
        };
    ensure!(
        theirs.id != line.id
            && theirs.pid == party.pid
            && party
                .request_name
                .as_ref()
                .is_none_or(|it| *it == theirs.name)
            && is_in_time,
        "the request of {} is not: {}",
        party.name(),
        theirs.printed
    );
    Ok(())
}

fn check_latency(truth: &Truth, line: &RequestLine, steps: &[Step], index: usize) -> Result<()> {
    let is_front = index == 0 && line.is_served;
    let calls = truth.calls_of(steps[index].flow);
    let calls = calls.filter(|call| !is_front || Some(call.port) == line.remote_port);
    let longest = calls
        .map(|call| call.longest)
        .max()
        .context("no client sent it from that port")?;
    // The client cannot tell when a server behind the front one returned from its last write.
    let slack = if is_front || !line.is_served {
        ROUNDING
    } else {
        DELAY
    };
    let shortest = steps[index + usize::from(!line.is_served)].shortest;
    ensure!(
        line.latency <= longest + slack,
        "the client measured only {longest:?}"
    );
    ensure!(
        line.latency + ROUNDING >= shortest,
        "it took at least {shortest:?}"
    );
    ensure!(
        !line.is_served || line.latency + ROUNDING >= line.queued + shortest,
        "it took at least {shortest:?} after the read"
    );
    Ok(())
}

/// Checks the totals, which many small causes can make wrong.
fn check_sums(line: &RequestLine, step: &Step) -> Result<()> {
    let sum = |kind| {
        let causes = line.causes.iter().filter(|it| it.activity.kind == kind);
        causes
            .filter(|it| !it.activity.is_queued())
            .filter(|it| kind != Kind::Blocked || !may_interrupt(step, &it.activity))
            .map(|it| it.time)
            .sum::<Duration>()
    };
    let all: Duration = line.causes.iter().map(|it| it.time).sum();
    ensure!(
        all <= line.latency * 102 / 100 + ROUNDING,
        "its causes add up to {all:?}"
    );
    let queues = line.causes.iter().filter(|it| it.activity.is_queued());
    let queued = queues.map(|it| it.time).sum::<Duration>().max(line.queued);
    // The text rounds each share to a whole percent.
    ensure!(
        queued <= step.most_queued + line.latency / 100 + ROUNDING,
        "it was queued for at most {:?}",
        step.most_queued
    );
    if step.action.computes {
        let (blocked, outside) = (
            sum(Kind::Blocked),
            line.latency.saturating_sub(step.shortest),
        );
        ensure!(
            blocked <= outside + step.shortest / 4,
            "it computed, and was not blocked for {blocked:?}"
        );
    } else {
        let running = sum(Kind::Running);
        ensure!(
            running <= MOST_OVERHEAD,
            "it waited, and did not run for {running:?}"
        );
    }
    Ok(())
}
