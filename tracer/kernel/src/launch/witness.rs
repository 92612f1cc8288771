//! Distinguishes a signal sent to rtrace's whole process group from one sent to rtrace alone.
//!
//! A signal does not record which it was. So a second process, the witness, waits in the same group
//! with all signals blocked. If the signal is pending for the witness, the command received it too.
//! The kernel signals the newest members of a group first, so the witness gets a signal before
//! rtrace does.

use std::{
    ffi::c_void,
    io::{self, Read, Write},
    mem,
    os::{fd::AsRawFd, unix::net::UnixStream},
    ptr,
    time::Duration,
};

use rustix::process::{Pid, Resource, Signal, WaitOptions, getrlimit, kill_process, waitpid};

/// The witness's reply when the signal is not pending. Any other reply is the sender's pid.
const NOT_SEEN: i32 = -1;
/// A witness that does not reply within this time is assumed to be stopped, and is not asked again.
const REPLY_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub struct GroupWitness {
    pid: Pid,
    /// The socket to the witness, which exits when this closes. So it also exits if rtrace is
    /// killed.
    socket: UnixStream,
}

impl GroupWitness {
    pub fn start() -> io::Result<Self> {
        let (socket, far_end) = UnixStream::pair()?;
        socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
        // SAFETY: the signal sets are live locals, and the child runs only `run`, which never returns.
        let pid = unsafe {
            let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
            let pid = libc::fork();
            if pid == 0 {
                run(far_end.as_raw_fd());
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
            pid
        };
        let pid = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { pid, socket })
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid().cast_unsigned()
    }

    /// The pid that sent `signal` to the witness since the last query for it, if any did.
    pub fn sender_of(&mut self, signal: i32) -> io::Result<Option<i32>> {
        let mut answer = [0; 4];
        self.socket.write_all(&[signal as u8])?;
        self.socket.read_exact(&mut answer)?;
        Ok(Some(i32::from_ne_bytes(answer)).filter(|sender| *sender != NOT_SEEN))
    }
}

impl Drop for GroupWitness {
    fn drop(&mut self) {
        _ = kill_process(self.pid, Signal::KILL);
        _ = rustix::io::retry_on_intr(|| waitpid(Some(self.pid), WaitOptions::empty()));
    }
}

/// The body of the witness process.
///
/// `pkill rtrace` and `kill $(pidof rtrace)` must not match the witness, or their signal would look
/// like one sent to the whole group. So the witness changes its name, and its main thread exits.
/// `/proc` then shows no command line and no executable for it.
///
/// # Safety
///
/// Call this only in a freshly forked child, because it closes descriptors that other code owns.
unsafe fn run(socket: i32) -> ! {
    // SAFETY: the pointers are to locals and a literal. glibc and musl both leave their own locks
    // usable after a fork, and the new thread takes none of Rust's.
    unsafe {
        libc::prctl(libc::PR_SET_NAME, c"signal-witness".as_ptr());
        libc::dup2(socket, 0);
        if libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0) != 0 {
            let limit = getrlimit(Resource::Nofile)
                .current
                .unwrap_or(0)
                .min(1 << 16);
            (1..limit as i32).for_each(|fd| _ = libc::close(fd));
        }
        let mut thread = mem::zeroed();
        if libc::pthread_create(&mut thread, ptr::null(), answer, ptr::null_mut()) == 0 {
            libc::syscall(libc::SYS_exit, 0);
        }
        libc::_exit(0)
    }
}

extern "C" fn answer(_: *mut c_void) -> *mut c_void {
    // SAFETY: the structures are valid when zeroed, and each pointer is to a local of the size given.
    unsafe {
        let mut signal = 0_u8;
        while libc::read(0, (&raw mut signal).cast(), 1) == 1 {
            let (mut set, mut info, at_once) = (mem::zeroed(), mem::zeroed(), mem::zeroed());
            libc::sigaddset(&mut set, signal.into());
            let has_had = libc::sigtimedwait(&set, &mut info, &at_once) > 0;
            let sender = if has_had { info.si_pid() } else { NOT_SEEN };
            libc::write(0, (&raw const sender).cast(), size_of_val(&sender));
        }
        libc::_exit(0)
    }
}

/// The pid that sent a signal. It is 0 if the sender was the kernel or is outside our pid
/// namespace.
pub fn sender_of(info: &libc::siginfo_t) -> i32 {
    // SAFETY: every variant of the union is plain data, so reading any of them is valid.
    unsafe { info.si_pid() }
}
