//! The controlling terminal, and job control.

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

/// The terminal's foreground process group, which receives its input and keyboard signals.
pub fn foreground() -> Option<Pid> {
    tcgetpgrp(open()?).ok()
}

/// Whether stdin is a terminal on which another process group is in the foreground. Reading the
/// terminal or setting its modes would then stop this process.
pub fn is_in_background() -> bool {
    tcgetpgrp(std::io::stdin()).is_ok_and(|foreground| foreground != getpgrp())
}

/// Makes `group` the terminal's foreground process group. The caller must be in the foreground.
pub fn hand_to(group: Pid) {
    // This fails if the group has exited, and then there is nothing to do.
    _ = open().map(|terminal| tcsetpgrp(terminal, group));
}

/// Stops this process with `signal`, bypassing any handler, and returns when it is continued. The
/// exact signal matters: a shell reports it, and the kernel ignores a terminal stop signal when no
/// shell could continue the process.
pub fn stop_by(signal: i32) {
    // Signal this thread. A signal sent to the process could go to another thread, and this one
    // would keep running for a moment.
    with_disposition(signal, libc::SIG_DFL, || {
        _ = signal_hook::low_level::raise(signal)
    });
}

/// Terminates this process with `signal`, without dumping core.
pub fn die_by(signal: i32) {
    _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
    stop_by(signal);
}

/// Sends SIGTSTP to the other processes of the job, as the terminal would if it were not in raw
/// mode. Otherwise a script that started rtrace would keep running, and the shell would wait for
/// it.
pub fn stop_the_rest_of_the_job() {
    with_disposition(libc::SIGTSTP, libc::SIG_IGN, || {
        _ = kill_current_process_group(Signal::TSTP)
    });
}

/// Runs `work` with a temporary disposition for `signal`. signal-hook cannot do this: it never
/// removes its handler, and it emulates the default action with SIGSTOP.
fn with_disposition(signal: i32, disposition: libc::sighandler_t, work: impl FnOnce()) {
    // SAFETY: all zeros is a valid `sigaction`, with no flags and an empty mask.
    let [mut wanted, mut former]: [libc::sigaction; 2] = unsafe { mem::zeroed() };
    wanted.sa_sigaction = disposition;
    // SAFETY: both structures outlive the call, and callers pass only `SIG_DFL` or `SIG_IGN`, so no
    // handler is installed. For SIGSTOP the call just fails.
    let is_replaced = unsafe { libc::sigaction(signal, &wanted, &mut former) } == 0;
    work();
    if is_replaced {
        // SAFETY: this restores the action that `sigaction` returned above.
        unsafe { libc::sigaction(signal, &former, ptr::null_mut()) };
    }
}
