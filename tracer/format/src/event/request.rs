//! Requests, each with its reply.

use super::contract::{EventFormat, EventSchema, JsonContext, TextContext};
use crate::{
    account,
    json::{
        member_schema::{
            JsonType::{Boolean, Integer, Word},
            always, exact, maybe,
        },
        members, shared_schema,
    },
    mark::Mark,
    value::{digits, escape, file, number::put},
};
use rtrace_model::{Event, OpenFile, PairedRequest, RequestEnding, RequestRole, TimeAccount};

/// Bytes for the member `causes`, so that a line stays under 16 KiB.
const CAUSES_ROOM: usize = 10 << 10;

impl EventFormat for PairedRequest {
    fn color(&self) -> Option<&'static str> {
        None
    }

    fn text(&self, out: &mut Vec<u8>, event: &Event<'_>, context: &mut TextContext) {
        if self.parent.is_none() {
            context.last_request = Some(self.id);
        } else if self.parent == context.last_request {
            put(out, "  ↳ ");
        }
        write_exchange(out, self);
        context.took(out, event.ended - event.began);
        write_account(out, self);
    }

    fn json(&self, out: &mut Vec<u8>, event: &Event<'_>, context: &mut JsonContext) {
        let (label, account) = (&self.label, self.account.as_ref());
        members::number(out, "id", self.id);
        if let Some(parent) = self.parent {
            members::number(out, "parent", parent);
        }
        members::quoted(out, "protocol", |out| put(out, label.protocol.name()));
        members::quoted(out, "role", |out| put(out, self.role.name()));
        if let Some(name) = &label.name {
            members::text(out, "name", &name.text);
            if name.is_cut {
                members::raw(out, "truncated", r#"["name"]"#);
            }
        }
        if let Some(status) = label.status {
            members::number(out, "status", status);
        }
        if let Some(code) = &label.error {
            members::text(out, "error_code", code.as_bytes());
        }
        context.scratch.clear();
        if OpenFile::parse(&self.socket).is_some_and(|socket| {
            file::endpoints(&mut context.scratch, &socket, escape::Hex::Never)
        }) {
            members::text(out, "socket", &context.scratch);
        }
        members::time(out, "dur_ns", event.ended - event.began);
        if self.ending != RequestEnding::Answered {
            members::quoted(out, "unanswered", |out| put(out, self.ending.name()));
        }
        members::flag(out, "by_turns", label.is_by_turns);
        members::raw(
            out,
            "overlapped",
            if self.is_overlapped { "true" } else { "false" },
        );
        if let Some(tid) = self.finished_by {
            members::number(out, "finished_by", tid.0);
        }
        let whole = account.filter(|it| !it.is_partial);
        members::time(out, "cpu_ns", whole.map(TimeAccount::cpu));
        members::time(out, "blocked_ns", whole.map(|it| it.blocked));
        members::time(out, "runq_ns", whole.map(|it| it.runnable));
        account::json::causes(out, account.unwrap_or(&TimeAccount::default()), CAUSES_ROOM);
    }

    fn marks(&self, event: &Event<'_>) -> Vec<Mark> {
        let mut detail = Vec::new();
        write_exchange(&mut detail, self);
        write_account(&mut detail, self);
        let name = self
            .label
            .name
            .as_ref()
            .map(|name| String::from_utf8_lossy(&name.text));
        vec![Mark {
            is_asynchronous: true,
            ..Mark::new(
                event,
                name.as_deref().unwrap_or(self.label.protocol.name()),
                &detail,
            )
        }]
    }
}

/// Appends the request and its result, as in `http GET /quote from 127.0.0.1:40312 = 200`.
fn write_exchange(out: &mut Vec<u8>, request: &PairedRequest) {
    let label = &request.label;
    put(out, label.protocol.name());
    if let Some(name) = &label.name {
        out.push(b' ');
        escape::text(out, &name.text);
        put(out, if name.is_cut { "..." } else { "" });
    }
    put(
        out,
        if request.role == RequestRole::Server {
            " from "
        } else {
            " to "
        },
    );
    match OpenFile::parse(&request.socket).and_then(|socket| socket.addresses()) {
        Some((_, remote)) => put(out, &remote.to_string()),
        None => put(out, "a local socket"),
    }
    if let Some(status) = label.status {
        put(out, " = ");
        digits::decimal(out, status);
    } else if let Some(code) = &label.error {
        put(out, " = ");
        escape::text(out, code.as_bytes());
    }
    put(
        out,
        match request.ending {
            RequestEnding::Answered => "",
            RequestEnding::Closed => " (closed without a whole reply)",
            RequestEnding::Unfinished => " (unfinished)",
        },
    );
}

fn write_account(out: &mut Vec<u8>, request: &PairedRequest) {
    if request.is_overlapped {
        put(out, " (overlaps others)");
    }
    if let Some(account) = request.account.as_ref().filter(|it| !it.items.is_empty()) {
        out.push(b' ');
        put(out, &account::words::brief_account(account));
    } else if let Some(tid) = request.finished_by {
        put(out, " finished by thread ");
        digits::decimal(out, tid.0);
    }
}

#[rustfmt::skip]
pub fn schema() -> EventSchema {
    ("From --requests: a request and its reply", vec![
        always("id", Integer, "Unique in the run"),
        maybe("parent", Integer, "The id of the request that its thread was serving, if the thread worked on nothing else"),
        always("protocol", Word, "http, redis, postgres, dns or unknown"),
        always("role", Word, "server or client"),
        maybe("name", Word, "The method and path, the command, or the statement without its values"),
        exact("name"),
        maybe("status", Integer, "HTTP's"),
        maybe("error_code", Word, "The first word of a Redis error, an SQLSTATE, or a DNS error such as NXDOMAIN"),
        maybe("socket", Word, "Its two ends"),
        exact("socket"),
        always("dur_ns", Integer, "From its first byte to the last of its reply"),
        maybe("unanswered", Word, "closed if the connection ended first; unfinished if the trace did"),
        maybe("by_turns", Boolean, "Its reply was taken to be all that came before the next request"),
        always("overlapped", Boolean, "Its thread had other requests open at the same time"),
        maybe("finished_by", Integer, "The thread that had the end of the reply, if that is another"),
        always("cpu_ns", Integer, "Its thread's time on a CPU meanwhile; null unless the thread worked only for this request").or_null(),
        always("blocked_ns", Integer, "Blocked").or_null(),
        always("runq_ns", Integer, "Waiting for a CPU").or_null(),
        always("causes", shared_schema::causes(), "The largest first. They add up to dur_ns, with unexplained time as the kind other, or are empty if nothing is known"),
    ])
}
