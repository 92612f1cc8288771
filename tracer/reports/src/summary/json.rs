//! The `summary` lines of JSON: one for each row of the table.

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
use rtrace_model::{EventType, Protocol, ReportPart, RequestRole};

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
    line("summary", "From -c and -C: one call's totals; with --per-thread, in one thread", [optional_thread(), vec![
        maybe("kind", Word, "For what is no syscall: function, request, vm_exit or probe. A probe's hits take no time"),
        maybe("protocol", Word, "Of requests"),
        maybe("role", Word, "Likewise"),
        maybe("injected", Boolean, "Some of the calls were tampered with"),
        always("name", Word, "The call; syscall_other for all numbers that have no name, after the first 4096"),
        maybe("abi", Word, "Its ABI, if that is not the machine's own"),
        always("calls", Integer, "How many returned"),
        always("errors", Integer, "How many of those failed"),
        always("errnos", objects(vec![
            always("errno", Word, "The error"),
            always("count", Integer, "How often"),
        ]), "The errors, the most frequent first"),
        always("wall_ns", Integer, "Their wall time in all"),
        always("median_ns", Integer, "Within a sixteenth of the true value"),
        always("p99_ns", Integer, "Likewise"),
        always("max_ns", Integer, "The longest call"),
        maybe("interval_ns", Integer, "With --interval: the length of the period, which began at ts"),
    ]].concat())
}
