//! The default text format. In a file or a pipe each line has its time and thread, so it makes
//! sense alone in `grep` output. On a terminal, lines are laid out to fit.

mod calls;
mod fault_lines;
mod fault_runs;
mod frames;
mod gutter;
mod libraries;
mod lifecycle;
mod nesting;
mod options;
mod phrases;
mod rows;
#[cfg(test)]
mod tests;

pub use self::options::TimelineOptions;
use self::{
    calls::LineParts,
    fault_lines::{FaultLine, Function},
    fault_runs::{FaultRun, FaultRuns},
    frames::StackTexts,
    gutter::Gutter,
    lifecycle::LifecycleFilter,
    nesting::OpenCalls,
    rows::{Duration, LineStart, Rows, Screen},
};
use super::{
    Format, ReportWriter,
    columns::{Columns, LineOptions},
    event::{
        Shown,
        contract::{ALERT, DIM, EventFormat, PLAIN, TextContext},
        fault, function, request, with_shown,
    },
    loss,
    value::{digits, number::put, text},
};
use rtrace_model::{
    CallRenderer, Event, Fact, Fault, FunctionEnding, Kind, Nanos, RenderedCall, Rendering, Run,
    Stack, Task,
};

const DOT: &str = "· ";

pub struct TimelineFormat {
    context: TextContext,
    options: TimelineOptions,
    /// `None` unless the lines are laid out for a terminal.
    screen: Option<Screen>,
    gutter: Gutter,
    parts: LineParts,
    stacks: StackTexts,
    /// Without `-k`, a fault may have one frame, which only names its function.
    shows_fault_stacks: bool,
    open: OpenCalls,
    faults: FaultRuns,
    lifecycle: Option<LifecycleFilter>,
}

impl TimelineFormat {
    pub fn new(run: &Run, look: LineOptions, options: TimelineOptions) -> Self {
        let shows_command = !look.hide_exits && run.sources.is_none_or(|it| !it.attached);
        let mut format = Self {
            context: TextContext {
                look,
                columns: Columns::new(look),
                abi: run.abi,
                last_request: None,
                scratch: Vec::new(),
            },
            options,
            screen: None,
            gutter: Gutter::new(run.began),
            parts: LineParts::default(),
            stacks: StackTexts::new(options.folds_frames, None),
            shows_fault_stacks: run.sources.is_none_or(|it| it.stacks),
            open: OpenCalls::default(),
            faults: FaultRuns::default(),
            lifecycle: (options.hides_lifecycle)
                .then(|| LifecycleFilter::new(shows_command, look.leaves_children)),
        };
        look.width.inspect(|width| format.resize(*width));
        format
    }

    pub(super) fn context(&self) -> &TextContext {
        &self.context
    }

    #[inline]
    fn prefix(&mut self, out: &mut Vec<u8>, event: &Event<'_>) -> LineStart {
        let start = out.len();
        self.gutter.write(out, event, &mut self.context);
        if let Some(task) = event.task {
            self.open.indent(out, task.tid);
        }
        (start, self.gutter.introduction())
    }

    /// Appends the line of an event that is not a call: in one colour, and after a dot. `write` is
    /// told how many columns it has on the first row.
    fn remark(
        &mut self,
        out: &mut Vec<u8>,
        event: &Event<'_>,
        (color, took): (&str, Option<Nanos>),
        write: impl FnOnce(&mut Vec<u8>, usize, &mut TextContext),
    ) {
        let start = self.prefix(out, event);
        let (context, LineParts { text, duration }) = (&mut self.context, &mut self.parts);
        context.color(out, color);
        if let Some(screen) = self.screen {
            let mut rows = Rows::new(out, start, screen);
            let duration = took.map_or_else(Duration::default, |_| {
                Duration::new(took, duration, context)
            });
            let duration = duration.always();
            text.clear();
            put(text, DOT);
            write(
                text,
                rows.room()
                    .saturating_sub(duration.needed() + rows::width(text)),
                context,
            );
            rows.wrap_before(text, &duration);
            rows.end(&duration, b"", context);
        } else {
            put(out, DOT);
            write(out, usize::MAX, context);
            took.inspect(|took| context.took(out, *took));
        }
        context.color(out, PLAIN);
        out.push(b'\n');
    }

    /// Appends the line of a call or a request, whose text `write` gives as it would be in a file.
    #[inline]
    fn call(
        &mut self,
        out: &mut Vec<u8>,
        event: &Event<'_>,
        write: impl FnOnce(&mut Vec<u8>, &mut TextContext),
    ) {
        let start = self.prefix(out, event);
        match self.screen {
            // A request lays out its own causes.
            Some(screen) if !matches!(event.kind, Kind::Request(_)) => {
                self.fit(Rows::new(out, start, screen), event, write)
            }
            _ => write(out, &mut self.context),
        }
        out.push(b'\n');
    }

