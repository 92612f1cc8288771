//! Scores one run: every line is checked, and then the planted request's line must give the cause.

use super::answer::{Kind, ParkedLine, RequestLine, ThreadLine};
use super::claims::{
    MAJOR, check_cause, check_time_in_the_loop, may_interrupt, name_the_culprit, own_function,
};
use super::plan::{Culprit, DELAY, Flow, LEAKED, Server};
use super::truth::{Step, Truth};
use anyhow::{Context, Result, anyhow, ensure};
use std::time::Duration;

/// The most CPU time that a request needs if its action only waits. A few milliseconds is usual.
const MOST_OVERHEAD: Duration = Duration::from_millis(150);
/// Allows for rounding, and for the difference between two clocks.
const ROUNDING: Duration = Duration::from_millis(2);

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Verdict {
    Named,
    NotNamed,
    /// rtrace did not show the planted request.
    Missing,
    /// The fault did not delay the planted request, so the truth about the run is not known.
    DidNotHappen,
    False,
}

pub struct Score {
    pub verdict: Verdict,
    /// Each reason, with the line of rtrace's that it is about.
    pub reasons: Vec<(String, String)>,
}

impl Score {
    pub fn new(verdict: Verdict, reason: &str, line: &str) -> Self {
        Self {
            verdict,
            reasons: vec![(reason.to_owned(), line.to_owned())],
        }
    }

    /// The worse of two scores, with the reasons for that verdict.
    pub fn and(mut self, other: Self) -> Self {
        if self.verdict == other.verdict {
            self.reasons.extend(other.reasons);
        } else if self.verdict < other.verdict {
            self = other;
        }
        self
    }

    fn of_line(is_named: bool, line: &str) -> Self {
        match is_named {
            true => Self::new(Verdict::Named, "it gives the cause", line),
            false => Self::new(Verdict::NotNamed, "it does not give the cause", line),
        }
    }

    fn and_check(self, check: Result<()>, line: &str) -> Self {
        match check {
            Ok(()) => self,
            Err(error) => self.and(Self::new(Verdict::False, &format!("{error:#}"), line)),
        }
    }
}

fn did_not_happen(truth: &Truth) -> Option<Score> {
    let reason = "the fault did not delay the planted request";
    (!truth.happened()).then(|| Score::new(Verdict::DidNotHappen, reason, ""))
}

/// Scores the lines of `--requests` that began during one run.
pub fn requests(truth: &Truth, lines: &[RequestLine]) -> Score {
    if let Some(score) = did_not_happen(truth) {
        return score;
    }
    let port = truth.call(Flow::Planted).map(|call| call.port);
    let is_planted = |it: &&RequestLine| {
        it.is_served && it.remote_port == port && flow_of(truth, it) == Some(Flow::Planted)
    };
    let score = match lines.iter().find(is_planted) {
        Some(line) => {
            let naming = naming_line(truth, line, lines);
            Score::of_line(naming.is_some(), &naming.unwrap_or(line).printed)
        }
        None => Score::new(Verdict::Missing, "the planted request has no line", ""),
    };
    lines.iter().fold(score, |score, line| {
        score.and_check(check_request(truth, line, lines), &line.printed)
    })
}

/// The line that gives the cause: the planted request's, or that of a request made for it.
fn naming_line<'a>(
    truth: &Truth,
    planted: &'a RequestLine,
    lines: &'a [RequestLine],
) -> Option<&'a RequestLine> {
    let culprit = truth.incident.culprit;
    if name_the_culprit(truth, &planted.causes)
        || (culprit == Culprit::Queue && planted.queued >= MAJOR)
    {
        return Some(planted);
    }
    let callee = truth
        .steps(Flow::Planted)
        .pop()
        .map(|last| truth.servers[&last.server].0);
    let mut children = lines.iter().filter(|it| it.parent == Some(planted.id));
    children.find(|child| {
        let calls_it = culprit == Culprit::Callee && child.remote_port == callee;
        (calls_it && child.latency >= MAJOR) || name_the_culprit(truth, &child.causes)
    })
}

fn flow_of(truth: &Truth, line: &RequestLine) -> Option<Flow> {
    let resolver = truth.servers.get(&Server::Resolver).map(|it| it.0);
    match line.remote_port.is_some() && line.remote_port == resolver {
        true => Some(Flow::Planted),
        false => Flow::of_request(&line.name),
    }
}

fn check_request(truth: &Truth, line: &RequestLine, lines: &[RequestLine]) -> Result<()> {
    let flow = flow_of(truth, line).context("no such request was made")?;
    let steps = truth.steps(flow);
    let index = steps.iter().position(|step| step.pids.contains(&line.pid));
    let index = index.context("this process had no part in the request")?;
    let step = &steps[index];
    let is_same = |it: &&RequestLine| {
        (it.pid, it.is_served, &it.name) == (line.pid, line.is_served, &line.name)
    };
    let (shown, made) = (
        lines.iter().filter(is_same).count(),
        truth.calls_of(flow).count(),
    );
    ensure!(
        shown <= made,
        "{made} such requests were made, and {shown} are shown"
    );
    ensure!(!line.has_failed, "the request succeeded");
    if !line.is_served {
        ensure!(
            step.calls.is_some() && step.calls == line.remote_port,
            "it was not sent there"
        );
    }
    check_latency(truth, line, &steps, index)?;
    if let Some(parent) = lines.iter().find(|it| Some(it.id) == line.parent) {
        let during =
            parent.began.saturating_sub(ROUNDING)..parent.began + parent.latency + ROUNDING;
        let is_right = flow_of(truth, parent) == Some(flow) && during.contains(&line.began);
        ensure!(is_right, "its parent is not: {}", parent.printed);
    }
    for cause in &line.causes {
        check_cause(truth, step, cause)?;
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
        line.latency + line.queued <= longest + slack,
        "the client measured only {longest:?}"
    );
    ensure!(
        line.latency + ROUNDING >= shortest,
        "it took at least {shortest:?}"
    );
    Ok(())
}

