//! The threads that did nothing but wait: those in a deadlock, and those that may be stuck.

use std::fmt::Write;

use rustc_hash::FxHashMap;

use rtrace_format::{
    account::words::{self, plural, reason},
    stack, units,
};
use rtrace_model::{CallSite, Diagnosis, Reason, Relation, StuckThread, Task, WaitObject};

/// How many groups of waiting threads are listed. A group names `FEW` threads if they wait on one
/// object, and `MANY` if they wait on several.
const WAITING_GROUPS: usize = 6;
const FEW: usize = 4;
const MANY: usize = 32;
const WIDTH: usize = 100;
/// Lines for the stack of a thread in a deadlock.
const FRAMES: usize = 12;
/// How many stacks of possibly stuck threads are shown. They share `STACK_LINES` lines.
const STACKS: usize = 4;
const STACK_LINES: usize = 12;

/// Appends up to `most` frames of a thread's stack, starting at the library function that the
/// program's own code called. A line counts the frames of the program's language that lie further in.
fn frames(text: &mut String, stuck: &StuckThread, most: usize) {
    let Some(stack) = &stuck.stack else { return };
    let first = CallSite::of(stack).map_or(0, |site| site.index.saturating_sub(1));
    let (inner, outer) = stack.frames().split_at(first);
    let hidden = inner.iter().filter(|it| it.language.is_some()).count();
    if hidden != 0 {
        _ = writeln!(
            text,
            "      … {} in libraries",
            plural(hidden as u64, "inner frame")
        );
    }
    let mut lines = Vec::new();
    let frames = outer.iter().filter(|it| !it.kernel).take(most);
    frames.for_each(|frame| stack::frame_line(&mut lines, frame));
    *text += &String::from_utf8_lossy(&lines);
}

pub fn deadlocks(text: &mut String, diagnosis: &Diagnosis) {
    for cycle in &diagnosis.deadlocks {
        _ = writeln!(
            text,
            "deadlock of {}:",
            plural(cycle.len() as u64, "thread")
        );
        for ((stuck, relation), (next, _)) in cycle.iter().zip(cycle.iter().cycle().skip(1)) {
            let what = match stuck.reason.call {
                Some(_) => words::named_reason(&stuck.reason, stuck.symbol.as_deref()),
                None => "blocked".to_owned(),
            };
            let link = match relation {
                Relation::Holder | Relation::Owner => "held by",
                Relation::Peer | Relation::Child | Relation::Ahead => "for",
            };
            _ = writeln!(
                text,
                "  {} is {what}, {link} {}",
                units::task(&stuck.task),
                units::task(&next.task)
            );
            frames(text, stuck, FRAMES);
        }
    }
}

/// Lists the threads that never returned from a wait, grouped by stack.
pub fn stuck(text: &mut String, diagnosis: &Diagnosis) {
    let mut groups: Vec<Vec<&StuckThread>> = Vec::new();
    for thread in diagnosis.stuck.iter().filter(|it| it.stack.is_some()) {
        match groups
            .iter_mut()
            .find(|group| group[0].stack == thread.stack)
        {
            Some(group) => group.push(thread),
            None => groups.push(vec![thread]),
        }
    }
    // Many threads with one stack are more likely an idle pool, so such groups come last.
    groups.truncate(2 * STACKS);
    groups.sort_by_key(|group| group.len() > FEW);
    groups.truncate(STACKS);
    for group in &groups {
        let names = Vec::from_iter(group.iter().take(FEW).map(|it| units::task(&it.task)));
        let more = (group.len() > FEW).then(|| format!(" and {} more", group.len() - FEW));
        _ = writeln!(
            text,
            "{}{} never came back from:",
            names.join(" "),
            more.unwrap_or_default()
        );
        frames(
            text,
            group[0],
            (STACK_LINES / groups.len() - 1).clamp(3, FRAMES / 2),
        );
    }
}

/// Lists the threads that may be stuck or idle, grouped by what they wait on.
pub fn waiting(text: &mut String, diagnosis: &Diagnosis) {
    if diagnosis.waiting_threads == 0 {
        return;
    }
    let threads = plural(diagnosis.waiting_threads as u64, "thread");
    _ = writeln!(text, "{threads} only waited, and may be stuck or idle:");
    let mut groups = grouped(
        diagnosis
            .waiting
            .iter()
            .map(|(task, reason)| (task, reason.clone())),
    );
    if groups.len() > WAITING_GROUPS {
        groups = grouped(groups.into_iter().flat_map(|(mut reason, tasks)| {
            if tasks.len() <= FEW && reason.object != WaitObject::None {
                reason.object = WaitObject::Several;
            }
            tasks.into_iter().map(move |task| (task, reason.clone()))
        }));
    }
    let mut unlisted = diagnosis.waiting_threads;
    for (cause, tasks) in groups.into_iter().take(WAITING_GROUPS) {
        // A pool's many threads of one name must not crowd out the others.
        let mut seen = FxHashMap::<Vec<u8>, usize>::default();
        let mut ranked: Vec<_> = tasks
            .into_iter()
            .map(|task| {
                let stem = task
                    .comm
                    .bytes()
                    .iter()
                    .copied()
                    .filter(|it| !it.is_ascii_digit());
                let count = seen.entry(stem.collect()).or_default();
                *count += 1;
                (*count > FEW, task)
            })
            .collect();
        ranked.sort_by_key(|(is_repeated, _)| *is_repeated);
        let most = if cause.object == WaitObject::Several {
            MANY
        } else {
            FEW
        };
        let mut words: Vec<_> = ranked
            .iter()
            .take(most)
            .map(|it| units::task(it.1))
            .collect();
        words.extend((ranked.len() > most).then(|| format!("and {} more", ranked.len() - most)));
        let mut line = format!("  {}:", reason(&cause));
        for word in words {
            if line.len() + word.len() > WIDTH {
                _ = writeln!(text, "{}", std::mem::replace(&mut line, "   ".into()));
            }
            line.extend([" ", &word]);
        }
        _ = writeln!(text, "{line}");
        unlisted -= ranked.len();
    }
    if unlisted != 0 {
        _ = writeln!(text, "  and {unlisted} more; --json has every thread");
    }
}

/// Groups threads by their reason to wait, in the order of each group's first thread.
fn grouped<'a>(threads: impl Iterator<Item = (&'a Task, Reason)>) -> Vec<(Reason, Vec<&'a Task>)> {
    let (mut groups, mut places) = (Vec::new(), FxHashMap::default());
    for (task, reason) in threads {
        // A futex address identifies a futex only within one process.
        let owner = matches!(reason.object, WaitObject::Futex(_)).then_some(task.pid);
        let place = *places
            .entry((owner, reason.clone()))
            .or_insert(groups.len());
        if place == groups.len() {
            groups.push((reason, Vec::new()));
        }
        groups[place].1.push(task);
    }
    groups
}
