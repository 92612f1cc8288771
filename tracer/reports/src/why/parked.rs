//! The tasks that a runtime has suspended, such as waiting goroutines, grouped by stack.

use std::fmt::Write;

use anyhow::Result;
use serde_json::json;

use crate::output::{Output, ReportLines};
use rtrace_format::{
    ReportWriter,
    account::words::{self, plural},
    json::member_schema::{
        JsonType::{Boolean, Integer},
        LineSchema, always, maybe,
    },
    runtime_task,
    schema::{circumstances, line, thread},
    stack,
    units::{self, duration},
};
use rtrace_model::{
    CallSite, Event, EventSink, Fact, Finding, Kind, Nanos, ParkedTasks, ReportPart, ReportSink,
    Stack, Task,
};

/// How many groups the text lists, and how many frames of each.
const GROUPS: usize = 8;
const FRAMES: usize = 4;
/// The text gives the age of a reading of a live process only if it is at least this.
const NOTABLE_AGE: Nanos = Nanos(100_000_000);

/// The last sink before the output. It writes each group as JSON at once, and keeps the largest for
/// the end of the text.
pub struct ParkedReport {
    largest: LargestGroups,
    output: Output,
}

#[derive(Default)]
struct LargestGroups {
    groups: Vec<(Task, ParkedTasks, Stack)>,
    /// How many groups, and how many tasks in them, are not among the largest.
    other_groups: u64,
    other_tasks: u64,
}

impl ParkedReport {
    pub fn new(output: Output) -> Self {
        let largest = LargestGroups::default();
        Self { largest, output }
    }
}

impl LargestGroups {
    fn add(&mut self, task: &Task, parked: ParkedTasks, stack: &Stack) {
        // Among groups of one size, those in a live process and in the program's own code come first.
        let rank = |it: &ParkedTasks, stack: &Stack| {
            (it.count, !it.has_exited, CallSite::of(stack).is_some())
        };
        let own = rank(&parked, stack);
        let at = (self.groups).partition_point(|it| rank(&it.1, &it.2) >= own);
        self.groups
            .insert(at, (task.clone(), parked, stack.clone()));
        if self.groups.len() > GROUPS
            && let Some((_, dropped, _)) = self.groups.pop()
        {
            self.other_groups += 1;
            self.other_tasks = self.other_tasks.saturating_add(dropped.count);
        }
    }
}

impl EventSink for ParkedReport {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        let Kind::Fact(Fact::Finding(Finding::Parked(parked))) = event.kind else {
            return self.output.event(event);
        };
        let Some((task, stack)) = event.task.zip(event.stack) else {
            return Ok(());
        };
        self.largest.add(task, *parked, stack);
        self.output.report(&ReportPart {
            task: Some(task),
            stack: Some(stack),
            ..ReportPart::at(event.ended, event.wall, parked)
        })
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.output.pause(now)
    }

    fn finish(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        let written = match self.largest.groups.is_empty() {
            true => Ok(()),
            false => self
                .output
                .report(&ReportPart::at(now, wall, &self.largest)),
        };
        written.and(self.output.finish(now, wall))
    }
}

impl<B: ReportLines> ReportSink<B> for ParkedReport {
    fn report(&mut self, part: &ReportPart<'_, B>) -> Result<()> {
        self.output.report(part)
    }
}

impl ReportLines for ParkedTasks {
    fn write(&self, part: &ReportPart<'_, ()>, writer: ReportWriter<'_>) {
        let (ReportWriter::Json(out, stream), Some(frames)) = (writer, part.stack) else {
            return;
        };
        let mut members = json!({
            "runtime": self.runtime.name(),
            "count": self.count.min(i64::MAX as u64),
            "age_ns": self.age_ns.min(i64::MAX as u64),
        });
        if self.has_exited {
            members["exited"] = true.into();
        }
        let start = out.len();
        stream.line(out, part.wall, "parked", part.task, &members);
        out.truncate(out.len() - "}\n".len());
        stack::json(out, frames, start, true);
        out.extend_from_slice(b"}\n");
    }
}

impl ReportLines for LargestGroups {
    fn write(&self, _: &ReportPart<'_, ()>, writer: ReportWriter<'_>) {
        let (ReportWriter::Timeline(out, _) | ReportWriter::Strace(out, _)) = writer else {
            return;
        };
        for (task, parked, stack) in &self.groups {
            group(out, task, parked, stack);
        }
        if self.other_groups != 0 {
            let tasks = plural(self.other_tasks, "more waiting task");
            let stacks = plural(self.other_groups, "stack");
            out.extend(format!("{tasks} with {stacks}; --json has every stack\n").as_bytes());
        }
    }
}

fn group(out: &mut Vec<u8>, task: &Task, parked: &ParkedTasks, stack: &Stack) {
    let frames = stack.frames();
    // A task that runs only a library's code is best known by the function that it began with.
    let site = CallSite::of(stack).or_else(|| {
        let (stack, index) = (stack.clone(), frames.len().checked_sub(1)?);
        Some(CallSite { stack, index })
    });
    let mut text = format!(
        "{} of {} {} {}",
        plural(parked.count, parked.runtime.noun()),
        units::task(task),
        if parked.count == 1 { "waits" } else { "wait" },
        (site.as_ref()).map_or("at a place that is not known".into(), words::site),
    );
    let age = duration(parked.age());
    if parked.has_exited {
        _ = write!(text, ", {age} before it exited");
    } else if parked.age() >= NOTABLE_AGE {
        _ = write!(text, ", {age} before the trace ended");
    }
    out.extend((text + "\n").as_bytes());
    // Begin with the function that the site called, which says what kind of wait this is.
    let first = site.map_or(0, |it| it.index.saturating_sub(1));
    for frame in frames.iter().skip(first).take(FRAMES) {
        stack::frame_line(out, frame);
    }
}

#[rustfmt::skip]
pub fn schema() -> LineSchema {
    let own = vec![
        runtime_task::runtime_member(),
        always("count", Integer, "How many tasks of the process were waiting with this stack"),
        always("age_ns", Integer, "How long before the end of the process or the trace the tasks were read"),
        maybe("exited", Boolean, "The process ended before the trace did"),
    ];
    line("parked", "From --why -k: a runtime's suspended tasks that have one stack", [thread(), own, circumstances()].concat())
}
