//! Scores one run: every line is checked, and then the planted request's line must give the cause.

use super::answer::{ParkedLine, RequestLine, ThreadLine};
use super::chain::check_cause;
use super::claims::{MAJOR, own_function};
use super::naming::{counts_the_calls, name_the_culprit, wanted};
use super::plan::{Culprit, Flow, LEAKED, Server};
use super::request_line::{self, flow_of};
use super::truth::{Step, Truth};
use anyhow::{Context, Result, anyhow, ensure};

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
    /// The planted request's first line, if it has one.
    pub first_line: String,
}

impl Score {
    pub fn new(verdict: Verdict, reason: &str, line: &str) -> Self {
        Self {
            verdict,
            reasons: vec![(reason.to_owned(), line.to_owned())],
            first_line: String::new(),
        }
    }

    /// Says in each reason which of rtrace's outputs it is about.
    pub fn about(mut self, output: &str) -> Self {
        for (reason, _) in &mut self.reasons {
            *reason = format!("{output}: {reason}");
        }
        self
    }

    /// The worse of two scores, with the reasons for that verdict. It keeps this one's first line.
    pub fn and(mut self, other: Self) -> Self {
        if self.verdict == other.verdict {
            self.reasons.extend(other.reasons);
        } else if self.verdict < other.verdict {
            (self.verdict, self.reasons) = (other.verdict, other.reasons);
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

/// Scores the lines of `--requests` that began during one run. `all` has those of the whole trace.
pub fn requests(truth: &Truth, run: &[RequestLine], all: &[RequestLine]) -> Score {
    if let Some(score) = did_not_happen(truth) {
        return score;
    }
    let port = truth.call(Flow::Planted).map(|call| call.port);
    let front = &truth.servers[&truth.incident.front()].1;
    let is_first = |it: &&RequestLine| {
        it.is_served
            && front.contains(&it.pid)
            && it.remote_port == port
            && flow_of(truth, it) == Some(Flow::Planted)
    };
    let score = match run.iter().find(is_first) {
        Some(line) => {
            let is_named = name_the_culprit(truth, &line.causes)
                && (truth.incident.culprit != Culprit::ManyCalls || counts_the_calls(truth, run));
            let mut score = Score::of_line(is_named, &line.printed);
            if !is_named {
                score.reasons[0].0 += &format!(": {}", wanted(truth));
            }
            score.first_line.clone_from(&line.printed);
            score
        }
        None => Score::new(Verdict::Missing, "the planted request has no line", ""),
    };
    run.iter().fold(score, |score, line| {
        score.and_check(request_line::check(truth, line, run, all), &line.printed)
    })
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
