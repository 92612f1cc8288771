//! The answer of `--why`: one screen of text, or the members of a JSON line.

use std::fmt::Write;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::{
    units::{self, duration},
    value::{escape, file},
};
use crate::model::{
    AccountedCause, Nanos, Occupation, OpenFile, Reason, Task, ThreadActivity, TimeAccount,
    Verdict, WaitObject, Waker,
};

const BAR: usize = 16;
const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
/// Lines for one thread alone, for the sum of several, and for those one by one.
const ALONE: usize = 10;
const SUM: usize = 6;
const THREADS: usize = 12;
/// How many reasons to wait are listed, and how many threads are named for one object, or for several.
const WAITING_GROUPS: usize = 6;
const FEW: usize = 4;
const MANY: usize = 32;
const WIDTH: usize = 100;
/// Below this percentage an item gets no line.
const LEAST: f64 = 0.5;
/// The most of the items, of their wakers and of a name that a JSON line has: it stays under 16 KiB.
const JSON_ITEMS: usize = 12;
const JSON_WAKERS: usize = 3;
const JSON_ROOM: usize = 14 << 10;

fn percent(part: Nanos, whole: Nanos) -> f64 {
    part.0 as f64 * 100.0 / whole.0.max(1) as f64
}

fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn screen(out: &mut Vec<u8>, verdict: &Verdict) {
    let mut text = String::new();
    let is_alone = verdict.busy_threads == 1;
    if !is_alone {
        let (threads, own) = (
            plural(verdict.busy_threads as u64, "busy thread"),
            duration(verdict.busy.wall),
        );
        _ = writeln!(
            text,
            "{threads} in {}: {own} in all, without waits for children",
            duration(verdict.elapsed)
        );
        items(&mut text, &verdict.busy, SUM);
    }
    let mut leaders = Vec::from_iter(&verdict.leaders);
    // Threads that hardly lived leave their lines to the others.
    let longest = leaders.iter().map(|it| it.1.wall).max().unwrap_or_default();
    leaders.retain(|it| percent(it.1.wall, longest) >= LEAST);
    let each = (THREADS / leaders.len().max(1)).min(SUM);
    for (task, account) in &leaders {
        _ = writeln!(text, "{}: {}", units::task(task), duration(account.wall));
        items(&mut text, account, if is_alone { ALONE } else { each });
    }
    let unlisted = verdict.busy_threads - leaders.len();
    if unlisted != 0 {
        _ = writeln!(
            text,
            "{} not listed; --json has every thread",
            plural(unlisted as u64, "busy thread")
        );
    }
    waiting(&mut text, verdict);
    if let Some(item) = verdict.idle.items.first() {
        _ = writeln!(
            text,
            "{}, mostly {}",
            plural(verdict.idle_threads as u64, "idle thread"),
            reason(&item.reason)
        );
    }
    if verdict.lost != 0 {
        _ = writeln!(
            text,
            "{} were lost, and their time counts as user code",
            plural(verdict.lost, "event")
        );
    }
    if verdict.unfollowed != 0 {
        _ = writeln!(
            text,
            "{} could not be followed",
            plural(verdict.unfollowed, "thread")
        );
    }
    if verdict.is_cut_off {
        text += "each thread's time ends at its last event in the file\n";
    }
    out.extend_from_slice(text.as_bytes());
}

