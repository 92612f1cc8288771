//! Stopping as a shell's job, for a view that must give the terminal back first.

use std::{io, mem, ptr};

use rustix::{
    process::{Signal, getpgrp, kill_current_process_group},
    termios::tcgetpgrp,
};

/// Whether the shell has the terminal, or has given it to another job. To read it or set its modes
/// would then stop the process.
pub fn is_in_background() -> bool {
    tcgetpgrp(io::stdin()).is_ok_and(|foreground| foreground != getpgrp())
}

/// Sends SIGTSTP to the other processes of the job, as the terminal would if it were not in raw
/// mode. Otherwise a script that started rtrace would run on, and the shell would wait for it.
pub fn stop_the_rest_of_the_job() {
    with_sigtstp(libc::SIG_IGN, || {
        _ = kill_current_process_group(Signal::TSTP)
    });
}

/// Returns when the process is continued, or at once if no shell is there to continue it.
pub fn stop() {
    // A signal for the process could go to another thread, and let this one run on for a moment.
    with_sigtstp(libc::SIG_DFL, || {
        _ = signal_hook::low_level::raise(libc::SIGTSTP)
    });
}

/// signal-hook cannot take its handler away, and its stand-in for the default action is SIGSTOP,
/// which stops even a process that no shell would continue.
fn with_sigtstp(disposition: libc::sighandler_t, work: impl FnOnce()) {
    // SAFETY: all zeros is a valid `sigaction`, with no flags and an empty mask.
    let [mut wanted, mut former]: [libc::sigaction; 2] = unsafe { mem::zeroed() };
    wanted.sa_sigaction = disposition;
    // SAFETY: both structures outlive the call, and the disposition is no function.
    if unsafe { libc::sigaction(libc::SIGTSTP, &wanted, &mut former) } == 0 {
        work();
        // SAFETY: this puts back what the kernel gave.
        unsafe { libc::sigaction(libc::SIGTSTP, &former, ptr::null_mut()) };
    }
}
