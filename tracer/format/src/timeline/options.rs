//! What the timeline folds, hides and shortens.

use rtrace_model::Nanos;

/// The default leaves everything as it is, which is how strace's format shows the kinds of event
/// that it takes from the timeline.
#[derive(Clone, Copy, Debug, Default)]
pub struct TimelineOptions {
    /// The lines are for people: they fit a terminal, and say more about each fault.
    pub is_for_reading: bool,
    pub folds_frames: bool,
    /// Minor faults that take less than this are folded.
    pub folds_faults_under: Nanos,
    /// A filter has chosen other events than forks, execs and exits.
    pub hides_lifecycle: bool,
    /// A call that does not fit on its row may be written in a shorter notation.
    pub shortens_calls: bool,
    /// That notation may show less of a buffer.
    pub shortens_buffers: bool,
}

impl TimelineOptions {
    /// A minor fault that takes this long has a line of its own. Clearing a huge page is quicker.
    pub const SLOW_FAULT: Nanos = Nanos(1_000_000);

    /// The timeline of a user who gives no flag.
    pub const FOR_READING: Self = Self {
        is_for_reading: true,
        folds_frames: true,
        folds_faults_under: Self::SLOW_FAULT,
        hides_lifecycle: false,
        shortens_calls: true,
        shortens_buffers: true,
    };
}
