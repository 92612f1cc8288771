//! Feeds a trace to the analysis, and prints the answer when the trace ends.

use std::{cell::Cell, rc::Rc};

use anyhow::Result;

use super::{json, text::Screen};
use crate::{output::Output, report::Setup, view::FormatName};
use rtrace_analysis::{
    evidence::{Need, affects},
    filter::Filtered,
    selection::Selected,
    touched::{NAME_MEMORY, Omissions, TouchTracker},
};
use rtrace_model::{Event, EventSink, Kind, Nanos, Notice, ReportPart, ReportSink};

pub struct Collector {
    /// `None` once the answer has been printed.
    tracker: Option<TouchTracker>,
    /// The user's filters, which set `has_passed` for each syscall that they choose.
    filters: Selected<Filtered<PassFlag>>,
    has_passed: Rc<Cell<bool>>,
    has_path_filter: bool,
    is_json: bool,
    is_whole: bool,
    hides_arguments: bool,
    output: Output,
}

struct PassFlag(Rc<Cell<bool>>);

impl EventSink for PassFlag {
    fn event(&mut self, _: &Event<'_>) -> Result<()> {
        self.0.set(true);
        Ok(())
    }

    fn finish(&mut self, _now: Nanos, _wall: Nanos) -> Result<()> {
        Ok(())
    }
}

impl Collector {
    pub fn new(setup: Setup<'_>, output: Output) -> Self {
        let (view, has_passed) = (setup.view, Rc::<Cell<bool>>::default());
        let filtered = Filtered::new(view.filter.clone(), PassFlag(has_passed.clone()));
        Self {
            tracker: Some(TouchTracker::new(NAME_MEMORY)),
            filters: Selected::new(setup.selection, filtered),
            has_passed,
            has_path_filter: !view.filter.paths.is_empty(),
            is_json: view.format == FormatName::Json,
            is_whole: view.is_verbose || view.is_unfolded,
            hides_arguments: view.hides_data,
            output,
        }
    }

    fn conclude(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        let Some(mut touched) = self.tracker.take().map(TouchTracker::finish) else {
            return Ok(());
        };
        if self.hides_arguments {
            let programs = touched.programs.values_mut();
            programs.for_each(|program| program.command = None);
        }
        notices(touched.omissions).for_each(Notice::raise);
        if self.is_json {
            // One report for each line, so that the output can rotate between them.
            return json::lines(&touched, |line| {
                self.output.report(&ReportPart::at(now, wall, &line))
            });
        }
        let is_whole = self.is_whole;
        let screen = Screen { touched, is_whole };
        self.output.report(&ReportPart::at(now, wall, &screen))
    }
}

fn notices(omissions: Omissions) -> impl Iterator<Item = Notice> {
    let Omissions {
        refused, unnamed, ..
    } = omissions;
    let uring = omissions.has_uring.then(|| {
        let message = "the program uses io_uring, and what it touches through that is not shown";
        Notice::new("uring_files_hidden", message).remedy("--uring, without --touched")
    });
    let full = (refused > 0).then(|| {
        let message = format!("--touched ran out of room for names, and left out {refused} uses");
        Notice::new("too_many_names", message).remedy("-P FOLDER, or a shorter trace")
    });
    let unread = (unnamed > 0).then(|| {
        let message = format!("the files of {unnamed} syscalls could not be named");
        Notice::new("files_not_named", message)
    });
    [uring, full, unread].into_iter().flatten()
}

impl EventSink for Collector {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        let mut filtered = Ok(());
        if let Kind::Syscall(_) = event.kind {
            filtered = match self.tracker.as_ref().filter(|_| self.has_path_filter) {
                Some(tracker) => tracker.with_whole_paths(event, |it| self.filters.event(it)),
                None => self.filters.event(event),
            };
        } else if let Kind::Lost(lost) = event.kind
            && affects(&lost, &[Need::Calls, Need::Processes])
        {
            self.output.event(event)?;
        }
        if let Some(tracker) = &mut self.tracker {
            tracker.observe(event, self.has_passed.take());
        }
        filtered
    }

    fn pause(&mut self, now: Nanos) -> Result<()> {
        self.output.pause(now)
    }

    fn finish(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        let concluded = self.conclude(now, wall);
        concluded.and(self.output.finish(now, wall))
    }
}
