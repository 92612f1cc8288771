//! Selects part of a recording by time, process, thread, name or module.

use std::ops::RangeInclusive;

use anyhow::Result;

use rtrace_model::{
    CallRenderer, Event, EventSink, Fact, Kind, Module, Nanos, Pid, RenderedCall, Tid,
};

/// The events to keep. An empty list puts no limit on them.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// An event belongs to a span if it began in that span.
    pub spans: Vec<RangeInclusive<Nanos>>,
    pub pids: Vec<Pid>,
    pub tids: Vec<Tid>,
    pub comms: Vec<String>,
    /// Modules by name or by path, matched against an event's innermost frame.
    pub modules: Vec<String>,
}

impl Selection {
    /// The first flag that narrows the selection. Without `counts_ids`, only the flags that can
    /// leave out part of a thread count.
    pub fn flag(&self, counts_ids: bool) -> Option<&'static str> {
        let flags = [
            (!self.spans.is_empty(), "--time"),
            (!self.comms.is_empty(), "--comms"),
            (!self.modules.is_empty(), "--dsos"),
            (counts_ids && !self.pids.is_empty(), "--pid"),
            (counts_ids && !self.tids.is_empty(), "--tid"),
        ];
        flags
            .into_iter()
            .find_map(|(is_given, flag)| is_given.then_some(flag))
    }

    /// How much of a run's duration the selection covers.
    pub fn length(&self, began: Nanos, whole: Nanos) -> Nanos {
        let within = |span: &RangeInclusive<Nanos>| {
            (began + whole).min(*span.end()) - began.max(*span.start())
        };
        self.spans
            .iter()
            .map(within)
            .reduce(|sum, it| sum + it)
            .map_or(whole, |sum| sum.min(whole))
    }

    fn has(&self, event: &Event<'_>) -> bool {
        fn allows<T>(list: &[T], matches: impl Fn(&T) -> bool) -> bool {
            list.is_empty() || list.iter().any(matches)
        }
        if event.kind.event_type().is_none()
            && !matches!(
                event.kind,
                Kind::Fact(Fact::TaskExists) | Kind::Fact(Fact::FunctionEntry(_))
            )
        {
            return true;
        }
        let (task, leaf) = (
            event.task,
            event
                .stack
                .and_then(|stack| stack.frames().first()?.module.as_deref()),
        );
        // A block that is freed is no longer held, whichever thread or code frees it.
        let is_release = matches!(event.kind, Kind::Heap(change) if change.allocated.is_none());
        allows(&self.spans, |span| span.contains(&event.began))
            && allows(&self.pids, |pid| task.is_some_and(|it| it.pid == *pid))
            && (is_release
                || allows(&self.tids, |tid| task.is_some_and(|it| it.tid == *tid))
                    && allows(&self.comms, |comm| {
                        task.is_some_and(|it| {
                            it.comm.bytes() == &comm.as_bytes()[..comm.len().min(15)]
                        })
                    })
                    && allows(&self.modules, |name| {
                        leaf.is_some_and(|module| is_named(module, name))
                    }))
    }
}

fn is_named(module: &Module, name: &str) -> bool {
    let own = match name {
        "[kernel.kallsyms]" | "[kernel.vmlinux]" => "[kernel]",
        _ => name,
    };
    module.name == own || module.path.as_os_str() == own
}

pub struct Selected<S> {
    /// `None` selects everything.
    selection: Option<Selection>,
    pub sink: S,
}

impl<S> Selected<S> {
    pub fn new(selection: Selection, sink: S) -> Self {
        Self {
            selection: selection.flag(true).and(Some(selection)),
            sink,
        }
    }
}

impl<S: EventSink> EventSink for Selected<S> {
    #[inline]
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        match &self.selection {
            Some(selection) if !selection.has(event) => Ok(()),
            _ => self.sink.event(event),
        }
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.sink.pause(now)
    }

    fn finish(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        self.sink.finish(now, wall)
    }

    fn call_renderer(&self) -> Option<Box<dyn CallRenderer>> {
        self.sink
            .call_renderer()
            .filter(|_| self.selection.is_none())
    }

    #[inline]
    fn rendered_call(&mut self, call: &RenderedCall<'_>) -> Result<()> {
        self.sink.rendered_call(call)
    }
}
