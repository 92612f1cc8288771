//! A run's targets, command and duration.

use std::time::Duration;

use anyhow::Result;

use rtrace_capture::Targets;
use rtrace_kernel::launch::{HeldCommand, Launch};

#[derive(Clone, Debug, Default)]
pub struct RunScope {
    pub targets: Targets,
    /// The command to start. With other targets it is not traced, and only sets the run's duration.
    pub launch: Option<Launch>,
    pub timeout: Option<Duration>,
    /// SIGHUP reopens the output instead of ending the run.
    pub reopens: bool,
    /// rtrace draws on the terminal, so the command is kept off it.
    pub owns_terminal: bool,
    /// Ctrl-C is the normal way to end this run, so the whole backlog is delivered after it.
    pub is_patient: bool,
}

impl RunScope {
    /// A description of the targets, for a title. The text is not escaped.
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
