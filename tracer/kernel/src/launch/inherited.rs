//! The process state that rtrace inherited, saved so that it can be restored for the command.
//!
//! Before `main`, Rust's runtime ignores SIGPIPE and opens `/dev/null` on closed standard
//! descriptors. So a constructor in `.init_array` reads the state before that.

use std::{array, mem, ptr, sync::OnceLock};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const LAST_SIGNAL: i32 = 64;
/// The limits that rtrace may raise for itself.
const LIMITS: [Resource; 2] = [Resource::Nofile, Resource::Memlock];

#[used]
// SAFETY: the C runtime calls each entry of this section as a C function. This entry is one, and it
// does not depend on Rust's runtime being initialised.
#[unsafe(link_section = ".init_array")]
static READ_BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn read() {
        Inherited::at_start();
    }
    read
};

pub struct Inherited {
    mask: libc::sigset_t,
    /// Indexed by signal number. After an exec, a signal is either ignored or has its default
    /// action.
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
            // SAFETY: `F_GETFD` takes no pointer and changes nothing.
            closed: array::from_fn(|fd| unsafe { libc::fcntl(fd as i32, libc::F_GETFD) } < 0),
            limits: LIMITS.map(getrlimit),
        })
    }

    pub fn ignores(&self, signal: i32) -> bool {
        self.ignored.get(signal as usize) == Some(&true)
    }

    /// Stops ignoring SIGCHLD. While it is ignored, the kernel reaps children at once and their
    /// exit status is lost.
    pub fn keep_exit_statuses(&self) {
        if is_ignored(libc::SIGCHLD) {
            // SAFETY: `SIG_DFL` installs no handler, so none of our code runs in a signal context.
            unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        }
    }

    pub fn restore_limits(&self) {
        for (resource, limit) in LIMITS.into_iter().zip(self.limits) {
            // This only lowers limits, which cannot fail.
            let _ = setrlimit(resource, limit);
        }
    }

    /// # Safety
    ///
    /// Nothing may use the standard descriptors afterwards.
    pub unsafe fn restore_descriptors(&self) {
        for (fd, _) in (0..).zip(self.closed).filter(|&(_, closed)| closed) {
            // SAFETY: the caller guarantees that nothing uses this descriptor afterwards.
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
            // SAFETY: neither action installs a handler. For signals that cannot be changed, the
            // call just fails.
            unsafe { libc::signal(signal, action) };
        }
        // SAFETY: `mask` is a valid signal set, which `pthread_sigmask` filled in at start-up.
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