/// Names the threads that may be stuck, with those that wait on the same thing together.
fn waiting(text: &mut String, verdict: &Verdict) {
    if verdict.waiting_threads == 0 {
        return;
    }
    let threads = plural(verdict.waiting_threads as u64, "thread");
    _ = writeln!(text, "{threads} only waited, and may be stuck or idle:");
    let mut groups = grouped(
        verdict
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
    let mut unlisted = verdict.waiting_threads;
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

/// In the order of each group's first thread.
fn grouped<'a>(threads: impl Iterator<Item = (&'a Task, Reason)>) -> Vec<(Reason, Vec<&'a Task>)> {
    let (mut groups, mut places) = (Vec::new(), FxHashMap::default());
    for (task, reason) in threads {
        // An address means the same only within a process.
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

fn items(text: &mut String, account: &TimeAccount, most: usize) {
    let mut line = |time: Nanos, words: &str| {
        let share = percent(time, account.wall);
        let eighths = (share / 100.0 * (BAR * 8) as f64).round() as usize;
        let bar = "█".repeat(eighths / 8) + EIGHTHS[eighths % 8];
        _ = writeln!(
            text,
            "  {share:5.1}% {bar:BAR$} {:>10}  {words}",
            duration(time)
        );
    };
    let mut rest = account.wall;
    for item in account
        .items
        .iter()
        .take(most)
        .filter(|item| percent(item.time, account.wall) >= LEAST)
    {
        line(item.time, &words(item));
        rest = rest - item.time;
    }
    if percent(rest, account.wall) >= LEAST {
        line(rest, "all else");
    }
}

fn words(item: &AccountedCause) -> String {
    let mut words = reason(&item.reason);
    if item.count > 1 {
        _ = write!(words, " ({}×)", item.count);
    }
    if let Some((first, time)) = item.wakers.first() {
        let name = match first {
            Waker::Task(task) => units::task(task),
            Waker::Interrupt => "an interrupt".to_owned(),
            Waker::SoftInterrupt => "a soft interrupt".to_owned(),
        };
        let others = if item.wakers.len() > 1 && percent(*time, item.time) < 90.0 {
            " and others"
        } else {
            ""
        };
        _ = write!(words, ", woken by {name}{others}");
    }
    words
}

fn reason(reason: &Reason) -> String {
    let mut name = Vec::new();
    escape::text(&mut name, &object(&reason.object).unwrap_or_default());
    let name = String::from_utf8_lossy(&name);
    let on = if name.is_empty() { "" } else { " on " };
    match (reason.activity, reason.call) {
        (ThreadActivity::User, _) => "running user code".to_owned(),
        (ThreadActivity::Kernel, Some(call)) => format!("running in the kernel, in {call}"),
        (ThreadActivity::Kernel, None) => "running in the kernel, in minor faults".to_owned(),
        (ThreadActivity::Runnable, _) => "waiting for a CPU".to_owned(),
        (ThreadActivity::MajorFault, _) => format!("major faults{on}{name}"),
        (ThreadActivity::Blocked, Some(call)) => format!("blocked in {call}{on}{name}"),
        (ThreadActivity::Blocked, None) if name.is_empty() => "blocked outside any call".to_owned(),
        (ThreadActivity::Blocked, None) => format!("blocked in minor faults on {name}"),
        (ThreadActivity::Stopped, _) => "stopped".to_owned(),
    }
}

/// Unescaped.
fn object(object: &WaitObject) -> Option<Vec<u8>> {
    Some(match object {
        WaitObject::None => return None,
        WaitObject::File(bytes) => {
            let (open, mut name) = (OpenFile::parse(bytes)?, Vec::new());
            if !file::endpoints(&mut name, &open, escape::Hex::Never) {
                open.write_path(&mut name);
            }
            name
        }
        WaitObject::Path(path) => path.to_vec(),
        WaitObject::Lock(address) => format!("lock {address:#x}").into(),
        WaitObject::Futex(address) => format!("{address:#x}").into(),
        WaitObject::Child(Some(tid)) => format!("child {tid}").into(),
        WaitObject::Child(None) => b"children".to_vec(),
        WaitObject::Several => b"several".to_vec(),
    })
}

/// Sets a member to text from a traced program, with its exact bytes beside it if need be.
fn set_text(owner: &mut Value, key: &str, bytes: &[u8]) {
    use base64::{Engine, prelude::BASE64_STANDARD};
    owner[key] = String::from_utf8_lossy(bytes).into();
    if str::from_utf8(bytes).is_err() {
        owner[format!("{key}_b64")] = BASE64_STANDARD.encode(bytes).into();
    }
}

fn nanos(time: Nanos) -> u64 {
    time.0.min(i64::MAX as u64)
}

fn cause(item: &AccountedCause) -> Value {
    let mut cause = json!({ "kind": item.reason.activity.name(), "ns": nanos(item.time), "count": nanos(Nanos(item.count)) });
    if let Some(call) = item.reason.call {
        cause["call"] = call.into();
    }
    if let Some(name) = object(&item.reason.object) {
        set_text(&mut cause, "object", &name);
    }
    let waker = |(waker, time): &(Waker, Nanos)| {
        let mut members = json!({ "kind": waker.name(), "ns": nanos(*time) });
        if let Waker::Task(task) = waker {
            members["tid"] = Some(task.tid.0).filter(|tid| *tid != 0).into();
            set_text(&mut members, "comm", task.comm.bytes());
        }
        members
    };
    if !item.wakers.is_empty() {
        cause["wakers"] = item.wakers.iter().take(JSON_WAKERS).map(waker).collect();
    }
    cause
}

/// The members of a `why` line. The causes that do not fit are summed in one of kind `other`.
pub fn members(account: &TimeAccount) -> Value {
    let (mut causes, mut room, mut rest) = (Vec::new(), JSON_ROOM, account.wall);
    for item in account.items.iter().take(JSON_ITEMS) {
        let cause = cause(item);
        if let Some(left) = room.checked_sub(escape::json(&cause).len()) {
            (room, rest) = (left, rest - item.time);
            causes.push(cause);
        }
    }
    if rest.0 != 0 {
        causes.push(json!({ "kind": "other", "ns": nanos(rest) }));
    }
    let mut members = json!({
        "wall_ns": nanos(account.wall),
        "cpu_ns": nanos(account.cpu()),
        "blocked_ns": nanos(account.blocked),
        "runq_ns": nanos(account.runnable),
        "user_ns": nanos(account.time_of(ThreadActivity::User)),
        "kernel_ns": nanos(account.time_of(ThreadActivity::Kernel)),
        "major_fault_ns": nanos(account.time_of(ThreadActivity::MajorFault)),
        "idle": account.occupation == Occupation::Idle,
        "causes": causes,
    });
    if let Occupation::Waiting(_) = account.occupation {
        members["waiting"] = true.into();
    }
    members
}
