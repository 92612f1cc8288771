//! Builds the sinks that show a trace, live or recorded, as the user asked.

use std::{
    env,
    os::fd::{AsFd, BorrowedFd},
};

use anyhow::Result;

use crate::{
    analysis::{filter::Filtered, summary::Summariser},
    cli::view::{Color, Format, View},
    event::{Run, Sink},
    output::{
        destination::{Destination, Place},
        json::Json,
        printer::{self, Printer},
        split::Split,
        strace::Strace,
        timeline::Timeline,
    },
};

/// Opens the output, shows it to `opened`, and returns the first sink.
pub fn open(
    view: &View,
    run: &Run,
    opened: impl FnOnce(BorrowedFd<'_>) -> Result<()>,
) -> Result<Filtered<Box<dyn Sink>>> {
    let sink = match &view.place {
        Place::File { path, append } if view.split => summarised(
            view,
            Split::new(path.clone(), *append, Box::new(formats(view, run, false)))?,
        ),
        place => {
            let destination = Destination::open(place)?;
            opened(destination.as_fd())?;
            let format = formats(view, run, destination.is_terminal())();
            summarised(view, Printer::new(format, destination))
        }
    };
    Ok(Filtered::new(view.filter.clone(), sink))
}

fn summarised(view: &View, sink: impl Sink + 'static) -> Box<dyn Sink> {
    match view.summary {
        Some(settings) => Box::new(Summariser::new(settings, sink)),
        None => Box::new(sink),
    }
}

fn formats(
    view: &View,
    run: &Run,
    is_terminal: bool,
) -> impl Fn() -> Box<dyn printer::Format> + use<> {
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
    move || match format {
        Format::Timeline => Box::new(Timeline::new(&run, look)),
        Format::Strace => Box::new(Strace::new(&run, look)),
        Format::Json => Box::new(Json::new(&run, &detail, look.style.descriptors)),
    }
}
