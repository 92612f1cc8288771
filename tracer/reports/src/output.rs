//! The last sinks of every report: the rate limit, the format, and the file or stream.

use std::{
    env,
    os::fd::{AsFd, BorrowedFd},
};

use anyhow::Result;

use crate::view::{Color, FormatName, View};
use rtrace_analysis::{entries::MergedEntries, rate_limit::RateLimited};
use rtrace_format::{
    Format, ReportWriter, json_lines::JsonFormat, strace::StraceFormat, timeline::TimelineFormat,
};
use rtrace_model::{
    CallRenderer, Controls, Event, EventSink, Kind, Nanos, RenderedCall, ReportPart, ReportSink,
    Run, RunLosses,
};
use rtrace_writer::{
    destination::{Destination, OutputName},
    printer::Printer,
    split::FilePerThread,
};

/// A result that can write itself in every output format.
pub trait ReportLines: 'static {
    /// Appends whole lines, or nothing. `part` has the time and the task that the result is about.
    fn write(&self, part: &ReportPart<'_, ()>, writer: ReportWriter<'_>);
}

/// Prints events, and any result that implements `ReportLines`, where and how the user asked.
pub struct Output {
    sink: Box<dyn ReportSink<dyn ReportLines>>,
    losses: RunLosses,
}

impl Output {
    /// `opened` is shown the file or stream before anything is written to it, unless there is a
    /// file for each thread.
    pub fn open(
        view: &View,
        run: &Run,
        controls: &Controls,
        opened: impl FnOnce(BorrowedFd<'_>) -> Result<()>,
    ) -> Result<Self> {
        let mut sink: Box<dyn ReportSink<dyn ReportLines>> = match &view.place {
            OutputName::File { path, append } if view.split => {
                let formats = Box::new(formats(view, run, None));
                Box::new(FilePerThread::new(
                    path.clone(),
                    *append,
                    formats,
                    controls.clone(),
                    run,
                )?)
            }
            place => {
                let destination = match (place, view.rotation) {
                    (OutputName::File { path, append }, Some(rotation)) => {
                        Destination::rotating(path, *append, rotation, controls)?
                    }
                    _ => Destination::open(place, controls)?,
                };
                opened(destination.as_fd())?;
                let format = formats(view, run, Some(&destination))();
                Box::new(Printer::new(format, destination, run))
            }
        };
        // The limit is applied after any summary, which so counts the dropped events too.
        if let Some(limit) = view.rate_limit {
            sink = Box::new(RateLimited::new(limit, controls.losses.clone(), sink));
        }
        if run.sources.is_some_and(|it| it.functions) {
            sink = Box::new(MergedEntries::new(sink));
        }
        let losses = controls.losses.clone();
        Ok(Self { sink, losses })
    }
}

impl EventSink for Output {
    #[inline]
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        // The session has counted the losses that came as records.
        if let Kind::Lost(lost) = event.kind
            && !lost.cause.is_in_records()
        {
            self.losses.add(lost);
        }
        self.sink.event(event)
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.sink.pause(now)
    }

    fn finish(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        self.sink.finish(now, wall)
    }

    fn call_renderer(&self) -> Option<Box<dyn CallRenderer>> {
        self.sink.call_renderer()
    }

    #[inline]
    fn rendered_call(&mut self, call: &RenderedCall<'_>) -> Result<()> {
        self.sink.rendered_call(call)
    }
}

impl<B: ReportLines> ReportSink<B> for Output {
    fn report(&mut self, part: &ReportPart<'_, B>) -> Result<()> {
        self.sink
            .report(&part.with_body(part.body as &dyn ReportLines))
    }
}

impl ReportSink<dyn ReportLines> for Printer {
    fn report(&mut self, part: &ReportPart<'_, dyn ReportLines>) -> Result<()> {
        self.write_report(part.wall, |writer| {
            part.body.write(&part.with_body(&()), writer)
        })
    }
}

impl ReportSink<dyn ReportLines> for FilePerThread {
    fn report(&mut self, part: &ReportPart<'_, dyn ReportLines>) -> Result<()> {
        self.printer(part.task.map(|task| task.tid))?.report(part)
    }
}

fn formats(
    view: &View,
    run: &Run,
    destination: Option<&Destination>,
) -> impl Fn() -> Box<dyn Format> + use<> {
    let (format, mut look, run, detail) =
        (view.format, view.look, run.clone(), view.detail.clone());
    look.width = destination.and_then(Destination::width);
    look.style.color = match view.color {
        Color::Always => true,
        Color::Never => false,
        Color::Auto => {
            let is_refused = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
            destination.is_some_and(Destination::is_terminal)
                && !is_refused
                && env::var_os("TERM").is_none_or(|terminal| terminal != "dumb")
        }
    };
    let (labels, options) = (view.labels.clone(), view.timeline_options());
    move || match format {
        FormatName::Timeline => Box::new(TimelineFormat::new(&run, look, options)),
        FormatName::Strace => Box::new(StraceFormat::new(&run, look)),
        FormatName::Json => {
            let format = JsonFormat::new(&run, &detail, look.style.descriptors);
            Box::new(format.labelled(&labels).quietened(look))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rtrace_model::{Abi, EventType, LossCause, Lost};

    #[test]
    fn a_gap_that_an_analysis_finds_counts_for_the_run_and_in_the_end_line() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let view = View {
            format: FormatName::Json,
            place: OutputName::named(file.path().as_os_str(), false),
            ..View::default()
        };
        let (controls, now) = (Controls::default(), Nanos(1));
        let run = Run {
            id: String::new(),
            host: String::new(),
            kernel: String::new(),
            abi: Abi::NATIVE,
            began: now,
            wall: now,
            sampled: Vec::new(),
            tracepoints: Vec::new(),
            sources: None,
        };
        let mut output = Output::open(&view, &run, &controls, |_| Ok(())).unwrap();
        let found = Lost::gap(EventType::Request, LossCause::Uncopied);
        let recorded = Lost::gap(EventType::Function, LossCause::Unprobed);
        for lost in [found, recorded] {
            output
                .event(&Event::about_the_trace(now, now, Kind::Lost(lost)))
                .unwrap();
        }
        output.finish(now, now).unwrap();
        assert_eq!(controls.losses.totals(), [found]);
        let text = std::fs::read_to_string(file.path()).unwrap();
        let end: serde_json::Value = serde_json::from_str(text.lines().last().unwrap()).unwrap();
        assert!(end["lost"] == 0 && end["gaps"] == 2, "{end}");
    }
}
