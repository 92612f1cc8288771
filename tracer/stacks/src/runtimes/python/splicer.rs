//! Adds Python frames to a run's stacks, and raises a notice if they are missing.

use std::path::Path;

use rtrace_ebpf::{record::Header, runtimes::python::kind};

use super::{
    frames::{PythonFrames, PythonStack},
    splice::{is_evaluating, splice},
};
use crate::{
    intern::Interner,
    runtimes::interface::{InterpreterFrames, MissingReason},
};
use rtrace_model::{Notice, Truncation};

#[derive(Default)]
pub struct PythonSplicer {
    /// Whether to keep the interpreter's own C frames.
    shows_all: bool,
    why_missing: MissingReason,
    frames: PythonFrames,
    /// The frames of the snapshot that is being unwound.
    selected: Option<PythonStack>,
    /// Some process has mapped an interpreter.
    is_watching: bool,
    has_warned: bool,
    /// How many stacks got Python frames. `bare` counts those that were in the interpreter but got
    /// none.
    spliced: u64,
    bare: u64,
}

impl PythonSplicer {
    pub fn new(shows_all: bool, why_missing: MissingReason) -> Self {
        Self {
            shows_all,
            why_missing,
            ..Self::default()
        }
    }
}

impl InterpreterFrames for PythonSplicer {
    fn note_mapping(&mut self, path: &Path) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        self.is_watching |= name.contains("python");
    }

    fn observe(&mut self, header: &Header, body: &[u8]) {
        match header.kind {
            kind::FRAME => _ = self.frames.add_frame(header, body),
            kind::CODE => _ = self.frames.add_part(header, body),
            _ => {}
        }
    }

    fn select(&mut self, snapshot: &Header) {
        self.selected = self.frames.take(snapshot);
    }

    fn add_to(&mut self, native: &mut Interner, cut: Option<Truncation>) -> Option<Truncation> {
        if let Some(python) = &self.selected {
            self.spliced += 1;
            return splice(native, python, cut, self.shows_all);
        }
        if self.is_watching
            && !self.has_warned
            && native.steps.len() > 1
            && native.steps.iter().any(|(_, site)| is_evaluating(site))
        {
            self.bare += 1;
            if let Some(why) = self.why_missing.get() {
                Notice::new(
                    "no_runtime_frames",
                    format!("some stacks have no Python frames: {why}"),
                )
                .raise();
                self.has_warned = true;
            }
        }
        cut
    }

    /// Raises a notice if many stacks lack Python frames. A few always do: those taken while the
    /// interpreter enters or leaves a call.
    fn finish(&self) {
        if !self.has_warned && self.bare > self.spliced / 10 {
            Notice::new(
                "no_runtime_frames",
                format!(
                    "{} stacks have no Python frames: the interpreter's threads could not be read",
                    self.bare
                ),
            )
            .raise();
        }
    }
}