/// Checks the totals, which many small causes can make wrong.
fn check_sums(line: &RequestLine, step: &Step) -> Result<()> {
    let sum = |kind| {
        let causes = line.causes.iter().filter(|it| it.activity.kind == kind);
        causes
            .filter(|it| kind != Kind::Blocked || !may_interrupt(step, &it.activity))
            .map(|it| it.time)
            .sum::<Duration>()
    };
    let all: Duration = line.causes.iter().map(|it| it.time).sum();
    ensure!(
        all <= line.latency * 102 / 100 + ROUNDING,
        "its causes add up to {all:?}"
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

/// Scores `--why` on the front server: the first line of its text, and each thread in its JSON.
pub fn why(truth: &Truth, headline: Option<&ThreadLine>, threads: &[ThreadLine]) -> Score {
    if let Some(score) = did_not_happen(truth) {
        return score;
    }
    let is_named = |line: &ThreadLine| {
        truth.incident.culprit == Culprit::WaitingTasks || name_the_culprit(truth, &line.causes)
    };
    let score = match headline {
        _ if threads.is_empty() => Score::new(Verdict::Missing, "no thread has a line", ""),
        Some(line) => Score::of_line(is_named(line), &line.printed)
            .and_check(check_headline(truth, line), &line.printed),
        None => Score::of_line(truth.incident.culprit == Culprit::WaitingTasks, ""),
    };
    threads.iter().fold(score, |score, line| {
        score.and_check(check_thread(truth, line), &line.printed)
    })
}

/// Scores the groups of suspended tasks, in the text or in the JSON. They are read once all requests
/// have ended, so no task is in an action any more, but for those that were leaked.
pub fn parked(truth: &Truth, groups: &[ParkedLine]) -> Score {
    let is_planted = truth.incident.culprit == Culprit::WaitingTasks;
    let mut score = Score::of_line(true, "");
    score.reasons.clear();
    let mut leaked = groups
        .iter()
        .filter(|it| own_function(truth, &it.frames) == Some(LEAKED));
    if is_planted {
        let expected = truth.call(Flow::Planted).and_then(|it| it.backend);
        let count: u32 = leaked.clone().map(|it| it.count).sum();
        score = match leaked.next() {
            Some(line) if Some(count) == expected => Score::of_line(true, &line.printed),
            Some(line) => Score::new(
                Verdict::False,
                &format!("{expected:?} were leaked"),
                &line.printed,
            ),
            None => Score::of_line(false, ""),
        };
    }
    let routes = truth.incident.routes();
    groups.iter().fold(score, |score, line| {
        let function = own_function(truth, &line.frames).unwrap_or_default();
        let has_returned = routes.iter().any(|it| it.1.1.functions.contains(&function));
        let check = (!has_returned)
            .then_some(())
            .context("that function had returned");
        score.and_check(check, &line.printed)
    })
}

/// The steps that the front server took for slow requests.
fn slow_steps(truth: &Truth) -> Vec<Step> {
    let steps = [Flow::Planted, Flow::Unrelated, Flow::Holder].map(|flow| truth.steps(flow));
    steps
        .into_iter()
        .flatten()
        .filter(|it| it.server == truth.incident.front())
        .collect()
}

/// The first line must be true of one of the slow requests that its thread can have served.
fn check_headline(truth: &Truth, line: &ThreadLine) -> Result<()> {
    ensure!(
        !truth.idle_threads.contains(&line.tid),
        "this thread was idle"
    );
    let mut steps = slow_steps(truth);
    let is_on_thread = |step: &Step| truth.calls_of(step.flow).any(|it| it.tid == Some(line.tid));
    if steps.iter().any(is_on_thread) {
        steps.retain(is_on_thread);
    }
    let check = |step| {
        line.causes
            .iter()
            .try_for_each(|cause| check_cause(truth, step, cause))
    };
    let checks = steps.iter().map(check);
    checks
        .reduce(|first, next| next.or(first))
        .unwrap_or(Err(anyhow!("no request was slow")))
}

fn check_thread(truth: &Truth, line: &ThreadLine) -> Result<()> {
    // The JVM's first thread joins the thread that runs `main`, so it is also true that it is blocked.
    let is_launcher =
        truth.incident.front() == Server::Jvm && truth.servers[&Server::Jvm].1 == [line.tid];
    ensure!(
        line.is_idle
            || (is_launcher && !line.may_be_stuck)
            || !truth.idle_threads.contains(&line.tid),
        "this thread was idle, and is called stuck or busy"
    );
    let served_it = truth
        .calls_of(Flow::Planted)
        .any(|call| call.tid == Some(line.tid));
    ensure!(
        !(line.is_idle && served_it),
        "this thread served the planted request, and is called idle"
    );
    let steps = slow_steps(truth);
    let awaited = steps.iter().flat_map(|step| truth.awaited_by(step));
    let mut pids = Vec::from_iter(steps.iter().cloned().chain(awaited).flat_map(|it| it.pids));
    // A thread does wait for its client's next request.
    pids.push(truth.client_pid);
    let holder = truth.call(Flow::Holder).and_then(|call| call.tid);
    for cause in &line.causes {
        for party in &cause.chain {
            let name = party.name();
            ensure!(pids.contains(&party.pid), "it did not wait for {name}");
            let is_planted_wait = party.is_holder && holder.is_some() && cause.time >= MAJOR;
            ensure!(
                !is_planted_wait || party.tid == holder,
                "{name} only waited for the mutex too"
            );
        }
    }
    Ok(())
}
