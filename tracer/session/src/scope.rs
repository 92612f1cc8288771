//! Whom a run watches, and for how long.

use std::time::Duration;

use anyhow::Result;

use rtrace_capture::Targets;
use rtrace_kernel::launch::{HeldCommand, Launch};

#[derive(Clone, Debug, Default)]
pub struct RunScope {
    pub targets: Targets,
    /// Beside other targets, the command only times the run.
    pub launch: Option<Launch>,
    pub timeout: Option<Duration>,
    /// SIGHUP asks for the output to be opened again, and does not end the run.
    pub reopens: bool,
    /// rtrace draws on the terminal, so the command is kept off it.
    pub owns_terminal: bool,
    /// Ctrl-C is the usual way to end, so what was captured is passed on however long that takes.
    pub is_patient: bool,
}

impl RunScope {
    /// The targets in words, for a title. Not escaped.
    pub fn describe(&self) -> String {
        self.targets.describe(self.launch.as_ref())
    }

    pub(super) fn hold_command(&self) -> Result<Option<HeldCommand>> {
        let hold = if self.owns_terminal {
            Launch::hold_off_terminal
        } else {
            Launch::hold
        };
        let held = self.launch.as_ref().map(hold).transpose()?;
        Ok(held.map(HeldCommand::watch_group))
    }
}
