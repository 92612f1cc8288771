//! The members of `why` and `deadlock` lines.

use serde_json::{Value, json};

use super::words::object;
use crate::{
    format::{stack, value::escape},
    model::{
        AccountedCause, ChainLink, Deadlock, Nanos, Occupation, Reason, Relation, ThreadActivity,
        TimeAccount, Waker,
    },
};

/// The most of the items, of their wakers and of a name that a JSON line has: it stays under 16 KiB.
const JSON_ITEMS: usize = 12;
const JSON_WAKERS: usize = 3;
const JSON_ROOM: usize = 12 << 10;
/// A cause's stack has its share of this by time, but not under the least.
const STACKS_ROOM: f64 = 8192.0;
const LEAST_STACK_ROOM: usize = 400;
const MOST_TIDS: usize = 1500;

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

fn set_reason(owner: &mut Value, reason: &Reason) {
    if let Some(call) = reason.call {
        owner["call"] = call.into();
    }
    if let Some(name) = object(&reason.object) {
        set_text(owner, "object", &name);
    }
}

fn set_chain(cause: &mut Value, chain: &[ChainLink]) {
    let Some(first) = chain.first() else { return };
    let tid = |link: &ChainLink| Some(link.task.tid.0).filter(|tid| *tid != 0);
    if matches!(first.relation, Relation::Holder | Relation::Owner) {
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
            members["kind"] = doing.reason.activity.name().into();
            set_reason(&mut members, &doing.reason);
        }
        members
    };
    cause["chain"] = chain.iter().map(link).collect();
}

fn cause(item: &AccountedCause, whole: Nanos) -> Value {
    let mut cause = json!({ "kind": item.reason.activity.name(), "ns": nanos(item.time), "count": nanos(Nanos(item.count)) });
    set_reason(&mut cause, &item.reason);
    if let Some(symbol) = &item.symbol {
        cause["symbol"] = symbol[..symbol.floor_char_boundary(512)].into();
    }
    set_chain(&mut cause, item.chain());
    if let Some((site, _)) = item.sites.first() {
        let room = STACKS_ROOM * item.time.0 as f64 / whole.0.max(1) as f64;
        stack::set_json(&mut cause, site, (room as usize).max(LEAST_STACK_ROOM));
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
        let cause = cause(item, account.wall);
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
        "max_runq_ns": nanos(account.longest_runnable),
        "causes": causes,
    });
    if let Some((gap, doing)) = &account.stall {
        members["stall"] = json!({ "ns": nanos(*gap), "kind": doing.reason.activity.name() });
        set_reason(&mut members["stall"], &doing.reason);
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
