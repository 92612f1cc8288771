//! Follows a wait from one thread to the next, for as long as there is evidence for each link.

use super::{history::Episode, peers::ConnectionKey, ties::Ties};
use crate::command_lines::CommandLines;
use rtrace_model::{ChainLink, Nanos, Relation, Task, WaitPurpose};

const LONGEST_CHAIN: usize = 8;

/// The threads that `waiter` waited for during `first`. An idle thread waits for nobody.
pub fn follow(
    ties: &Ties,
    commands: &CommandLines,
    waiter: &Task,
    first: &Episode,
) -> Vec<ChainLink> {
    let mut chain: Vec<ChainLink> = Vec::new();
    let mut next = first.other.is_some().then(|| first.clone());
    while let Some(wait) = next.take().filter(|it| it.purpose.may_delay_work())
        && let Some((relation, other)) = wait.other.clone()
    {
        let is_new = other.tid != waiter.tid && chain.iter().all(|it| it.task.tid != other.tid);
        let doing = is_new
            .then(|| meanwhile(ties, &wait, relation, &other))
            .flatten()
            .filter(|it| it.purpose != WaitPurpose::Background);
        let command = commands.of(other.pid);
        chain.push(ChainLink {
            relation,
            command: command.filter(|_| other.pid != waiter.pid).cloned(),
            task: other,
            meanwhile: doing.as_ref().map(|it| it.doing.clone()),
            request: None,
        });
        next = doing.filter(|_| chain.len() < LONGEST_CHAIN);
    }
    chain
}

/// What `other` did for most of `wait`, counting only time that it spent on the waiter's behalf.
fn meanwhile(ties: &Ties, wait: &Episode, relation: Relation, other: &Task) -> Option<Episode> {
    let (from, to) = time_for_waiter(ties, wait, relation, other)?;
    let history = &ties.threads.get(other.tid)?.history;
    let (episode, time) = history.mostly(from, to)?;
    // If the wait still goes on, even late looks at an untraced thread show what holds it up.
    let is_known = time.is_most_of(wait.off_cpu) || wait.is_unfinished && history.since.is_none();
    // A peer that waits on the other end of this very socket is not working on the request.
    let waited_on = wait
        .doing
        .reason
        .object
        .file()
        .and_then(|it| ConnectionKey::at_client(&it));
    let peers_end = episode
        .doing
        .reason
        .object
        .file()
        .map(|it| ConnectionKey::at_server(&it));
    let is_mutual = waited_on.is_some() && waited_on == peers_end;
    (is_known && !is_mutual).then_some(episode)
}

fn time_for_waiter(
    ties: &Ties,
    wait: &Episode,
    relation: Relation,
    other: &Task,
) -> Option<(Nanos, Nanos)> {
    let span = (wait.from, wait.to);
    // A mutex or a place in line belongs to a thread, so whatever that thread does delays the waiter.
    if matches!(relation, Relation::Holder | Relation::Ahead) {
        return Some(span);
    }
    if ties.threads.interleaves(other) {
        return None;
    }
    let file = wait.doing.reason.object.file();
    let own = file.and_then(|it| ConnectionKey::at_client(&it));
    let is_for_waiter = |served: Option<ConnectionKey>| match (relation, served) {
        (Relation::Peer, Some(_)) => served == own,
        (Relation::Peer, None) => !own.is_some_and(|it| ties.peers.is_served_by_traced_thread(it)),
        _ => true,
    };
    let stretches = &ties.threads.get(other.tid)?.stretches;
    stretches.longest_within(span, is_for_waiter)
}
