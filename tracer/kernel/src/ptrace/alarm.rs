//! Signal handling for the ptrace thread. That thread sleeps in `waitid`, which has no timeout and
//! cannot watch a descriptor, so only a signal can wake it.

use std::{io, mem, ptr};

use rtrace_model::Nanos;

/// The interval at which the alarm repeats. It must repeat because a signal that arrives just
/// before the thread goes to sleep is missed.
const REPEAT_INTERVAL: Nanos = Nanos(2_000_000);

/// A timer that interrupts the thread that made it. Any thread may set it.
pub struct Alarm(i32);

impl Alarm {
    pub fn for_this_thread() -> io::Result<Self> {
        extern "C" fn wake(_: i32) {}
        let (signal, mut timer) = (libc::SIGRTMIN(), 0);
        // SAFETY: the structures are valid when zeroed and outlive the calls, and the handler does
        // nothing. The timer is created with a raw syscall because glibc and musl wrap its id
        // differently.
        let made = unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_sigaction = wake as *const () as usize;
            libc::sigaction(signal, &action, ptr::null_mut());
            libc::sigaddset(&mut action.sa_mask, signal);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &action.sa_mask, ptr::null_mut());
            let mut event: libc::sigevent = mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, signal);
            event.sigev_notify_thread_id = rustix::thread::gettid().as_raw_pid();
            libc::syscall(
                libc::SYS_timer_create,
                libc::CLOCK_MONOTONIC,
                &raw const event,
                &raw mut timer,
            )
        };
        if made == 0 {
            Ok(Self(timer))
        } else {
            Err(io::Error::last_os_error())
        }
    }

    /// Makes the alarm fire after `after`, and then repeatedly until it is set again.
    pub fn set(&self, after: Nanos) {
        let times = [REPEAT_INTERVAL, after.max(Nanos(1))]
            .map(|Nanos(it)| [it / 1_000_000_000, it % 1_000_000_000]);
        // SAFETY: `times` has the layout of an `itimerspec`, and outlives the call.
        unsafe { libc::syscall(libc::SYS_timer_settime, self.0, 0, &raw const times, 0) };
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        // SAFETY: the call takes no pointers, and this value owns the timer.
        unsafe { libc::syscall(libc::SYS_timer_delete, self.0) };
    }
}

/// Sets `SA_NOCLDSTOP` until dropped, so that a tracee's stops send no SIGCHLD. Otherwise every
/// traced syscall would wake rtrace's job control twice.
pub struct QuietStops(libc::sigaction);

impl QuietStops {
    pub fn begin() -> Self {
        // SAFETY: the handler stays as it is, and both structures outlive the calls.
        unsafe {
            let mut former: libc::sigaction = mem::zeroed();
            libc::sigaction(libc::SIGCHLD, ptr::null(), &mut former);
            let mut quiet = former;
            quiet.sa_flags |= libc::SA_NOCLDSTOP;
            libc::sigaction(libc::SIGCHLD, &quiet, ptr::null_mut());
            Self(former)
        }
    }
}

impl Drop for QuietStops {
    fn drop(&mut self) {
        // SAFETY: this restores the action that `sigaction` returned earlier.
        unsafe { libc::sigaction(libc::SIGCHLD, &self.0, ptr::null_mut()) };
    }
}
