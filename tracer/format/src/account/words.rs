//! Causes and chains of waits, in words.

use std::fmt::Write;

use crate::{
    command_line, units,
    value::{escape, file},
};
use rtrace_model::{
    AccountedCause, CallSite, ChainLink, CommandLine, Meanwhile, Nanos, OpenFile, Reason, Relation,
    RequestName, Suspect, Task, ThreadActivity, Tid, TimeAccount, WaitObject, Waker,
};

/// How much of a command line is shown.
const COMMAND_WIDTH: usize = 48;
/// A one-line account has at most this many causes. All but the first need `BRIEF_LEAST` percent.
const BRIEF_CAUSES: usize = 3;
const BRIEF_LEAST: f64 = 10.0;

pub fn percent(part: Nanos, whole: Nanos) -> f64 {
    part.0 as f64 * 100.0 / whole.0.max(1) as f64
}

pub fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn cause(item: &AccountedCause) -> String {
    let mut words = named_reason(&item.reason, item.symbol.as_deref());
    if item.count > 1 {
        _ = write!(words, " ({}×)", item.count);
    }
    if let Some((first, time)) = item
        .wakers
        .first()
        // A runtime's waits end in timeouts and hand-overs, which say nothing about their cause.
        .filter(|_| item.reason.suspect().is_none())
        .filter(|(waker, _)| matches!(waker, Waker::Task(_)) || item.chains.is_empty())
    {
        let name = match first {
            Waker::Task(task) => units::task(task),
            Waker::Interrupt => "an interrupt".to_owned(),
            Waker::SoftInterrupt => "a soft interrupt".to_owned(),
            Waker::Timer { .. } => "a timer".to_owned(),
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

fn suspect(activity: ThreadActivity, suspect: Suspect) -> &'static str {
    match (suspect, activity) {
        (Suspect::Collection, ThreadActivity::User) => "collecting garbage",
        (Suspect::Collection, ThreadActivity::Kernel) => "collecting garbage, in the kernel",
        (Suspect::Collection, ThreadActivity::Runnable) => {
            "waiting for a CPU, in a garbage collection"
        }
        (Suspect::Collection, _) => "paused for a garbage collection or safepoint",
        (Suspect::InterpreterLock, _) => "waiting for the GIL",
        (Suspect::Monitor, _) => "waiting for a Java monitor",
        (Suspect::Throttling, _) => "throttled by its cgroup's CPU quota",
        (Suspect::RowLock, _) => "waiting for a row lock",
        (Suspect::Queue, _) => "queued before the read",
    }
}

pub fn reason(reason: &Reason) -> String {
    if let Some(cause) = reason.suspect() {
        return suspect(reason.activity, cause).to_owned();
    }
    let mut name = Vec::new();
    escape::text(&mut name, &object(&reason.object).unwrap_or_default());
    let name = String::from_utf8_lossy(&name);
    let on = if name.is_empty() { "" } else { " on " };
    let is_socket = reason.object.file().is_some_and(|it| it.socket().is_some())
        || matches!(reason.object, WaitObject::Service(_));
    match (reason.activity, reason.call) {
        (ThreadActivity::User, _) => "running user code".to_owned(),
        (ThreadActivity::Kernel, Some(call)) => format!("running in the kernel, in {call}"),
        (ThreadActivity::Kernel, None) if reason.object == WaitObject::Several => {
            "running in the kernel".to_owned()
        }
        (ThreadActivity::Kernel, None) => "running in the kernel, in minor faults".to_owned(),
        (ThreadActivity::Runnable, _) => "waiting for a CPU".to_owned(),
        (ThreadActivity::MajorFault, _) => format!("major faults{on}{name}"),
        (ThreadActivity::Blocked, Some(call)) => format!("blocked in {call}{on}{name}"),
        (ThreadActivity::Blocked, None) if reason.object == WaitObject::Several => {
            "blocked in many short waits".to_owned()
        }
        (ThreadActivity::Blocked, None) if reason.object == WaitObject::Suspension => {
            "suspended".to_owned()
        }
        (ThreadActivity::Blocked, None) if is_socket => format!("waiting for the reply on {name}"),
        (ThreadActivity::Blocked, None) if name.is_empty() => "blocked outside any call".to_owned(),
        (ThreadActivity::Blocked, None) => format!("blocked in minor faults on {name}"),
        (ThreadActivity::Stopped, _) => "stopped".to_owned(),
    }
}

/// The name of a wait's object, unescaped.
pub fn object(object: &WaitObject) -> Option<Vec<u8>> {
    Some(match object {
        WaitObject::None | WaitObject::Suspect(_) => return None,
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
        WaitObject::Service(address) => format!("TCP:[*->{address}]").into(),
        WaitObject::Several => b"several".to_vec(),
        WaitObject::Suspension => b"task".to_vec(),
    })
}

fn escaped(text: &str) -> String {
    let mut out = Vec::new();
    escape::text(&mut out, text.as_bytes());
    String::from_utf8_lossy(&out).into_owned()
}

pub fn named_reason(cause: &Reason, symbol: Option<&str>) -> String {
    reason(cause)
        + &symbol
            .map(|name| format!(" ({})", escaped(name)))
            .unwrap_or_default()
}

/// Formats a call site, as in `at Basket.price (shop.py:13)`.
pub fn site(site: &CallSite) -> String {
    let script = site.script().map(|it| format!(" from {}", place(&it)));
    format!("at {}{}", place(site), script.unwrap_or_default())
}

fn place(site: &CallSite) -> String {
    let frame = site.frame();
    let file = frame
        .file
        .as_deref()
        .and_then(|path| path.rsplit('/').next());
    escaped(&match (file, frame.line) {
        (Some(file), Some(line)) => format!("{} ({file}:{line})", frame.label()),
        _ => frame.label().to_string(),
    })
}

pub fn meanwhile(doing: &Meanwhile) -> String {
    let what = match doing.reason.activity {
        ThreadActivity::User if doing.reason.suspect().is_none() => "running".to_owned(),
        _ => reason(&doing.reason),
    };
    what + &doing
        .site
        .as_ref()
        .map(|it| format!(" {}", site(it)))
        .unwrap_or_default()
}

/// Names a thread, or its process if the thread is not known.
fn name(task: &Task) -> String {
    let tid = if task.tid.0 == 0 {
        Tid(task.pid.0)
    } else {
        task.tid
    };
    units::task(&Task {
        tid,
        ..task.clone()
    })
}

pub fn request_name(name: &RequestName) -> String {
    let mut out = Vec::new();
    escape::text(&mut out, &name.text);
    String::from_utf8_lossy(&out).into_owned() + if name.is_cut { "..." } else { "" }
}

/// Formats a chain, as in `waits for gunicorn/7, which waits for redis/5, which is running`.
pub fn chain(links: &[ChainLink]) -> String {
    let mut text = String::new();
    for (index, link) in links.iter().enumerate() {
        let before = index
            .checked_sub(1)
            .and_then(|it| links[it].meanwhile.as_ref());
        let lock = before.and_then(|it| it.reason.suspect());
        let relation = match link.relation {
            Relation::Holder if lock == Some(Suspect::RowLock) => "for a row lock held by",
            Relation::Holder if lock == Some(Suspect::InterpreterLock) => "for the GIL held by",
            Relation::Holder if lock == Some(Suspect::Monitor) => "for a Java monitor held by",
            Relation::Holder => "for the holder",
            Relation::Owner => "for the owner",
            Relation::Peer | Relation::Child => "for",
            Relation::Ahead => "behind",
        };
        _ = write!(
            text,
            "{}waits {relation} {}",
            if index == 0 { "" } else { ", which " },
            name(&link.task)
        );
        let request = link.request.as_ref().and_then(|it| it.name.as_ref());
        match (link.relation, request.map(request_name)) {
            (Relation::Child, _) => text += &command(link.command.as_ref()),
            (Relation::Ahead, Some(name)) => _ = write!(text, " (serving {name})"),
            (Relation::Holder, Some(name)) => _ = write!(text, " (last ran {name})"),
            _ => {}
        }
        match &link.meanwhile {
            Some(doing) if index + 1 == links.len() => {
                _ = write!(text, ", which is {}", meanwhile(doing))
            }
            Some(Meanwhile {
                site: Some(place), ..
            }) => _ = write!(text, " {}", site(place)),
            Some(_) | None => {}
        }
    }
    text
}

/// Formats a command line, as in ` (cc1 … lexer.c)`. Empty if the command has no arguments.
pub fn command(line: Option<&CommandLine>) -> String {
    let line = line.filter(|line| line.words().nth(1).is_some());
    line.map(|line| format!(" ({})", command_line::brief(line, COMMAND_WIDTH)))
        .unwrap_or_default()
}

/// An account's largest causes, on one line.
pub fn brief_account(account: &TimeAccount) -> String {
    let mut text = String::new();
    for (index, item) in account.items.iter().take(BRIEF_CAUSES).enumerate() {
        let share = percent(item.time, account.wall);
        if (index != 0 || account.is_partial) && share < BRIEF_LEAST {
            break;
        }
        let what = named_reason(&item.reason, item.symbol.as_deref());
        _ = write!(
            text,
            "{}{}% {what}",
            if index == 0 { "" } else { "; " },
            share.round() as u32
        );
        if item.count > 1 && item.reason.activity == ThreadActivity::Blocked {
            _ = write!(text, " ({}×)", item.count);
        }
        if let Some(place) = item.site() {
            text.extend([" ", &site(place)]);
        }
        let links = item.chain();
        if !links.is_empty() {
            text.extend([": ", &chain(&links)]);
        }
    }
    text
}
