//! The default text format. Each line has its time and thread, so it makes sense alone in `grep`
//! output.

use super::{
    Format, ReportWriter,
    columns::{Columns, LineOptions},
    event::{
        Shown,
        contract::{ALERT, DIM, EventFormat, MICROSECONDS, PLAIN, TextContext},
        function, request, with_shown,
    },
    loss,
    nesting::OpenCalls,
    stack,
    units::{self, write_task},
    value::{number::put, text},
};
use rtrace_model::{CallRenderer, Event, Fact, Kind, Nanos, RenderedCall, Rendering, Run, Task};

/// The initial width of the thread column, which grows to fit the longest label seen.
const TASK_WIDTH: usize = 14;
const SHORT_ID: usize = 12;

const TASK_COLORS: [&str; 6] = [
    "\x1b[34m", "\x1b[35m", "\x1b[36m", "\x1b[94m", "\x1b[95m", "\x1b[96m",
];

pub struct TimelineFormat {
    context: TextContext,
    began: Nanos,
    /// The previous line's thread. `label` caches its formatted column.
    task: Option<Task>,
    label: Vec<u8>,
    task_width: usize,
    stacks: stack::StackTexts,
    open: OpenCalls,
}

impl TimelineFormat {
    pub fn new(run: &Run, look: LineOptions) -> Self {
        Self {
            context: TextContext {
                look,
                columns: Columns::new(look),
                abi: run.abi,
                last_request: None,
                scratch: Vec::new(),
            },
            began: run.began,
            task: None,
            label: vec![b' '; TASK_WIDTH + 1],
            task_width: TASK_WIDTH,
            stacks: stack::StackTexts::default(),
            open: OpenCalls::default(),
        }
    }

    pub(super) fn context(&self) -> &TextContext {
        &self.context
    }

    #[inline]
    fn prefix(&mut self, out: &mut Vec<u8>, event: &Event<'_>) {
        self.context.color(out, DIM);
        if !self.context.columns.times(out, event) {
            units::seconds(out, event.began - self.began, 3, MICROSECONDS);
            out.push(b' ');
        }
        self.context.color(out, PLAIN);
        if self.task.as_ref() != event.task {
            self.relabel(event.task);
        }
        out.extend_from_slice(&self.label);
        if let Some(task) = event.task {
            self.open.indent(out, task.tid);
        }
    }

    fn relabel(&mut self, task: Option<&Task>) {
        self.task = task.cloned();
        let mut label = std::mem::take(&mut self.label);
        label.clear();
        let mut width = 0;
        if let Some(task) = task {
            self.context.color(
                &mut label,
                TASK_COLORS[task.tid.0 as usize % TASK_COLORS.len()],
            );
            let start = label.len();
            write_task(&mut label, task);
            if let Some(container) = &task.container {
                label.push(b'@');
                label.extend(container.bytes().take(SHORT_ID));
            }
            width = label.len() - start;
            self.context.color(&mut label, PLAIN);
        }
        self.task_width = self.task_width.max(width);
        label.resize(label.len() + self.task_width - width + 1, b' ');
        self.label = label;
    }

    /// Appends an event that is not a call: in one colour, and after a dot.
    fn remark(
        &mut self,
        out: &mut Vec<u8>,
        color: &str,
        write: impl FnOnce(&mut Vec<u8>, &mut TextContext),
    ) {
        self.context.color(out, color);
        put(out, "· ");
        write(out, &mut self.context);
        self.context.color(out, PLAIN);
    }

    #[inline]
    fn line(&mut self, out: &mut Vec<u8>, event: &Event<'_>, kind: &dyn EventFormat) {
        if matches!(event.kind, Kind::Exit(exit) if self.context.look.hides(exit))
            || matches!(event.kind, Kind::Request(request) if request.is_folded)
        {
            return;
        }
        let mut closed = None;
        if let (Kind::Function(function), Some(task)) = (event.kind, event.task) {
            closed = self
                .open
                .unwind_to(task.tid, function, event.began)
                .then_some(function);
        } else if let (Kind::Exit(_) | Kind::Exec { .. }, Some(task)) = (event.kind, event.task) {
            self.open.forget(task.tid);
        }
        self.prefix(out, event);
        match (closed, kind.color()) {
            (Some(function), _) => function::write_closing(out, function, event, &self.context),
            (None, Some(color)) => {
                self.remark(out, color, |out, context| kind.text(out, event, context))
            }
            (None, None) => kind.text(out, event, &mut self.context),
        }
        out.push(b'\n');
        if let Kind::Syscall(syscall) = event.kind {
            text::dumps(out, &syscall.call);
        }
        if let Some(frames) = event.stack {
            self.stacks.timeline(out, frames);
        }
        if let Some(task) = event.runtime_task {
            crate::runtime_task::line(out, task);
        }
        if let Kind::Request(parent) = event.kind {
            for group in &parent.folded {
                self.prefix(out, event);
                request::write_folded(out, group, &self.context);
                out.push(b'\n');
            }
        }
    }

    fn alert(&mut self, out: &mut Vec<u8>, event: &Event<'_>, words: &str) {
        self.prefix(out, event);
        self.remark(out, ALERT, |out, _| put(out, words));
        out.push(b'\n');
    }
}

impl Format for TimelineFormat {
    #[inline]
    fn event(&mut self, out: &mut Vec<u8>, event: &Event<'_>) {
        if let (Kind::Fact(Fact::FunctionEntry(function)), Some(task)) = (event.kind, event.task) {
            self.open.unwind_to(task.tid, function, event.began);
            self.prefix(out, event);
            function::write_opening(out, function);
            out.push(b'\n');
            return self.open.open(task.tid, function, event.began);
        }
        with_shown(event, |shown| match shown {
            Shown::Event(kind) => self.line(out, event, kind),
            Shown::Lost(lost) => self.alert(out, event, &loss::describe(lost)),
            Shown::Nothing => {}
        });
    }

    fn report_writer<'a>(&'a mut self, out: &'a mut Vec<u8>) -> ReportWriter<'a> {
        ReportWriter::Timeline(out, &self.context)
    }

    fn call_renderer(&self) -> Option<Box<dyn CallRenderer>> {
        Some(Box::new(self.context.clone()))
    }

    #[inline]
    fn rendered_call(&mut self, out: &mut Vec<u8>, call: &RenderedCall<'_>) {
        let instant = Event::about_the_trace(call.began, call.wall, Kind::Fact(Fact::TaskExists));
        self.prefix(
            out,
            &Event {
                task: call.task,
                ..instant
            },
        );
        out.extend_from_slice(call.text);
    }
}

impl CallRenderer for TextContext {
    fn render(&mut self, out: &mut Vec<u8>, event: &Event<'_>) -> Rendering {
        let Kind::Syscall(syscall) = event.kind else {
            return Rendering::Declined;
        };
        syscall.text(out, event, self);
        out.push(b'\n');
        text::dumps(out, &syscall.call);
        Rendering::Written
    }
}
