//! `--json`: one object a line.
//!
//! Lines that come by the million are written by hand, and the rare ones by serde_json.

mod labels;
pub(super) mod members;
pub mod schema;
mod stream;

use serde_json::json;

use self::stream::StreamCounts;
pub use self::{labels::Labels, stream::JsonStream};
use super::{
    Format,
    event::{
        Shown,
        contract::{EventFormat, JsonContext},
        with_shown,
    },
    process, stack,
    value::json::JsonValues,
    why,
};
use rtrace_model::{
    CallRenderer, Descriptors, Detail, Event, EventType, Kind, Nanos, Protocol, RenderedCall,
    Rendering, Role, Run, SummaryRow,
};

/// So that a `why` line stays under 16 KiB, with some frames too.
const ACCOUNT_ROOM: usize = 13 << 10;
const ARGV_ROOM: usize = 4 << 10;

pub struct JsonFormat {
    stream: JsonStream,
    /// As they were before the last event.
    earlier: StreamCounts,
    context: JsonContext,
}

impl JsonFormat {
    /// `descriptors` is how much is shown of those that were described.
    pub fn new(run: &Run, detail: &Detail, descriptors: Descriptors) -> Self {
        Self {
            stream: JsonStream::new(run),
            earlier: StreamCounts::default(),
            context: JsonContext {
                values: JsonValues::new(detail, descriptors),
                abi: run.abi,
                scratch: Vec::new(),
            },
        }
    }

    #[must_use]
    pub fn labelled(mut self, labels: &Labels) -> Self {
        self.stream = self.stream.labelled(labels);
        self
    }

    #[inline]
    fn line(&mut self, out: &mut Vec<u8>, event: &Event<'_>, kind: &dyn EventFormat) {
        let (line, context) = (out.len(), &mut self.context);
        let name = event.kind.event_type().map_or("", |it| it.name());
        self.stream.open(out, event.wall, name, event.task);
        if let Some(frames) = event.stack {
            context.values.reserve(stack::LEAST_ROOM);
            kind.json(out, event, context);
            stack::json(out, frames, line, context.values.has_limit());
        } else {
            kind.json(out, event, context);
        }
        out.extend_from_slice(b"}\n");
    }

    fn summary_row(
        &mut self,
        out: &mut Vec<u8>,
        event: &Event<'_>,
        row: &SummaryRow,
        kind: Option<EventType>,
        group: Option<(Role, Protocol)>,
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
        if row.abi != self.context.abi {
            members["abi"] = row.abi.name().into();
        }
        if event.ended > event.began {
            members["interval_ns"] = (event.ended - event.began).0.min(i64::MAX as u64).into();
        }
        self.stream
            .line(out, event.wall, "summary", event.task, &members);
    }
}

impl Format for JsonFormat {
    fn start(&mut self, out: &mut Vec<u8>) {
        self.stream.start(out);
    }

    #[inline]
    fn event(&mut self, out: &mut Vec<u8>, event: &Event<'_>) {
        self.earlier = self.stream.counts;
        with_shown(event, |shown| match shown {
            Shown::Event(kind) => self.line(out, event, kind),
            Shown::Lost(lost) => self.stream.lost(out, event.wall, lost),
            Shown::Account(account) => {
                let start = out.len();
                self.stream
                    .line(out, event.wall, "why", event.task, &why::members(account));
                out.truncate(out.len() - "}\n".len());
                if let Some(command) = &account.command {
                    process::argv(out, command, ARGV_ROOM);
                }
                why::causes(out, account, ACCOUNT_ROOM.saturating_sub(out.len() - start));
                if let Some(frames) = event.stack {
                    stack::json(out, frames, start, true);
                }
                out.extend_from_slice(b"}\n");
            }
            Shown::Summary(summary) => {
                for row in &summary.rows {
                    self.summary_row(out, event, row, None, None);
                }
                for row in &summary.functions {
                    self.summary_row(out, event, row, Some(EventType::Function), None);
                }
                for row in &summary.vm_exits {
                    self.summary_row(out, event, row, Some(EventType::VmExit), None);
                }
                for (group, row) in &summary.requests {
                    self.summary_row(out, event, row, Some(EventType::Request), Some(*group));
                }
                for (name, hits) in &summary.hits {
                    let row = SummaryRow::untimed(name, self.context.abi, *hits);
                    self.summary_row(out, event, &row, Some(EventType::Probe), None);
                }
            }
            // Each thread's account has been written.
            Shown::Verdict(verdict) => {
                for cycle in &verdict.deadlocks {
                    self.stream
                        .line(out, event.wall, "deadlock", None, &why::deadlock(cycle));
                }
            }
            Shown::Process(life) => {
                self.stream.open(out, event.wall, "process", event.task);
                process::members(out, life);
                out.extend_from_slice(b"}\n");
            }
            // Each process has been written.
            Shown::Tree(_) | Shown::Nothing => {}
        });
    }

    fn end(&mut self, out: &mut Vec<u8>, wall: Nanos) {
        self.earlier = self.stream.counts;
        self.stream.end(out, wall);
    }

    fn call_renderer(&self) -> Option<Box<dyn CallRenderer>> {
        Some(Box::new(self.context.clone()))
    }

    #[inline]
    fn rendered_call(&mut self, out: &mut Vec<u8>, call: &RenderedCall<'_>) {
        self.stream
            .open(out, call.wall, EventType::Syscall.name(), call.task);
        out.extend_from_slice(call.text);
    }

    fn start_again(&mut self, out: &mut Vec<u8>, wall: Nanos) {
        self.stream.start_at(out, wall);
    }

    /// The next file's `start` line takes their place in the numbering.
    fn take_back(&mut self) -> bool {
        self.stream.counts = self.earlier;
        true
    }
}

impl CallRenderer for JsonContext {
    fn render(&mut self, out: &mut Vec<u8>, event: &Event<'_>) -> Rendering {
        let (start, Kind::Syscall(syscall)) = (out.len(), event.kind) else {
            return Rendering::Declined;
        };
        syscall.json(out, event, self);
        // How far a long call is cut depends on whether an earlier line has had a stack.
        if self.values.may_cut(out.len() - start, stack::LEAST_ROOM) {
            out.truncate(start);
            return Rendering::Declined;
        }
        out.extend_from_slice(b"}\n");
        Rendering::Written
    }
}
