//! Requests, each with its reply.

use super::contract::{EventFormat, EventSchema, JsonContext, TextContext};
use crate::{
    account,
    json::{
        member_schema::{
            JsonType::{Boolean, Integer, Word},
            always, exact, maybe, objects,
        },
        members, shared_schema,
    },
    mark::Mark,
    value::{digits, escape, file, number::put},
};
use rtrace_model::{
    Event, FoldedRequests, OpenFile, PairedRequest, Protocol, RequestEnding, RequestName,
    RequestRole, TimeAccount,
};

/// Bytes for the member `causes`, so that a line stays under 16 KiB.
const CAUSES_ROOM: usize = 10 << 10;
const CHILD: &str = "  ↳ ";

impl EventFormat for PairedRequest {
    fn color(&self) -> Option<&'static str> {
        None
    }

    fn text(&self, out: &mut Vec<u8>, event: &Event<'_>, context: &mut TextContext) {
        if self.parent.is_none() {
            context.last_request = Some(self.id);
        } else if self.parent == context.last_request {
            put(out, CHILD);
        }
        write_exchange(out, self);
        context.took(out, event.ended - event.began);
        write_account(out, self, context.look.width);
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
        members::flag(out, "tls", label.is_tls);
        context.scratch.clear();
        if OpenFile::parse(&self.socket).is_some_and(|socket| {
            file::endpoints(&mut context.scratch, &socket, escape::Hex::Never)
        }) {
            members::text(out, "socket", &context.scratch);
        }
        members::time(out, "dur_ns", event.ended - event.began);
        if let Some(queued) = self.queued {
            members::time(out, "queued_ns", queued);
        }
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
        members::time(out, "cpu_ns", self.cpu);
        members::time(out, "blocked_ns", whole.map(|it| it.blocked));
        members::time(out, "runq_ns", whole.map(|it| it.runnable));
        if !self.folded.is_empty() {
            write_folded_json(out, &self.folded);
        }
        account::json::causes(out, account.unwrap_or(&TimeAccount::default()), CAUSES_ROOM);
    }

    fn marks(&self, event: &Event<'_>) -> Vec<Mark> {
        let mut detail = Vec::new();
        write_exchange(&mut detail, self);
        write_account(&mut detail, self, None);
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

fn write_folded_json(out: &mut Vec<u8>, folded: &[FoldedRequests]) {
    members::raw(out, "folded", "[");
    for (index, group) in folded.iter().enumerate() {
        out.extend((index != 0).then_some(b','));
        out.extend(
            [r#"{"protocol":""#, group.protocol.name(), "\""]
                .concat()
                .bytes(),
        );
        if let Some(name) = &group.name {
            members::text(out, "name", &name.text);
        }
        members::number(out, "count", group.count);
        members::time(out, "dur_ns", group.took);
        out.push(b'}');
    }
    out.push(b']');
}

/// Appends the line for many requests alike, as in `↳ 200× redis GET to 127.0.0.1:6379 <0.041>`.
pub fn write_folded(out: &mut Vec<u8>, group: &FoldedRequests, context: &TextContext) {
    put(out, CHILD);
    digits::decimal(out, group.count);
    put(out, "× ");
    write_name(out, group.protocol, group.name.as_ref());
    write_peer(out, RequestRole::Client, &group.socket);
    context.took(out, group.took);
}

fn write_name(out: &mut Vec<u8>, protocol: Protocol, name: Option<&RequestName>) {
    put(out, protocol.name());
    if let Some(name) = name {
        out.push(b' ');
        escape::text(out, &name.text);
        put(out, if name.is_cut { "..." } else { "" });
    }
}

fn write_peer(out: &mut Vec<u8>, role: RequestRole, socket: &[u8]) {
    put(
        out,
        match role {
            RequestRole::Server => " from ",
            RequestRole::Client => " to ",
        },
    );
    match OpenFile::parse(socket).and_then(|socket| socket.addresses()) {
        Some((_, remote)) => put(out, &remote.to_string()),
        None => put(out, "a local socket"),
    }
}

/// Appends the request and its result, as in `http GET /quote from 127.0.0.1:40312 = 200`.
fn write_exchange(out: &mut Vec<u8>, request: &PairedRequest) {
    let label = &request.label;
    write_name(out, label.protocol, label.name.as_ref());
    write_peer(out, request.role, &request.socket);
    if let Some(status) = label.status {
        put(out, " = ");
        digits::decimal(out, status);
    }
    if let Some(code) = &label.error {
        put(out, if label.status.is_some() { " " } else { " = " });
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

fn write_account(out: &mut Vec<u8>, request: &PairedRequest, width: Option<usize>) {
    let causes = request.account.as_ref().map(account::words::brief_account);
    if let Some(causes) = causes.filter(|it| !it.is_empty()) {
        return account::wrapping::append(out, &causes, width);
    }
    if request.is_overlapped {
        put(out, " (overlaps others)");
    }
    if let Some(tid) = request.finished_by {
        put(out, " finished by thread ");
        digits::decimal(out, tid.0);
    }
}

#[rustfmt::skip]
pub fn schema() -> EventSchema {
    let call = vec![
        always("protocol", Word, "The protocol of the requests in this group"),
        maybe("name", Word, "The name that they share"),
        exact("name"),
        always("count", Integer, "How many there were"),
        always("dur_ns", Integer, "The sum of their latencies"),
    ];
    ("From --requests: a request and its reply", vec![
        always("id", Integer, "Unique in the run"),
        maybe("parent", Integer, "The id of the served request for which this one was sent, if that is certain"),
        always("protocol", Word, "http, http2, grpc, redis, postgres, mysql, dns or unknown"),
        always("role", Word, "server or client"),
        maybe("name", Word, "The method and path, the gRPC method, the command, the statement without its values, or the DNS query"),
        exact("name"),
        maybe("status", Integer, "HTTP's"),
        maybe("error_code", Word, "The protocol's code for an error, such as an SQLSTATE, gRPC's NOT_FOUND or DNS's NXDOMAIN"),
        maybe("tls", Boolean, "The request was read inside TLS"),
        maybe("socket", Word, "Its two ends"),
        exact("socket"),
        always("dur_ns", Integer, "From its first byte to the last of its reply. For a served request, this includes queued_ns"),
        maybe("queued_ns", Integer, "The least time for which a served request lay in the kernel's queues before the server read it"),
        maybe("unanswered", Word, "closed if the connection ended first; unfinished if the trace did"),
        maybe("by_turns", Boolean, "Its reply was taken to be all that came before the next request"),
        always("overlapped", Boolean, "Its thread had other requests open at the same time"),
        maybe("finished_by", Integer, "The thread that had the end of the reply, if that is another"),
        always("cpu_ns", Integer, "The CPU time of the threads and tasks that were shown to work for this request, or null if none was").or_null(),
        always("blocked_ns", Integer, "The time blocked or queued, or null unless one thread worked only for this request").or_null(),
        always("runq_ns", Integer, "The time waiting for a CPU, or null when blocked_ns is").or_null(),
        maybe("folded", objects(call), "The groups of five or more small requests that were sent for this one, whether or not they have lines of their own"),
        always("causes", shared_schema::causes(), "The largest first. They add up to dur_ns, with unexplained time as the kind other, or are empty if nothing is known"),
    ])
}
