//! The state that rtrace was started with, kept so that the command can have it back.
//!
//! Before `main`, Rust's runtime ignores SIGPIPE and opens `/dev/null` on closed standard
//! descriptors, so the state is read earlier still, by a constructor.

use std::{array, mem, ptr, sync::OnceLock};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const LAST_SIGNAL: i32 = 64;
/// The limits that rtrace may raise for itself.
const LIMITS: [Resource; 2] = [Resource::Nofile, Resource::Memlock];

#[used]
// SAFETY: the C runtime calls this section's entries as C functions, and this one needs nothing of
// Rust's runtime.
#[unsafe(link_section = ".init_array")]
static READ_BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn read() {
        Inherited::at_start();
    }
    read
};

pub struct Inherited {
    mask: libc::sigset_t,
    /// By signal number. After an exec a signal is either ignored or has its default action.
    ignored: [bool; LAST_SIGNAL as usize + 1],
    closed: [bool; 3],
    limits: [Rlimit; LIMITS.len()],
}

impl Inherited {
    pub fn at_start() -> &'static Self {
        static STATE: OnceLock<Inherited> = OnceLock::new();
        STATE.get_or_init(|| Self {
            // SAFETY: a zeroed set is valid, and the call only writes to it.
            mask: unsafe {
                let mut mask = mem::zeroed();
                libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut mask);
                mask
            },
            ignored: array::from_fn(|signal| is_ignored(signal as i32)),
            // SAFETY: `F_GETFD` only asks.
            closed: array::from_fn(|fd| unsafe { libc::fcntl(fd as i32, libc::F_GETFD) } < 0),
            limits: LIMITS.map(getrlimit),
        })
    }

    pub fn ignores(&self, signal: i32) -> bool {
        self.ignored.get(signal as usize) == Some(&true)
    }

    /// While SIGCHLD is ignored the kernel reaps children at once, and their status is lost.
    pub fn keep_exit_statuses(&self) {
        if is_ignored(libc::SIGCHLD) {
            // SAFETY: no handler is installed.
            unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        }
    }

    pub fn restore_limits(&self) {
        for (resource, limit) in LIMITS.into_iter().zip(self.limits) {
            // Only lowering is asked for, which cannot fail.
            let _ = setrlimit(resource, limit);
        }
    }

    /// # Safety
    ///
    /// Nothing may use the standard descriptors afterwards.
    pub unsafe fn restore_descriptors(&self) {
        for (fd, _) in (0..).zip(self.closed).filter(|&(_, closed)| closed) {
            // SAFETY: the caller's promise.
            unsafe { libc::close(fd) };
        }
    }

    pub fn restore_signals(&self) {
        for (signal, ignored) in (0..).zip(self.ignored).skip(1) {
            let action = if ignored {
                libc::SIG_IGN
            } else {
                libc::SIG_DFL
            };
            // SAFETY: no handler is installed. Signals that cannot be changed just fail.
            unsafe { libc::signal(signal, action) };
        }
        // SAFETY: the set was filled in by the same call.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.mask, ptr::null_mut()) };
    }
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: a zeroed action is valid, and the call only writes to it.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
