//! A process that deletes rtrace's entries from `uprobe_events` if rtrace is killed.

use std::{
    ffi::{CString, c_void},
    fs::File,
    io, mem,
    os::fd::{AsRawFd, OwnedFd},
    ptr,
};

use rustix::{
    pipe::{PipeFlags, pipe_with},
    process::{Pid, Signal, WaitOptions, kill_process, waitpid},
};

/// The kernel refuses to delete an entry until it has removed the entry's breakpoints, which for
/// hundreds of probes takes minutes. The cleaner tries this often, ten times a second.
const TRIES: u32 = 6000;

/// Dropping this ends the cleaner, which then deletes nothing.
pub struct Cleaner {
    pid: Pid,
    /// The cleaner acts when this closes.
    _pipe: OwnedFd,
}

impl Cleaner {
    /// Starts a process that writes `command` to `file` once rtrace is gone.
    pub fn start(file: &File, command: &str) -> io::Result<Self> {
        let (far_end, pipe) = pipe_with(PipeFlags::CLOEXEC)?;
        let command = CString::new(command)?;
        // SAFETY: the signal sets are live locals, and the child runs only `run`, which never returns.
        let pid = unsafe {
            let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
            let pid = libc::fork();
            if pid == 0 {
                run(far_end.as_raw_fd(), file.as_raw_fd(), command.into_raw());
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
            pid
        };
        let pid = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { pid, _pipe: pipe })
    }
}

impl Drop for Cleaner {
    fn drop(&mut self) {
        _ = kill_process(self.pid, Signal::KILL);
        _ = rustix::io::retry_on_intr(|| waitpid(Some(self.pid), WaitOptions::empty()));
    }
}

/// The body of the cleaner. It must survive whatever kills rtrace, so it leaves rtrace's process
/// group and changes its name. Its main thread exits, which hides its command line from `pkill -f`.
///
/// # Safety
///
/// Call this only in a freshly forked child, because it closes descriptors that other code owns.
unsafe fn run(pipe: i32, file: i32, command: *mut libc::c_char) -> ! {
    // SAFETY: the pointers are to a local, a literal and a string that is never freed. glibc and musl
    // both leave their own locks usable after a fork, and the new thread takes none of Rust's.
    unsafe {
        libc::setsid();
        libc::prctl(libc::PR_SET_NAME, c"uprobe-cleaner".as_ptr());
        libc::chdir(c"/".as_ptr());
        libc::dup2(pipe, 0);
        libc::dup2(file, 1);
        // A copy of a probe's descriptor would keep that probe in place.
        if libc::syscall(libc::SYS_close_range, 2, u32::MAX, 0) != 0 {
            (2..1 << 16).for_each(|fd| _ = libc::close(fd));
        }
        let mut thread = mem::zeroed();
        if libc::pthread_create(&mut thread, ptr::null(), clean, command.cast()) == 0 {
            libc::syscall(libc::SYS_exit, 0);
        }
        clean(command.cast());
        libc::_exit(0)
    }
}

extern "C" fn clean(command: *mut c_void) -> *mut c_void {
    // SAFETY: `command` is a C string, and the other pointer is to a local of the size given.
    unsafe {
        let mut byte = 0_u8;
        libc::read(0, (&raw mut byte).cast(), 1);
        for _ in 0..TRIES {
            if libc::write(1, command, libc::strlen(command.cast())) >= 0
                || io::Error::last_os_error().raw_os_error() != Some(libc::EBUSY)
            {
                break;
            }
            libc::usleep(100_000);
        }
        libc::_exit(0)
    }
}
