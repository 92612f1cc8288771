//! Makes a syscall that killing rtrace must not interrupt.
//!
//! A thread that is killed while the kernel places a batch of breakpoints can neither finish nor
//! take out those that are in place, and they stay in the traced process for ever. So a short-lived
//! child makes the call. If rtrace has gone by then, the child's exit closes the result.

use std::{ffi::c_void, mem, ptr};

use rustix::process::{Pid, WaitOptions, setsid, waitpid};

const STACK_WORDS: usize = 4096;

/// Runs `work` in a child process that shares our memory and descriptors, while this thread waits.
/// If no child can be created, or it is killed, runs `work` here.
pub fn in_sheltered_child<T, F: Fn() -> T>(work: F) -> T {
    extern "C" fn run<T, F: Fn() -> T>(job: *mut c_void) -> i32 {
        // SAFETY: this is the caller's `job`, and the caller is suspended until the child exits.
        let (work, result) = unsafe { &mut *job.cast::<(F, Option<T>)>() };
        // A signal for rtrace's process group or for its name must not reach the child.
        _ = setsid();
        _ = rustix::thread::set_name(c"uprobe-placer");
        *result = Some(work());
        0
    }
    let (mut stack, mut job) = (vec![0_u128; STACK_WORDS], (work, None));
    // SAFETY: the signal sets are live locals. With `CLONE_VFORK` this thread does not run until the
    // child has exited, so the child has sole use of `job`, `stack` and the thread's own variables.
    // All signals are blocked, so it runs none of our handlers.
    let child = unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let shared = libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_VFORK;
        let top = stack.as_mut_ptr_range().end.cast();
        let child = libc::clone(run::<T, F>, top, shared, (&raw mut job).cast());
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        child
    };
    if let Some(child) = Pid::from_raw(child.max(0)) {
        // The child sends no SIGCHLD when it exits, so waiting for it needs `__WCLONE`.
        let options = WaitOptions::from_bits_retain(libc::__WCLONE.cast_unsigned());
        _ = rustix::io::retry_on_intr(|| waitpid(Some(child), options));
    }
    let (work, result) = job;
    result.unwrap_or_else(work)
}
