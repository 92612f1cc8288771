//! The members of `why` and `deadlock` lines.

use serde_json::{Value, json};

use super::words::object;
use crate::{json::members, stack, value::escape};
use rtrace_model::{
    AccountedCause, CallSite, ChainLink, Deadlock, Meanwhile, Nanos, Occupation, Reason, Relation,
    ThreadActivity, TimeAccount, Waker,
};

/// The most causes that a line has, and the most wakers of each.
const JSON_ITEMS: usize = 12;
const JSON_WAKERS: usize = 3;
/// Bytes for the stacks of one line. Each cause gets a share in proportion to its time, but at
/// least `LEAST_STACK_ROOM`.
const STACKS_ROOM: f64 = 8192.0;
const LEAST_STACK_ROOM: usize = 400;
const MOST_TIDS: usize = 1500;
const MOST_NAME_BYTES: usize = 512;

/// Sets a member to text from a traced program. If that is not UTF-8, `KEY_b64` gets the exact
/// bytes.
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

fn set_reason(owner: &mut Value, reason: &Reason) {
    if let Some(call) = reason.call {
        owner["call"] = call.into();
    }
    if let Some(suspect) = reason.suspect() {
        owner["reason"] = suspect.name().into();
    }
    if let Some(name) = object(&reason.object) {
        set_text(owner, "object", &name);
    }
}

/// Sets the members that say what a thread mostly did, and where in its code.
fn set_meanwhile(owner: &mut Value, doing: &Meanwhile) {
    owner["kind"] = doing.reason.activity.name().into();
    set_reason(owner, &doing.reason);
    if let Some(frame) = doing.site.as_ref().map(CallSite::frame) {
        owner["function"] = short(&frame.label().to_string()).into();
        if let Some((file, line)) = frame.file.as_deref().zip(frame.line) {
            owner["file"] = short(file.rsplit('/').next().unwrap_or(file)).into();
            owner["line"] = line.into();
        }
    }
}

fn short(name: &str) -> &str {
    &name[..name.floor_char_boundary(MOST_NAME_BYTES)]
}

fn set_chain(cause: &mut Value, chain: &[ChainLink]) {
    let Some(first) = chain.first() else { return };
    let tid = |link: &ChainLink| Some(link.task.tid.0).filter(|tid| *tid != 0);
    if matches!(
        first.relation,
        Relation::Holder | Relation::Owner | Relation::Ahead
    ) {
        cause["holder_tid"] = tid(first).unwrap_or(first.task.pid.0).into();
    }
    if matches!(first.relation, Relation::Peer | Relation::Owner) {
        cause["peer_pid"] = first.task.pid.0.into();
        set_text(cause, "peer_comm", first.task.comm.bytes());
    }
    let link = |link: &ChainLink| {
        let mut members =
            json!({ "relation": link.relation, "pid": link.task.pid.0, "tid": tid(link) });
        set_text(&mut members, "comm", link.task.comm.bytes());
        if let Some(doing) = &link.meanwhile {
            set_meanwhile(&mut members, doing);
        }
        if let Some(request) = &link.request {
            members["request_id"] = request.id.into();
            if let Some(name) = &request.name {
                set_text(&mut members, "request_name", &name.text);
            }
        }
        members
    };
    cause["chain"] = chain.iter().map(link).collect();
}

fn cause(item: &AccountedCause, whole: Nanos) -> Value {
    let mut cause = json!({ "kind": item.reason.activity.name(), "ns": nanos(item.time), "count": nanos(Nanos(item.count)) });
    set_reason(&mut cause, &item.reason);
    if let Some(symbol) = &item.symbol {
        cause["symbol"] = short(symbol).into();
    }
    set_chain(&mut cause, &item.chain());
    if let Some(site) = item.site() {
        let room = STACKS_ROOM * item.time.0 as f64 / whole.0.max(1) as f64;
        stack::set_json(&mut cause, site, (room as usize).max(LEAST_STACK_ROOM));
    }
    let waker = |(waker, time): &(Waker, Nanos)| {
        let mut members = json!({ "kind": waker.name(), "ns": nanos(*time) });
        if let Waker::Task(task) = waker {
            members["tid"] = Some(task.tid.0).filter(|tid| *tid != 0).into();
            set_text(&mut members, "comm", task.comm.bytes());
        } else if let Waker::Timer { .. } = waker {
            members["timer"] = true.into();
        }
        members
    };
    if !item.wakers.is_empty() {
        cause["wakers"] = item.wakers.iter().take(JSON_WAKERS).map(waker).collect();
    }
    cause
}

/// Appends the member `causes`. Those that do not fit in `room` are summed in one of kind `other`.
pub fn causes(out: &mut Vec<u8>, account: &TimeAccount, room: usize) {
    members::raw(out, "causes", "[");
    let (first, mut rest) = (out.len(), account.wall);
    for item in account.items.iter().take(JSON_ITEMS) {
        let start = out.len();
        out.extend((start != first).then_some(b','));
        write_cause(out, item, account.wall);
        if out.len() - first > room {
            out.truncate(start);
        } else {
            rest = rest - item.time;
        }
    }
    if rest.0 != 0 {
        out.extend((out.len() != first).then_some(b','));
        out.extend_from_slice(br#"{"kind":"other""#);
        members::time(out, "ns", rest);
        out.push(b'}');
    }
    out.push(b']');
}

/// Appends one cause. Requests have millions of simple causes, so those skip building a JSON value.
fn write_cause(out: &mut Vec<u8>, item: &AccountedCause, whole: Nanos) {
    let is_plain = item.wakers.is_empty()
        && item.chains.is_empty()
        && item.sites.is_empty()
        && item.symbol.is_none()
        && item.reason.suspect().is_none();
    if !is_plain {
        return out.extend_from_slice(escape::json(&cause(item, whole)).as_ref());
    }
    out.extend(
        [
            br#"{"kind":""#,
            item.reason.activity.name().as_bytes(),
            b"\"",
        ]
        .into_iter()
        .flatten(),
    );
    members::time(out, "ns", item.time);
    members::time(out, "count", Nanos(item.count));
    if let Some(call) = item.reason.call {
        members::text(out, "call", call.as_bytes());
    }
    if let Some(name) = object(&item.reason.object) {
        members::text(out, "object", &name);
    }
    out.push(b'}');
}

/// The members of a `why` line, other than `causes` and the command line.
pub fn members(account: &TimeAccount) -> Value {
    let mut members = json!({
        "wall_ns": nanos(account.wall),
        "cpu_ns": nanos(account.cpu()),
        "blocked_ns": nanos(account.blocked),
        "runq_ns": nanos(account.runnable),
        "user_ns": nanos(account.time_of(ThreadActivity::User)),
        "kernel_ns": nanos(account.time_of(ThreadActivity::Kernel)),
        "major_fault_ns": nanos(account.time_of(ThreadActivity::MajorFault)),
        "idle": account.occupation == Occupation::Idle,
        "max_runq_ns": nanos(account.longest_runnable),
    });
    if let Some((gap, doing)) = &account.stall {
        members["stall"] = json!({ "ns": nanos(*gap) });
        set_meanwhile(&mut members["stall"], doing);
    }
    if let Occupation::Waiting(_) = account.occupation {
        members["waiting"] = true.into();
    }
    members
}

pub fn deadlock(cycle: &Deadlock) -> Value {
    let tids = Vec::from_iter(cycle.iter().take(MOST_TIDS).map(|(it, _)| it.task.tid.0));
    json!({ "threads": cycle.len(), "tids": tids })
}
