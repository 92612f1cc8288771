//! `--json`: one object a line.
//!
//! Lines that come by the million are written by hand, and the rare ones by serde_json.

mod fields;
mod labels;
pub mod schema;
mod stream;

use serde_json::json;

pub use self::{labels::Labels, stream::Stream};
use super::{stack, value::json as values};
use crate::{
    model::{Abi, Event, Kind, Nanos, Run, SummaryRow},
    syscall::{Descriptors, Detail},
    writer::printer::Format,
};

pub struct JsonFormat {
    stream: Stream,
    values: values::JsonValues,
    abi: Abi,
    scratch: Vec<u8>,
}

impl JsonFormat {
    /// `descriptors` is how much is shown of those that were described.
    pub fn new(run: &Run, detail: &Detail, descriptors: Descriptors) -> Self {
        Self {
            stream: Stream::new(run),
            values: values::JsonValues::new(detail, descriptors),
            abi: run.abi,
            scratch: Vec::new(),
        }
    }

    #[must_use]
    pub fn labelled(mut self, labels: &Labels) -> Self {
        self.stream = self.stream.labelled(labels);
        self
    }

    fn summary_row(&mut self, out: &mut Vec<u8>, event: &Event<'_>, row: &SummaryRow) {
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
        if row.abi != self.abi {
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
        let kind = match event.kind {
            _ if let Some(kind) = event.kind.json_type() => kind,
            Kind::Lost(lost) => return self.stream.lost(out, event.wall, lost),
            Kind::Account(account) => {
                let members = super::why::members(account);
                return self
                    .stream
                    .line(out, event.wall, "why", event.task, &members);
            }
            Kind::Summary(summary) => {
                return summary
                    .rows
                    .iter()
                    .for_each(|row| self.summary_row(out, event, row));
            }
            _ => return,
        };
        let line = out.len();
        self.stream.open(out, event.wall, kind, event.task);
        if let Some(frames) = event.stack {
            self.values.reserve(stack::LEAST_ROOM);
            self.fields(out, event);
            stack::json(out, frames, line, self.values.has_limit());
        } else {
            self.fields(out, event);
        }
        out.extend_from_slice(b"}\n");
    }

    fn start_again(&mut self, out: &mut Vec<u8>, wall: Nanos, carried: &[u8]) {
        self.stream.start_again(out, wall, carried);
    }

    fn end(&mut self, out: &mut Vec<u8>, wall: Nanos) {
        self.stream.end(out, wall);
    }
}
