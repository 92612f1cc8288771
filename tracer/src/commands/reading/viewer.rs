//! Prepares a recording's events for an output that shows all of them.

use rtrace_analysis::{
    requests::{RequestFinder, RequestSettings},
    selection::{Selected, Selection},
};
use rtrace_model::{EventSink, Run};

/// Whether an output gets requests beside the other events.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Requests {
    None,
    Unnamed,
    Named,
}

/// Gives `viewer` the selected events. Pairing requests needs every syscall, so the selection
/// comes after it.
pub fn selected_for<'a>(
    viewer: Box<dyn EventSink + 'a>,
    run: &Run,
    selection: Selection,
    requests: Requests,
) -> Box<dyn EventSink + 'a> {
    let viewer = Selected::new(selection, viewer);
    if requests == Requests::None {
        return Box::new(viewer);
    }
    let settings = RequestSettings {
        has_accounts: true,
        has_names: requests == Requests::Named,
        ..RequestSettings::default()
    };
    Box::new(RequestFinder::beside_all_events(run, settings, viewer))
}