    #[inline(never)]
    fn fit(
        &mut self,
        mut rows: Rows<'_>,
        event: &Event<'_>,
        write: impl FnOnce(&mut Vec<u8>, &mut TextContext),
    ) {
        let context = &mut self.context;
        if let Kind::Syscall(call) = event.kind {
            return calls::fit(rows, call, &mut self.parts, self.options, context);
        }
        let LineParts { text, duration } = &mut self.parts;
        text.clear();
        write(text, context);
        let Kind::Function(function) = event.kind else {
            return rows.wrap(text);
        };
        let mut shown = Duration::default();
        if function.ending == FunctionEnding::Returned {
            // The duration moves from the end of the text to the margin.
            text.truncate(memchr::memmem::rfind(text, b" <").unwrap_or(text.len()));
            shown = Duration::new(Some(event.ended - event.began), duration, context);
        }
        let (call, result) = text.split_at(rows::start_of_result(text));
        rows.wrap(call);
        rows.result(result, &shown);
        rows.end(&shown, b"", context);
    }

    #[inline]
    fn line(&mut self, out: &mut Vec<u8>, event: &Event<'_>, kind: &dyn EventFormat) {
        let mut closed = None;
        if let (Kind::Function(function), Some(task)) = (event.kind, event.task) {
            closed = self
                .open
                .unwind_to(task.tid, function, event.began)
                .then_some(function);
        }
        match (closed, kind.color()) {
            (Some(function), _) => self.call(out, event, |out, context| {
                function::write_closing(out, function, event, context)
            }),
            (None, Some(color)) => self.remark(out, event, (color, None), |out, _, context| {
                kind.text(out, event, context)
            }),
            (None, None) => self.call(out, event, |out, context| kind.text(out, event, context)),
        }
        if let Kind::Syscall(syscall) = event.kind {
            text::dumps(out, &syscall.call);
        }
        if let Some(frames) = event.stack {
            self.stacks.write(out, frames);
        }
        if let Some(task) = event.runtime_task {
            crate::runtime_task::line(out, task);
        }
        if let Kind::Request(parent) = event.kind {
            for group in &parent.folded {
                self.call(out, event, |out, context| {
                    request::write_folded(out, group, context)
                });
            }
        }
    }

    /// Adds a quick minor fault to its thread's run, or gives any other fault a line.
    fn fault(&mut self, out: &mut Vec<u8>, event: &Event<'_>, fault: &Fault<'_>) {
        let stack = event.stack.filter(|_| self.shows_fault_stacks);
        let is_quick = fault
            .took
            .is_some_and(|it| it < self.options.folds_faults_under);
        if let Some(task) = event.task.filter(|_| is_quick && !fault.is_major) {
            let has_room = self.faults.can_continue(task);
            self.end_runs(out, Some(task).filter(|_| !has_room), event.began);
            return self.faults.add(task, event, fault, stack);
        }
        self.end_runs(out, event.task, event.began);
        let color = if fault.is_major { PLAIN } else { DIM };
        self.remark(out, event, (color, fault.took), |out, _, context| {
            fault::write_place(out, fault, context);
            put(
                out,
                if fault_lines::is_in_thread_stack(fault) {
                    " (a thread's stack)"
                } else {
                    ""
                },
            );
            fault_lines::write_use(out, &[fault.access], &Function::of(fault, event.stack));
        });
        stack.inspect(|it| self.stacks.write(out, it));
    }

    /// Appends the runs of faults that are due at `now`, and that of the thread whose line is next.
    #[inline]
    fn end_runs(&mut self, out: &mut Vec<u8>, task: Option<&Task>, now: Nanos) {
        if !self.faults.is_empty() {
            let mut runs = self.faults.take_due(now);
            runs.extend(task.and_then(|it| self.faults.take(it.tid)));
            self.write_runs(out, runs);
        }
    }

    fn end_all_runs(&mut self, out: &mut Vec<u8>) {
        let runs = self.faults.take_all();
        self.write_runs(out, runs);
    }

    #[inline(never)]
    fn write_runs(&mut self, out: &mut Vec<u8>, runs: impl IntoIterator<Item = FaultRun>) {
        for run in runs {
            for line in fault_lines::lines(&run.groups) {
                self.fault_line(out, &run.task, &line);
            }
        }
    }

