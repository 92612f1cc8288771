//! The controlling terminal, and stopping as a job does.

use std::{fs::File, mem, ptr};

use rustix::{
    process::Pid,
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

/// Only for a caller that is in the foreground itself.
pub fn hand_to(group: Pid) {
    // If the group is gone, there is nobody to hand it to.
    _ = open().map(|terminal| tcsetpgrp(terminal, group));
}

/// Stops this process by that very signal, whatever handles it, and returns once it is continued. A
/// shell reports the signal, and the kernel ignores it where no shell could continue us.
pub fn stop_by(signal: i32) {
    // SAFETY: a zeroed action is the default one, and the old action is put back as it was.
    unsafe {
        let (default, mut old): (libc::sigaction, libc::sigaction) = (mem::zeroed(), mem::zeroed());
        let is_replaced = libc::sigaction(signal, &default, &mut old) == 0;
        libc::raise(signal);
        if is_replaced {
            libc::sigaction(signal, &old, ptr::null_mut());
        }
    }
}
