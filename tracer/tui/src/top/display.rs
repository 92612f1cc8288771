//! Sends each snapshot of `rtrace top` to the full-screen view or prints it as plain tables. The
//! view has its own thread, so that it responds to keys at once however busy the trace is.

use std::{
    io,
    sync::mpsc::{self, Receiver, Sender, TryRecvError},
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};

use super::{TopView, plain};
use crate::screen::{Screen, ScreenInput};
use rtrace_analysis::{
    activity,
    activity::{ActivityTables, Watcher},
};
use rtrace_model::StopTrace;
use rtrace_writer::destination::Destination;

/// How often the view checks for a new snapshot, or for the end of the trace.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub struct TopDisplay {
    title: String,
    destination: Destination,
    /// The most rows to print in each plain table.
    rows: usize,
    shown: u64,
    wanted: Option<u64>,
    /// Whether to show only the table of functions. The other tables would be empty, wrongly
    /// suggesting that nothing happened.
    pub has_only_functions: bool,
    /// Whether plain tables list each function's callers.
    pub has_callers: bool,
    screen: Option<(Sender<ActivityTables>, JoinHandle<io::Result<()>>)>,
}

impl TopDisplay {
    /// Creates a display that prints plain tables. It ends the trace after `wanted` snapshots.
    pub fn new(title: String, destination: Destination, rows: usize, wanted: Option<u64>) -> Self {
        Self {
            title,
            destination,
            rows,
            shown: 0,
            wanted,
            has_only_functions: false,
            has_callers: false,
            screen: None,
        }
    }

    /// Switches to the full-screen view.
    pub fn take_screen(&mut self) -> Result<()> {
        let screen = Screen::take().context("cannot take over the terminal")?;
        let view = TopView::new(self.title.clone(), self.narrowed(activity::blank()));
        let (sender, snapshots) = mpsc::channel();
        let thread = thread::Builder::new().name("rtrace-view".into());
        self.screen = Some((
            sender,
            thread.spawn(move || interact(screen, view, &snapshots))?,
        ));
        Ok(())
    }

    fn narrowed(&self, mut snapshot: ActivityTables) -> ActivityTables {
        if self.has_only_functions {
            snapshot.tables.truncate(1);
        }
        snapshot
    }

    fn leave_screen(&mut self) -> Result<()> {
        let Some((sender, thread)) = self.screen.take() else {
            return Ok(());
        };
        drop(sender);
        let left = thread
            .join()
            .map_err(|_| anyhow!("the view has panicked"))?;
        left.context("cannot use the terminal")
    }

    fn print(&mut self, snapshot: &ActivityTables) -> Result<()> {
        let mut lines = Vec::new();
        plain::write(
            &mut lines,
            &self.title,
            snapshot,
            self.rows,
            self.has_callers,
        )?;
        self.destination.write(&lines)
    }

    fn has_quit(&self) -> bool {
        self.screen
            .as_ref()
            .is_some_and(|(_, thread)| thread.is_finished())
    }
}

impl Watcher for TopDisplay {
    fn show(&mut self, snapshot: ActivityTables) -> Result<()> {
        self.shown += 1;
        let snapshot = self.narrowed(snapshot);
        match &self.screen {
            // Sending fails if the view has quit, which `check` reports.
            Some((sender, _)) => _ = sender.send(snapshot),
            None => self.print(&snapshot)?,
        }
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        if self.has_quit() || Some(self.shown) == self.wanted {
            return Err(StopTrace::Events.into());
        }
        self.destination.check()
    }

    /// Prints the last, partial interval if it is still wanted. Otherwise a command that exited
    /// within the first interval would show nothing.
    fn finish(&mut self, rest: ActivityTables) -> Result<()> {
        let is_wanted = match self.screen {
            Some(_) => self.shown == 0 && !self.has_quit(),
            None => Some(self.shown) != self.wanted,
        };
        self.leave_screen()?;
        if is_wanted {
            self.print(&self.narrowed(rest))
        } else {
            Ok(())
        }
    }
}

impl Drop for TopDisplay {
    /// Restores the terminal, which must happen before any error is printed.
    fn drop(&mut self) {
        _ = self.leave_screen();
    }
}

fn interact(
    mut screen: Screen,
    mut view: TopView,
    snapshots: &Receiver<ActivityTables>,
) -> io::Result<()> {
    loop {
        screen.draw(|frame| view.draw(frame))?;
        match screen.input(POLL_INTERVAL)? {
            ScreenInput::Key(key) if view.press(key) => {}
            ScreenInput::Redraw => {}
            ScreenInput::Key(_) | ScreenInput::Quit => return Ok(()),
        }
        loop {
            match snapshots.try_recv() {
                Ok(snapshot) => view.update(snapshot),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => return Ok(()),
            }
        }
    }
}
