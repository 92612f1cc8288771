//! The JSON `summary` lines: one for each row of the table.

use serde_json::json;

use super::table::{Summary, SummaryRow};
use rtrace_format::{
    json::{
        JsonStream,
        member_schema::{
            JsonType::{Boolean, Integer, Word},
            LineSchema, always, maybe, objects,
        },
    },
    schema::{line, optional_thread},
};
use rtrace_model::{EventType, FunctionFormat, Protocol, ReportPart, RequestRole};

pub fn lines(out: &mut Vec<u8>, stream: &mut JsonStream, part: &ReportPart<'_, Summary>) {
    let (summary, abi) = (part.body, stream.abi());
    let mut write = |row: &SummaryRow, kind, group| row_line(out, stream, part, row, kind, group);
    for row in &summary.rows {
        write(row, None, None);
    }
    for row in &summary.functions {
        write(row, Some(EventType::Function), None);
    }
    for row in &summary.vm_exits {
        write(row, Some(EventType::VmExit), None);
    }
    for (group, row) in &summary.requests {
        write(row, Some(EventType::Request), Some(*group));
    }
    for (name, hits) in &summary.hits {
        let row = SummaryRow::untimed(name, abi, *hits);
        write(&row, Some(EventType::Probe), None);
    }
}

fn row_line(
    out: &mut Vec<u8>,
    stream: &mut JsonStream,
    part: &ReportPart<'_, Summary>,
    row: &SummaryRow,
    kind: Option<EventType>,
    group: Option<(RequestRole, Protocol)>,
) {
    let errors = row.errors.iter().map(|(errno, count)| {
        let name = errno
            .name()
            .map_or_else(|| errno.0.to_string(), str::to_owned);
        json!({ "errno": name, "count": count })
    });
    let mut members = json!({
        "name": row.name,
        "calls": row.calls,
        "errors": row.failed(),
        "wall_ns": row.total.0,
        "median_ns": row.median.0,
        "p99_ns": row.p99.0,
        "max_ns": row.longest.0,
        "errnos": errors.collect::<Vec<_>>(),
    });
    if kind == Some(EventType::Function)
        && let (Some(origin), name) = FunctionFormat::split_label(&row.name)
    {
        (members["name"], members["origin"]) = (name.into(), origin.into());
    }
    if row.injected != 0 {
        members["injected"] = true.into();
    }
    if let Some(kind) = kind {
        members["kind"] = kind.name().into();
    }
    if let Some((role, protocol)) = group {
        (members["role"], members["protocol"]) = (role.name().into(), protocol.name().into());
    }
    if row.abi != stream.abi() {
        members["abi"] = row.abi.name().into();
    }
    if part.ended > part.began {
        members["interval_ns"] = (part.ended - part.began).0.min(i64::MAX as u64).into();
    }
    stream.line(out, part.wall, "summary", part.task, &members);
}

#[rustfmt::skip]
pub fn schema() -> LineSchema {
    line("summary", "From -c and -C: the totals of one syscall, function, request, VM exit reason or probe; with --per-thread, in one thread", [optional_thread(), vec![
        maybe("kind", Word, "What the line counts: function, request, vm_exit or probe; absent for a syscall. A probe's times are all 0"),
        maybe("protocol", Word, "The protocol of the requests, if kind is request"),
        maybe("role", Word, "Whether the traced process was the client or the server, if kind is request"),
        maybe("injected", Boolean, "Some of the calls were affected by --inject"),
        always("name", Word, "The name of what was counted. After 4096 different syscall numbers with no name, further ones are counted as syscall_other"),
        maybe("origin", Word, "Only if several probed functions have this name: the module, the source file or the address that tells this one from the others"),
        maybe("abi", Word, "The syscall's ABI, such as i386, if it is not the machine's native ABI"),
        always("calls", Integer, "The number of calls that returned, or of requests, VM exits or probe hits"),
        always("errors", Integer, "The number of calls or requests that failed"),
        always("errnos", objects(vec![
            always("errno", Word, "The error's name, such as ENOENT"),
            always("count", Integer, "The number of calls that failed with this error"),
        ]), "The count of each error, the most frequent first"),
        always("wall_ns", Integer, "The total duration of the calls, in wall time"),
        always("median_ns", Integer, "The median duration, accurate to within 1/16"),
        always("p99_ns", Integer, "The 99th percentile of the durations, accurate to within 1/16"),
        always("max_ns", Integer, "The duration of the longest call"),
        maybe("interval_ns", Integer, "With --interval: the length of the period, which began at ts"),
    ]].concat())
}
