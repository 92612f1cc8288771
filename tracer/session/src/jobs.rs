//! Job control. The shell waits for rtrace and not for the command, so rtrace stops when the command
//! has, and not before: an editor must first put the terminal back, and some programs never stop.

use rustix::process::{Signal, getpgrp, getpid};

use super::signals::CaughtSignal;
use rtrace_kernel::{launch::Child, terminal};

pub const SIGNALS: [i32; 2] = [libc::SIGTSTP, libc::SIGCHLD];

#[derive(Default)]
pub struct JobControl {
    /// The job was asked to stop, and has not yet.
    is_asked: bool,
}

impl JobControl {
    /// For one of [`SIGNALS`]. `command` is `None` unless it is running.
    pub fn heed(&mut self, signal: CaughtSignal, command: Option<&Child>) {
        let is_request = signal.number == libc::SIGTSTP;
        let Some(command) = command else {
            if is_request {
                terminal::stop_by(libc::SIGTSTP);
            }
            return;
        };
        if is_request {
            self.is_asked = true;
            pass_on(signal, command);
        }
        let Some(stop) = command.stopped_by() else {
            return;
        };
        let (foreground, group) = (terminal::foreground(), command.own_group());
        // A shell of its own has taken the terminal, and would leave it dead.
        let holds_terminal = group.is_some() && foreground == group;
        // A program that reads keys raw stops itself. SIGSTOP is likelier from a debugger or a test,
        // which will continue only the command.
        let is_suspended = stop == libc::SIGTSTP && foreground == Some(getpid());
        if !(self.is_asked || holds_terminal || is_suspended) {
            return;
        }
        self.is_asked = false;
        terminal::stop_by(stop);
        match group {
            Some(group) => {
                if holds_terminal && terminal::foreground() == Some(getpgrp()) {
                    terminal::hand_to(group);
                }
                command.signal_group(group, Signal::CONT);
            }
            None if command.stopped_by().is_some() => command.signal(libc::SIGCONT),
            None => {}
        }
    }
}

/// Gives the command a signal that rtrace got, unless it has had it too: to many programs a second
/// SIGINT means "give up cleaning up".
pub fn pass_on(signal: CaughtSignal, command: &Child) {
    if signal.is_shared {
        return;
    }
    if !signal.from_terminal {
        command.signal(signal.number);
    } else if let Some((group, signal)) = command
        .own_group()
        .zip(Signal::from_named_raw(signal.number))
    {
        // Alone, it would lead the job's group, and so be in it still.
        command.signal_group(group, signal);
    }
}
