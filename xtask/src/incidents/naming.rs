//! Decides whether an answer gives the root cause. Whether it is true is checked elsewhere.

use super::answer::{Activity, Cause, Kind, Party, RequestLine};
use super::chain::is_the_holder;
use super::claims::{MAJOR, own_function};
use super::plan::{Culprit, Flow, Reason};
use super::request_line::counted;
use super::truth::{Step, Truth};
use std::time::Duration;

/// Whether these causes of the planted request, in its front server, give the culprit.
pub fn name_the_culprit(truth: &Truth, causes: &[Cause]) -> bool {
    let (Some(actor), Some(last)) = (
        truth.acting_step(Flow::Planted),
        truth.steps(Flow::Planted).pop(),
    ) else {
        return false;
    };
    let naming = causes.iter().filter(|it| names(truth, it, &actor, &last));
    naming.map(|it| it.time).sum::<Duration>() >= MAJOR
}

fn names(truth: &Truth, cause: &Cause, actor: &Step, last: &Step) -> bool {
    let is_of_holder =
        |it: &Party| it.request_name.as_deref().and_then(Flow::of_request) == Some(Flow::Holder);
    let has_callee = cause.chain.iter().any(|it| last.pids.contains(&it.pid));
    let has_holder = cause.chain.iter().any(|it| is_the_holder(truth, it));
    let mut doings = doings(truth, cause, actor);
    let in_function = |it: &Activity| {
        own_function(truth, &it.frames) == Some(actor.action.functions[0])
            && (it.kind == Kind::Blocked) != actor.action.computes
            && it.kind != Kind::Other
    };
    match truth.incident.culprit {
        Culprit::Function => doings.any(in_function),
        Culprit::Callee => has_callee,
        Culprit::ManyCalls => has_callee && doings.any(in_function),
        Culprit::Holder => has_holder,
        Culprit::Queue => doings.any(Activity::is_queued),
        Culprit::Ahead => cause.chain.iter().any(|it| it.is_ahead && is_of_holder(it)),
        Culprit::Cause(reason) => doings.any(|it| it.reason == Some(reason)),
        Culprit::HolderOf(Reason::RowLock) => {
            let mut all = cause
                .chain
                .iter()
                .map(|it| &it.activity)
                .chain([&cause.activity]);
            all.any(|it| it.reason == Some(Reason::RowLock))
                && cause
                    .chain
                    .iter()
                    .any(|it| is_the_holder(truth, it) && is_of_holder(it))
        }
        Culprit::HolderOf(reason) => has_holder && doings.any(|it| it.reason == Some(reason)),
        Culprit::WaitingTasks => false,
    }
}

/// What a cause says that the planted request was doing in the server of its action.
fn doings<'a>(
    truth: &Truth,
    cause: &'a Cause,
    actor: &'a Step,
) -> impl Iterator<Item = &'a Activity> {
    let own = (actor.server == truth.incident.front()).then_some(&cause.activity);
    let links = cause
        .chain
        .iter()
        .take_while(|it| !it.is_ahead && !it.is_holder);
    let links = links.filter(|it| actor.pids.contains(&it.pid));
    own.into_iter().chain(links.map(|it| &it.activity))
}

/// The root cause in words.
pub fn wanted(truth: &Truth) -> String {
    let route = truth.incident.planted;
    let (actor, function) = (route.actor().name(), route.1.functions[0]);
    let callee = route.1.service.unwrap_or(route.actor()).name();
    match truth.incident.culprit {
        Culprit::Function | Culprit::WaitingTasks => format!("{function} in {actor}"),
        Culprit::Callee => format!("a wait for {callee}"),
        Culprit::ManyCalls => format!(
            "{function} waiting for {callee}, and a count of {}",
            route.1.times
        ),
        Culprit::Holder => "the holder".to_owned(),
        Culprit::Queue => format!("the queue of {actor}"),
        Culprit::Ahead => format!("a wait behind /holder in {actor}"),
        Culprit::Cause(reason) => format!("{reason:?} in {actor}"),
        Culprit::HolderOf(Reason::RowLock) => {
            "a row lock, its holder and the last statement".to_owned()
        }
        Culprit::HolderOf(reason) => format!("{reason:?} in {actor}, with the holder"),
    }
}

/// Whether the planted request has a group of calls that leaves none of them out.
pub fn counts_the_calls(truth: &Truth, run: &[RequestLine]) -> bool {
    let made = truth.incident.planted.1.times as usize;
    let mut planted = run
        .iter()
        .filter(|it| Flow::of_request(&it.name) == Some(Flow::Planted));
    planted.any(|line| line.groups.iter().any(|it| counted(line, it, run) == made))
}
