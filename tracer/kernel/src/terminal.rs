//! The controlling terminal, and stopping as a job does.

use std::{fs::File, mem, ptr};

use rustix::{
    process::{Pid, Signal, getpgrp, kill_current_process_group},
    termios::{tcgetpgrp, tcsetpgrp},
};

fn open() -> Option<File> {
    File::open("/dev/tty").ok()
}

pub fn exists() -> bool {
    open().is_some()
}

/// The process group that its keys go to.
pub fn foreground() -> Option<Pid> {
    tcgetpgrp(open()?).ok()
}

/// Whether the shell has the terminal on stdin, or has given it to another job. To read it or set its
/// modes would then stop the process.
pub fn is_in_background() -> bool {
    tcgetpgrp(std::io::stdin()).is_ok_and(|foreground| foreground != getpgrp())
}

/// Only for a caller that is in the foreground itself.
pub fn hand_to(group: Pid) {
    // If the group is gone, there is nobody to hand it to.
    _ = open().map(|terminal| tcsetpgrp(terminal, group));
}

/// Stops this process by that very signal, whatever handles it, and returns once it is continued. A
/// shell reports the signal, and the kernel ignores it where no shell could continue us.
pub fn stop_by(signal: i32) {
    // A signal for the process could go to another thread, and let this one run on for a moment.
    with_disposition(signal, libc::SIG_DFL, || {
        _ = signal_hook::low_level::raise(signal)
    });
}

/// Ends this process by that signal, with no core dump of its own.
pub fn die_by(signal: i32) {
    _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
    stop_by(signal);
}

/// Sends SIGTSTP to the other processes of the job, as the terminal would if it were not in raw
/// mode. Otherwise a script that started rtrace would run on, and the shell would wait for it.
pub fn stop_the_rest_of_the_job() {
    with_disposition(libc::SIGTSTP, libc::SIG_IGN, || {
        _ = kill_current_process_group(Signal::TSTP)
    });
}

/// signal-hook cannot take its handler away, and its stand-in for the default action is SIGSTOP.
fn with_disposition(signal: i32, disposition: libc::sighandler_t, work: impl FnOnce()) {
    // SAFETY: all zeros is a valid `sigaction`, with no flags and an empty mask.
    let [mut wanted, mut former]: [libc::sigaction; 2] = unsafe { mem::zeroed() };
    wanted.sa_sigaction = disposition;
    // SAFETY: both structures outlive the call, and the disposition is no function. For SIGSTOP it fails.
    let is_replaced = unsafe { libc::sigaction(signal, &wanted, &mut former) } == 0;
    work();
    if is_replaced {
        // SAFETY: this puts back what the kernel gave.
        unsafe { libc::sigaction(signal, &former, ptr::null_mut()) };
    }
}
