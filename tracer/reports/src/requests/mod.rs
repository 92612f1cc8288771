//! `--requests`: each request on a socket, with its latency and a breakdown of that time. Requests
//! are events, so the filters, `-c` and the flight recorder apply to them as they do in the
//! timeline.

use std::mem;

use crate::{
    features::{Accepts, Feature},
    needs::{CallUse, Needs},
    output::Output,
    report::{Report, Setup},
    timeline,
    view::View,
};
use rtrace_analysis::{
    evidence::Need,
    requests::{self, RequestFinder, RequestSettings},
    selection::Selected,
};
use rtrace_model::EventSink;

pub static REPORT: Report = Report {
    name: "--requests",
    help: Some("Print only the requests on sockets, each with its latency and its causes"),
    record_help: Some(
        "Record what script --requests needs: syscalls, waits, and each request's name and status. \
         Socket data is stored only with -s",
    ),
    purpose: "shows only requests",
    accepts: Accepts::Only(&[
        Feature::EventFilter,
        Feature::Summary,
        Feature::FlightRecorder,
        Feature::RateLimit,
        Feature::FilePerThread,
        Feature::NoFollow,
        Feature::TimeSources,
        Feature::Stacks,
        Feature::SomeThreads,
        Feature::PartsOfThreads,
    ]),
    needs,
    // A request is paired from all of its connection's syscalls, whichever requests are shown.
    selects_own_output: true,
    open,
    json_lines: Vec::new,
};

fn needs(view: &View) -> Needs {
    Needs {
        essential: &[Need::Calls],
        // The table of `-c` has no accounts of time.
        wanted: if view.has_only_summary() {
            &[]
        } else {
            &[Need::Waits]
        },
        calls: CallUse::SocketData(match view.has_only_summary() {
            true => requests::needs_call,
            false => requests::needs_call_for_parents,
        }),
        stacks_of_blocked_calls: false,
        suspended_tasks: false,
        suspensions: true,
        current_tasks: !view.has_only_summary(),
    }
}

fn open(mut setup: Setup<'_>, output: Output) -> Box<dyn EventSink> {
    let (view, run, selection) = (setup.view, setup.run, mem::take(&mut setup.selection));
    let settings = RequestSettings {
        shortest: view.filter.shortest,
        has_accounts: needs(view).has(Need::Waits),
        has_names: !view.hides_data,
        has_paths: view.is_verbose,
    };
    let printed = Selected::new(selection, timeline::open(setup, output));
    Box::new(RequestFinder::new(run, settings, printed))
}
