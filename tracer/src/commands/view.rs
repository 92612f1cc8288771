//! Builds the sinks that show a trace, live or recorded, as the user asked.

use std::{
    env,
    os::fd::{AsFd, BorrowedFd},
};

use anyhow::Result;

use super::flags::view::{Color, FormatName, View};
use rtrace_analysis::{
    entries::MergedEntries,
    filter::Filtered,
    flight::FlightRecorder,
    rate_limit::RateLimited,
    requests::{RequestFinder, RequestSettings},
    selection::{Selected, Selection},
    summary::Summariser,
    tree::{TreeBuilder, TreeSettings},
    why::Why,
};
use rtrace_format::{Format, json::JsonFormat, strace::StraceFormat, timeline::TimelineFormat};
use rtrace_model::{EventSink, Requests, Run};
use rtrace_writer::{
    destination::{Destination, OutputName},
    printer::Printer,
    split::FilePerThread,
};

/// Opens the output, shows it to `opened`, and returns the first sink.
pub fn open(
    view: &View,
    run: &Run,
    requests: &Requests,
    opened: impl FnOnce(BorrowedFd<'_>) -> Result<()>,
) -> Result<Box<dyn EventSink>> {
    open_part(view, run, requests, Selection::default(), opened)
}

/// Likewise, with only some of the paired requests.
pub fn open_part(
    view: &View,
    run: &Run,
    requests: &Requests,
    selection: Selection,
    opened: impl FnOnce(BorrowedFd<'_>) -> Result<()>,
) -> Result<Box<dyn EventSink>> {
    let sink = match &view.place {
        OutputName::File { path, append } if view.split => summarised(
            view,
            run,
            requests,
            FilePerThread::new(
                path.clone(),
                *append,
                Box::new(formats(view, run, false)),
                requests.clone(),
            )?,
        ),
        place => {
            let destination = match (place, view.rotation) {
                (OutputName::File { path, append }, Some(rotation)) => {
                    Destination::rotating(path, *append, rotation, requests)?
                }
                _ => Destination::open(place, requests)?,
            };
            opened(destination.as_fd())?;
            let format = formats(view, run, destination.is_terminal())();
            summarised(view, run, requests, Printer::new(format, destination))
        }
    };
    if view.tree {
        let settings = TreeSettings {
            is_whole: view.detail.verbose,
            hides_arguments: view.hides_data,
        };
        return Ok(Box::new(TreeBuilder::new(run, settings, sink)));
    }
    if view.requests {
        let settings = RequestSettings {
            shortest: view.filter.shortest,
            has_accounts: view.has_accounts(),
            has_names: !view.hides_data,
            has_paths: view.shows_real_paths,
        };
        return Ok(Box::new(RequestFinder::new(
            run,
            settings,
            Selected::new(selection, Filtered::new(view.filter.clone(), sink)),
        )));
    }
    Ok(match view.why {
        true => Box::new(Why::new(run, !view.hides_data, sink)),
        false => Box::new(Filtered::new(view.filter.clone(), sink)),
    })
}

fn summarised(
    view: &View,
    run: &Run,
    requests: &Requests,
    sink: impl EventSink + 'static,
) -> Box<dyn EventSink> {
    // The limit comes after the summary, which counts what it drops too.
    let sink: Box<dyn EventSink> = match &view.rate_limit {
        Some(limit) => Box::new(RateLimited::new(limit.clone(), sink)),
        None => Box::new(sink),
    };
    let sink = match run.sources.is_some_and(|it| it.functions) {
        true => Box::new(MergedEntries::new(sink)),
        false => sink,
    };
    match (view.summary, &view.flight) {
        (Some(settings), _) => Box::new(Summariser::new(settings, run, sink)),
        (None, Some(flight)) => Box::new(FlightRecorder::new(
            flight.clone(),
            requests.dump.clone(),
            sink,
        )),
        (None, None) => sink,
    }
}

fn formats(view: &View, run: &Run, is_terminal: bool) -> impl Fn() -> Box<dyn Format> + use<> {
    let (format, mut look, run, detail) =
        (view.format, view.look, run.clone(), view.detail.clone());
    look.style.color = match view.color {
        Color::Always => true,
        Color::Never => false,
        Color::Auto => {
            let is_refused = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
            is_terminal
                && !is_refused
                && env::var_os("TERM").is_none_or(|terminal| terminal != "dumb")
        }
    };
    let labels = view.labels.clone();
    move || match format {
        FormatName::Timeline => Box::new(TimelineFormat::new(&run, look)),
        FormatName::Strace => Box::new(StraceFormat::new(&run, look)),
        FormatName::Json => {
            Box::new(JsonFormat::new(&run, &detail, look.style.descriptors).labelled(&labels))
        }
    }
}
