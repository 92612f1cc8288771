//! Job control. The shell waits for rtrace, not for the command, so rtrace stops itself only after
//! the command has stopped: an editor must first restore the terminal, and some programs never
//! stop.

use rustix::process::{Signal, getpgrp, getpid};

use super::signals::CaughtSignal;
use rtrace_kernel::{launch::Child, terminal};

pub const SIGNALS: [i32; 2] = [libc::SIGTSTP, libc::SIGCHLD];

#[derive(Default)]
pub struct JobControl {
    /// rtrace has received SIGTSTP, and has not stopped yet.
    is_asked: bool,
}

impl JobControl {
    /// Handles one of [`SIGNALS`]. `command` is `None` unless the command is running.
    pub fn handle_signal(&mut self, signal: CaughtSignal, command: Option<&Child>) {
        let is_tstp = signal.number == libc::SIGTSTP;
        let Some(command) = command else {
            if is_tstp {
                terminal::stop_by(libc::SIGTSTP);
            }
            return;
        };
        if is_tstp {
            self.is_asked = true;
            forward_signal(signal, command);
        }
        let Some(stop) = command.stopped_by() else {
            return;
        };
        let (foreground, group) = (terminal::foreground(), command.own_group());
        // The command's own process group has the terminal, as when the command is a shell. Unless
        // rtrace stops too, nothing would read the terminal.
        let holds_terminal = group.is_some() && foreground == group;
        // A program that reads the terminal in raw mode sends itself SIGTSTP. SIGSTOP is more
        // likely from a debugger or a test, which will continue only the command.
        let is_suspended = stop == libc::SIGTSTP && foreground == Some(getpid());
        if !(self.is_asked || holds_terminal || is_suspended) {
            return;
        }
        self.is_asked = false;
        terminal::stop_by(stop);
        let is_still_stopped = command.stopped_by().is_some();
        command.forget_stop();
        match group {
            Some(group) => {
                if holds_terminal && terminal::foreground() == Some(getpgrp()) {
                    terminal::hand_to(group);
                }
                command.signal_group(group, Signal::CONT);
            }
            None if is_still_stopped => command.signal(libc::SIGCONT),
            None => {}
        }
    }
}

/// Forwards a signal to the command, unless the command received it too. Many programs take a
/// second SIGINT to mean "skip the clean-up".
pub fn forward_signal(signal: CaughtSignal, command: &Child) {
    if signal.is_shared {
        return;
    }
    if !signal.from_terminal {
        command.signal(signal.number);
    } else if let Some((group, signal)) = command
        .own_group()
        .zip(Signal::from_named_raw(signal.number))
    {
        // The command has left our process group, so it missed the terminal's signal. Without
        // rtrace it would lead the job's group, and would have received it.
        command.signal_group(group, signal);
    }
}