    fn fault_line(&mut self, out: &mut Vec<u8>, task: &Task, line: &FaultLine<'_>) {
        let event = instant(line.first().began, line.first().wall, Some(task));
        self.remark(out, &event, (DIM, Some(line.took())), |out, room, _| {
            line.write(out, room)
        });
        if let Some((stack, count)) = line.stack() {
            self.stack_of_some(out, stack, count, line.count());
        }
    }

    fn stack_of_some(&mut self, out: &mut Vec<u8>, stack: &Stack, count: u64, all: u64) {
        if count < all {
            put(out, "      ");
            digits::decimal(out, count);
            put(out, " of them:\n");
        }
        self.stacks.write(out, stack);
    }

    /// Whether an event that is neither a syscall nor a fault has no line.
    fn hides(&mut self, event: &Event<'_>) -> bool {
        self.lifecycle.as_mut().is_some_and(|it| !it.shows(event))
            || matches!(event.kind, Kind::Exit(exit) if self.context.look.hides(exit))
            || matches!(event.kind, Kind::Request(request) if request.is_folded)
    }

    /// Appends the lines of any event but a finished syscall or a fault.
    fn other(&mut self, out: &mut Vec<u8>, event: &Event<'_>, kind: &dyn EventFormat) {
        let is_hidden = self.hides(event);
        let is_new_life = matches!(event.kind, Kind::Exit(_) | Kind::Exec { .. });
        if let Kind::Exec {
            former: Some(former),
            ..
        } = event.kind
        {
            let run = self.faults.take(former);
            self.write_runs(out, run);
        }
        if is_new_life || !is_hidden {
            self.end_runs(out, event.task, event.began);
        }
        if let Some(task) = event.task.filter(|_| is_new_life) {
            self.open.forget(task.tid);
        }
        if !is_hidden {
            self.line(out, event, kind);
        }
    }
}

/// An event that only gives a line its time and thread.
fn instant(began: Nanos, wall: Nanos, task: Option<&Task>) -> Event<'_> {
    Event {
        task,
        ..Event::about_the_trace(began, wall, Kind::Fact(Fact::TaskExists))
    }
}

impl Format for TimelineFormat {
    #[inline]
    fn event(&mut self, out: &mut Vec<u8>, event: &Event<'_>) {
        if let Kind::Syscall(syscall) = event.kind {
            self.end_runs(out, event.task, event.began);
            return self.line(out, event, syscall);
        }
        if let Kind::Fault(fault) = event.kind
            && self.options.is_for_reading
        {
            return self.fault(out, event, fault);
        }
        if let (Kind::Fact(Fact::FunctionEntry(function)), Some(task)) = (event.kind, event.task) {
            self.end_runs(out, event.task, event.began);
            self.open.unwind_to(task.tid, function, event.began);
            self.call(out, event, |out, _| function::write_opening(out, function));
            return self.open.open(task.tid, function, event.began);
        }
        with_shown(event, |shown| match shown {
            Shown::Event(kind) => self.other(out, event, kind),
            Shown::Lost(lost) => {
                self.end_all_runs(out);
                self.remark(out, event, (ALERT, None), |out, _, _| {
                    put(out, &loss::describe(lost))
                });
            }
            Shown::Nothing => {}
        });
    }

    fn report_writer<'a>(&'a mut self, out: &'a mut Vec<u8>) -> ReportWriter<'a> {
        self.end_all_runs(out);
        ReportWriter::Timeline(out, &self.context)
    }

    fn pause(&mut self, out: &mut Vec<u8>, now: Nanos) {
        self.end_runs(out, None, now);
    }

    fn holds_lines(&self) -> bool {
        !self.faults.is_empty()
    }

    fn resize(&mut self, width: usize) {
        let screen = Screen::new(width).filter(|_| self.options.is_for_reading);
        if screen != self.screen {
            (self.screen, self.context.look.width) = (screen, Some(width));
            self.gutter
                .set_narrow(screen.is_some_and(Screen::is_narrow));
            self.stacks = StackTexts::new(self.options.folds_frames, screen.map(|it| it.width));
        }
    }

    fn end(&mut self, out: &mut Vec<u8>, _: Nanos) {
        self.end_all_runs(out);
    }

    /// A terminal gets no renderer, because the layout of a line depends on its thread's label.
    fn call_renderer(&self) -> Option<Box<dyn CallRenderer>> {
        let is_laid_out = self.screen.is_some();
        (!is_laid_out).then(|| Box::new(self.context.clone()) as _)
    }

    #[inline]
    fn rendered_call(&mut self, out: &mut Vec<u8>, call: &RenderedCall<'_>) {
        self.end_runs(out, call.task, call.began);
        self.prefix(out, &instant(call.began, call.wall, call.task));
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
