//! Reads the claims in rtrace's JSON, as docs/json.md describes it.

use super::answer::{
    Activity, Cause, Frame, Group, Kind, ParkedLine, Party, RequestLine, ThreadLine, remote_port,
};
use super::plan::Reason;
use anyhow::{Context, Result};
use serde_json::Value;
use std::time::Duration;

pub fn lines(output: &str) -> Result<Vec<Value>> {
    let parse = |line| serde_json::from_str(line).with_context(|| format!("not JSON: {line}"));
    output.lines().map(parse).collect()
}

pub fn requests(lines: &[Value]) -> Result<Vec<RequestLine>> {
    let request = |line: &Value| {
        let began: jiff::Timestamp = text(&line["ts"]).parse()?;
        Ok(RequestLine {
            id: line["id"].as_u64().context("a request has no id")?,
            parent: line["parent"].as_u64(),
            began: began.as_duration().unsigned_abs(),
            pid: id(&line["pid"]).context("a request has no pid")?,
            is_served: line["role"] == "server",
            protocol: text(&line["protocol"]),
            has_tls: line["tls"] == true,
            name: text(&line["name"]),
            socket: text(&line["socket"]),
            remote_port: remote_port(&text(&line["socket"])),
            has_failed: line["status"].as_u64().is_some_and(|status| status != 200)
                || line["unanswered"].is_string()
                || line["error_code"].is_string(),
            latency: time(&line["dur_ns"]),
            queued: time(&line["queued_ns"]),
            groups: list(&line["folded"]).map(group).collect(),
            causes: list(&line["causes"]).map(cause).collect(),
            printed: without_stacks(line),
        })
    };
    lines
        .iter()
        .filter(|it| it["type"] == "request")
        .map(request)
        .collect()
}

pub fn threads(lines: &[Value]) -> Vec<ThreadLine> {
    let thread = |line: &Value| ThreadLine {
        tid: id(&line["tid"]).unwrap_or_default(),
        is_idle: line["idle"] == true,
        may_be_stuck: line["waiting"] == true,
        causes: list(&line["causes"]).map(cause).collect(),
        printed: without_stacks(line),
    };
    lines
        .iter()
        .filter(|it| it["type"] == "why")
        .map(thread)
        .collect()
}

pub fn parked(lines: &[Value]) -> Vec<ParkedLine> {
    let group = |line: &Value| ParkedLine {
        count: id(&line["count"]).unwrap_or_default(),
        frames: activity(line).frames,
        printed: without_stacks(line),
    };
    let groups = lines.iter().filter(|it| it["type"] == "parked");
    groups.map(group).collect()
}

/// The tid and the pid of each line that is about a thread.
pub fn thread_ids(lines: &[Value]) -> impl Iterator<Item = (u32, u32)> {
    lines
        .iter()
        .filter_map(|line| id(&line["tid"]).zip(id(&line["pid"])))
}

fn group(group: &Value) -> Group {
    Group {
        protocol: text(&group["protocol"]),
        name: text(&group["name"]),
        count: id(&group["count"]).unwrap_or_default(),
        time: time(&group["dur_ns"]),
        ..Group::default()
    }
}

fn cause(cause: &Value) -> Cause {
    let party = |link: &Value| Party {
        pid: id(&link["pid"]).unwrap_or_default(),
        tid: id(&link["tid"]),
        comm: text(&link["comm"]),
        is_holder: link["relation"] == "holder",
        is_ahead: link["relation"] == "ahead",
        is_beside_chain: false,
        request_name: link["request_name"].as_str().map(str::to_owned),
        request_id: link["request_id"].as_u64(),
        activity: activity(link),
    };
    let mut chain = Vec::from_iter(list(&cause["chain"]).map(party));
    // These two fields are claims too, whether or not the chain repeats them.
    if let Some(pid) = id(&cause["peer_pid"]).filter(|pid| chain.iter().all(|it| it.pid != *pid)) {
        chain.push(Party {
            pid,
            comm: text(&cause["peer_comm"]),
            is_beside_chain: true,
            ..Party::default()
        });
    }
    if let Some(tid) = id(&cause["holder_tid"])
        && chain.iter().all(|it| it.tid != Some(tid) && it.pid != tid)
    {
        chain.push(Party {
            pid: tid,
            tid: Some(tid),
            is_holder: true,
            is_beside_chain: true,
            ..Party::default()
        });
    }
    Cause {
        time: time(&cause["ns"]),
        activity: activity(cause),
        chain,
    }
}

fn activity(owner: &Value) -> Activity {
    let frame = |frame: &Value| Frame {
        symbol: text(&frame["symbol"]),
        file: text(&frame["file"])
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .to_owned(),
    };
    let frames = list(&owner["stack"]).filter(|it| it["kernel"] != true);
    let place = owner["function"].as_str().map(|symbol| Frame {
        symbol: symbol.to_owned(),
        file: text(&owner["file"]),
    });
    Activity {
        reason: match owner["reason"].as_str() {
            Some("gc") => Some(Reason::Gc),
            Some("gil") => Some(Reason::Gil),
            Some("monitor") => Some(Reason::Monitor),
            Some("throttled") => Some(Reason::Throttled),
            Some("row_lock") => Some(Reason::RowLock),
            Some("queue") => Some(Reason::Queue),
            _ => None,
        },
        kind: match owner["kind"].as_str() {
            Some("user" | "kernel") => Kind::Running,
            Some("runq") => Kind::WaitingForCpu,
            Some("blocked") => Kind::Blocked,
            _ => Kind::Other,
        },
        call: text(&owner["call"]),
        object: text(&owner["object"]),
        frames: frames.map(frame).chain(place).collect(),
        is_whole_stack: owner["stack"].is_array() && owner["stack_cut"].is_null(),
    }
}

fn without_stacks(line: &Value) -> String {
    let mut line = line.clone();
    let strip = |owner: &mut Value| _ = owner.as_object_mut().map(|it| it.remove("stack"));
    strip(&mut line);
    line["causes"]
        .as_array_mut()
        .into_iter()
        .flatten()
        .for_each(strip);
    line.to_string()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn id(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}

fn time(nanos: &Value) -> Duration {
    Duration::from_nanos(nanos.as_u64().unwrap_or_default())
}
