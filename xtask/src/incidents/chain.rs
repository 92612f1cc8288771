//! Checks one cause and its chain against the truth. Each link must be a party that the link before
//! it waited for. An error says why the claim is false.

use super::answer::{Cause, Kind, Party};
use super::claims::{MAJOR, check_activity, own_function};
use super::plan::{Flow, Reason};
use super::truth::{Step, Truth};
use anyhow::{Context, Result, anyhow, ensure};
use std::time::Duration;

pub fn check_cause(truth: &Truth, step: &Step, cause: &Cause) -> Result<()> {
    check_activity(truth, step, &cause.activity, is_major(step, cause.time))?;
    let mut waiter = step.clone();
    for party in &cause.chain {
        if party.is_beside_chain {
            waiter = step.clone();
        }
        if let Some(theirs) = follow(truth, &waiter, party, cause.time)? {
            check_link(truth, &theirs, party, cause.time)
                .with_context(|| format!("about {}", party.name()))?;
            waiter = theirs;
        }
    }
    Ok(())
}

fn is_major(step: &Step, time: Duration) -> bool {
    time >= MAJOR && step.flow != Flow::Healthy
}

/// The step that `party` was taking while `waiter` waited for it. There is none for a thread of the
/// waiter's own process whose work is not known.
fn follow(truth: &Truth, waiter: &Step, party: &Party, time: Duration) -> Result<Option<Step>> {
    let name = party.name();
    if party.is_ahead {
        return step_ahead(truth, waiter, party, time);
    }
    if !waiter.pids.contains(&party.pid) {
        let mut awaited = truth.awaited_by(waiter).into_iter();
        let theirs = awaited.find(|it| it.pids.contains(&party.pid));
        let theirs = theirs.with_context(|| format!("it did not wait for {name}"))?;
        ensure!(
            !is_major(waiter, time) || is_thread_of(&theirs, party),
            "it waited for another thread of that process, and not for {name}"
        );
        return Ok(Some(theirs));
    }
    let is_worker = waiter.is_handed_over() && is_thread_of(waiter, party);
    if is_worker && is_major(waiter, time) && !party.is_holder {
        return Ok(Some(waiter.clone()));
    }
    // A program's threads wait briefly for each other's locks, and for its collector.
    let has_gc = truth.incident.reason() == Some(Reason::Gc);
    ensure!(
        !is_major(waiter, time) || has_gc || may_wait_for_thread(truth, waiter, party),
        "it did not wait for {name}, a thread of its own process"
    );
    let holder = truth.acting_step(Flow::Holder);
    Ok(holder.filter(|it| it.server == waiter.server && is_the_holder(truth, party)))
}

/// A party that is given by its pid may stand for any of its threads.
fn is_thread_of(step: &Step, party: &Party) -> bool {
    let is_right = |tid| tid == party.pid || step.tids.contains(&tid);
    step.tids.is_empty() || party.tid.is_none_or(is_right)
}

/// Whether a major wait of `step` can be for this thread of its own process.
fn may_wait_for_thread(truth: &Truth, step: &Step, party: &Party) -> bool {
    let joins_waiters = !party.is_holder && step.action.functions.contains(&"crowd_mutex");
    let needs_lock = step.flow == Flow::Planted || truth.incident.reason() == Some(Reason::Gil);
    needs_lock && (joins_waiters || is_the_holder(truth, party))
}

/// The step of the request that `party` is said to have served while `waiter` was queued.
fn step_ahead(truth: &Truth, waiter: &Step, party: &Party, time: Duration) -> Result<Option<Step>> {
    let request = party.request_name.as_deref();
    ensure!(
        waiter.pids.contains(&party.pid),
        "it was not queued for {}",
        party.name()
    );
    // The request that marks the run's start may be ending as the first of the run arrives.
    if time < MAJOR && request.and_then(Flow::of_request) == Some(Flow::Mark) {
        return Ok(None);
    }
    if request.is_none() && party.request_id.is_none() && can_delay_any(truth, party, time) {
        return Ok(None);
    }
    let routes = truth.incident.routes();
    let mut steps = routes.iter().flat_map(|it| truth.steps(it.0));
    let is_ahead = |it: &Step| {
        it.pids.contains(&party.pid)
            && request.is_none_or(|name| Flow::of_request(name) == Some(it.flow))
            && (it.flow != waiter.flow || truth.calls_of(it.flow).count() > 1)
            && (time < MAJOR || it.blocks_others())
    };
    let step = steps.find(is_ahead);
    let step = step.ok_or(anyhow!(
        "it was not behind {}",
        request.unwrap_or("a request")
    ))?;
    Ok((request.is_some() || time >= MAJOR).then_some(step))
}

/// Whether a thread can have been late to read in this way with no other request ahead: it did
/// something brief outside all actions, had no CPU, or was stopped by the planted collections.
fn can_delay_any(truth: &Truth, thread: &Party, time: Duration) -> bool {
    let collector = truth.acting_step(Flow::Planted);
    if [truth.incident.reason(), thread.activity.reason] == [Some(Reason::Gc); 2]
        && collector.is_some_and(|it| it.pids.contains(&thread.pid))
    {
        return true;
    }
    let function = own_function(truth, &thread.activity.frames).unwrap_or_default();
    let routes = truth.incident.routes();
    let is_in_action = routes.iter().any(|it| it.1.1.functions.contains(&function));
    !is_in_action && (time < MAJOR || thread.activity.kind == Kind::WaitingForCpu)
}

/// Checks what a party is said to have been doing for most of `time`, and for which request.
fn check_link(truth: &Truth, step: &Step, party: &Party, time: Duration) -> Result<()> {
    if let Some(name) = &party.request_name {
        let is_lookup = step.server.protocol() == "dns";
        ensure!(
            is_lookup || Flow::of_request(name) == Some(step.flow),
            "its request was not {name}"
        );
    }
    // A link gives a party's largest cause, which need not have half of the time.
    ensure!(
        !party.activity.is_queued() || time < MAJOR || time / 3 <= step.most_queued,
        "it was queued for at most {:?}",
        step.most_queued
    );
    check_activity(truth, step, &party.activity, is_major(step, time))
}

/// Whether `party` has what the planted request needs. In the planted request's own server that is
/// one thread, or one request where tasks share threads. Elsewhere it is a process.
pub fn is_the_holder(truth: &Truth, party: &Party) -> bool {
    match truth.acting_step(Flow::Holder) {
        Some(step) if step.server == truth.incident.planted.actor() => {
            let request = party.request_name.as_deref().and_then(Flow::of_request);
            match step.server.has_tasks() {
                true => step.pids.contains(&party.pid) && request == Some(Flow::Holder),
                false => party.tid.is_some_and(|tid| step.tids.contains(&tid)),
            }
        }
        _ => (truth.steps(Flow::Holder).last()).is_some_and(|it| it.pids.contains(&party.pid)),
    }
}
