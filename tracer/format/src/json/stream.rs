//! Writes the members that begin every JSON line, and the `start`, `lost`, `notice` and `end`
//! lines.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Labels,
    members::{number, text},
};
use crate::{
    units,
    units::SECOND,
    value::{digits::decimal, escape},
};
use rtrace_model::{Abi, Lost, Nanos, Notice, Run, Task};

pub(crate) const SCHEMA: u32 = 1;

/// Counts of the lines and losses written so far.
#[derive(Clone, Copy, Default)]
pub(crate) struct StreamCounts {
    lines: u64,
    /// The number of `start` and `lost` lines, which the `end` line does not count as events.
    framing: u64,
    lost: u64,
    /// The number of `lost` lines whose count is unknown.
    gaps: u64,
}

pub struct JsonStream {
    run: Run,
    pub(crate) counts: StreamCounts,
    /// The members from `--tag` and `--identify`, already formatted.
    labels: Vec<u8>,
    is_identified: bool,
    /// The previous line's second, cached with its text as `task` is: most lines repeat both.
    second: (u64, String),
    task: (Option<Task>, Vec<u8>),
}

impl JsonStream {
    pub fn new(run: &Run) -> Self {
        Self {
            run: run.clone(),
            counts: StreamCounts::default(),
            labels: Vec::new(),
            is_identified: false,
            second: (u64::MAX, String::new()),
            task: (None, Vec::new()),
        }
    }

    #[must_use]
    pub fn labelled(mut self, labels: &Labels) -> Self {
        self.labels = labels.members(&self.run);
        self.is_identified = labels.identify;
        self
    }

    /// The traced machine's native ABI.
    pub fn abi(&self) -> Abi {
        self.run.abi
    }

    pub fn start(&mut self, out: &mut Vec<u8>) {
        self.start_at(out, self.run.wall);
    }

    pub(crate) fn start_at(&mut self, out: &mut Vec<u8>, wall: Nanos) {
        let run = &self.run;
        let mut members = if self.is_identified {
            json!({ "schema": SCHEMA, "kernel": run.kernel })
        } else {
            json!({ "schema": SCHEMA, "run": run.id, "host": run.host, "kernel": run.kernel })
        };
        if let Some(engine) = run.sources.and_then(|sources| sources.engine) {
            members["engine"] = json!(engine);
        }
        self.counts.framing += 1;
        self.line(out, wall, "start", None, &members);
    }

    pub fn lost(&mut self, out: &mut Vec<u8>, wall: Nanos, lost: Lost) {
        let members =
            json!({ "kind": lost.kind.name(), "count": lost.count, "cause": lost.cause.name() });
        self.counts.framing += 1;
        self.counts.lost = self.counts.lost.saturating_add(lost.count);
        self.counts.gaps += u64::from(lost.cause.has_unknown_count());
        self.line(out, wall, "lost", None, &members);
    }

    pub fn notice(&mut self, out: &mut Vec<u8>, wall: Nanos, notice: &Notice) {
        self.line(out, wall, "notice", None, &json!(notice));
    }

    pub fn end(&mut self, out: &mut Vec<u8>, wall: Nanos) {
        let StreamCounts {
            lines,
            framing,
            lost,
            gaps,
        } = self.counts;
        let mut members = json!({ "events": lines - framing, "lost": lost });
        if gaps > 0 {
            members["gaps"] = gaps.into();
        }
        self.line(out, wall, "end", None, &members);
    }

    /// Appends a complete line. `members` must be a JSON object with at least one member.
    pub fn line(
        &mut self,
        out: &mut Vec<u8>,
        wall: Nanos,
        kind: &str,
        task: Option<&Task>,
        members: &Value,
    ) {
        self.open(out, wall, kind, task);
        out.push(b',');
        out.extend_from_slice(&escape::json(members).as_bytes()[1..]);
        out.push(b'\n');
    }

    /// Appends the start of a line. The caller adds its members, each preceded by a comma, and then
    /// the closing brace and newline.
    #[inline]
    pub fn open(&mut self, out: &mut Vec<u8>, wall: Nanos, kind: &str, task: Option<&Task>) {
        let second = wall.0 / SECOND;
        if second != self.second.0 {
            let time = Timestamp::from_second(second as i64).unwrap_or_default();
            self.second = (
                second,
                time.strftime("{\"ts\":\"%Y-%m-%dT%H:%M:%S").to_string(),
            );
        }
        out.extend_from_slice(self.second.1.as_bytes());
        units::fraction(out, wall.0, 9);
        out.extend_from_slice(b"Z\",\"seq\":");
        decimal(out, self.counts.lines);
        self.counts.lines += 1;
        out.extend_from_slice(b",\"type\":\"");
        out.extend_from_slice(kind.as_bytes());
        out.push(b'"');
        if let Some(task) = task {
            if self.task.0.as_ref() != Some(task) {
                self.task.0 = Some(task.clone());
                self.task.1.clone_from(&self.labels);
                write_task(&mut self.task.1, task);
            }
            out.extend_from_slice(&self.task.1);
        } else {
            out.extend_from_slice(&self.labels);
        }
    }
}

fn write_task(out: &mut Vec<u8>, task: &Task) {
    number(out, "pid", task.pid.0);
    number(out, "tid", task.tid.0);
    text(out, "comm", task.comm.bytes());
    if let Some(container) = &task.container {
        text(out, "container", container.as_bytes());
    }
    if let Some((pid, tid)) = task.inner {
        number(out, "ns_pid", pid.0);
        number(out, "ns_tid", tid.0);
    }
}
