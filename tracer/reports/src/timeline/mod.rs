//! The default report: each event that passes the filters, as it happens.

use crate::{
    features::Accepts,
    needs::{CallUse, Needs},
    output::Output,
    report::{Report, Setup},
    summary::Summariser,
};
use rtrace_analysis::{filter::Filtered, flight::FlightRecorder};
use rtrace_model::EventSink;
use rtrace_syscall::signal_name;

/// The signals that a healthy program gets all the time. Go preempts goroutines with SIGURG.
const ROUTINE_SIGNALS: [&str; 7] = [
    "SIGCHLD",
    "SIGURG",
    "SIGWINCH",
    "SIGALRM",
    "SIGVTALRM",
    "SIGPROF",
    "SIGIO",
];
/// The real-time signals, which serve timers and the C library, are routine too.
const FIRST_REAL_TIME: u32 = 32;

pub static REPORT: Report = Report {
    name: "the timeline",
    help: None,
    record_help: None,
    purpose: "shows each event",
    accepts: Accepts::Everything,
    needs: |_| Needs {
        calls: CallUse::Printed,
        ..Needs::default()
    },
    selects_own_output: false,
    open,
    json_lines: Vec::new,
};

/// The sinks for any report that prints events: the filters, and then a summary or the flight
/// recorder if the user asked for one.
pub fn open(setup: Setup<'_>, output: Output) -> Box<dyn EventSink> {
    let (view, mut filter) = (setup.view, setup.view.filter.clone());
    if !view.names_signals && view.hides_events_of(&["kill"]) {
        let is_notable =
            |number: &u32| !signal_name(*number).is_some_and(|it| ROUTINE_SIGNALS.contains(&it));
        let notable = (1..FIRST_REAL_TIME).filter(is_notable);
        filter.signals &= notable.fold(0, |mask, number| mask | 1 << (number - 1));
    }
    let sink: Box<dyn EventSink> = match (view.summary, &view.flight) {
        (Some(settings), _) => Box::new(Summariser::new(settings, setup.run, output)),
        (None, Some(flight)) => {
            let dump = setup.controls.dump.clone();
            Box::new(FlightRecorder::new(flight.clone(), &filter, dump, output))
        }
        (None, None) => return Box::new(Filtered::new(filter, output)),
    };
    Box::new(Filtered::new(filter, sink))
}
