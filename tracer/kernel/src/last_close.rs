//! Closes a uprobe's descriptor in such a way that no signal can interrupt the kernel's clean-up.
//!
//! The kernel removes a uprobe in the thread that closes its last descriptor. If that thread is
//! killed meanwhile, the breakpoint stays in the traced process for ever. A process that is already
//! exiting ignores further signals, so a short-lived child is given the last reference and then
//! killed.

use std::{ffi::c_void, mem, os::fd::OwnedFd, ptr};

use rustix::process::{
    Pid, Signal, WaitOptions, getpid, getppid, kill_process, set_parent_process_death_signal,
    waitpid,
};

const STACK_WORDS: usize = 1024;

/// Closes `descriptor` during the exit of a child process. If no child can be created, this is an
/// ordinary close.
///
/// All signals are blocked so that the child runs none of our handlers, and they stay blocked in
/// the calling thread afterwards.
pub fn close_in_dying_child(descriptor: OwnedFd) {
    let mut stack = vec![0_u128; STACK_WORDS];
    let parent = ptr::without_provenance_mut(getpid().as_raw_pid() as usize);
    // SAFETY: the signal set is a live local. The child touches no memory except its stack, which
    // outlives it. `CLONE_VM` is used only to avoid copying our address space.
    let child = unsafe {
        let mut all = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, ptr::null_mut());
        let top = stack.as_mut_ptr_range().end.cast();
        libc::clone(await_death, top, libc::CLONE_VM, parent)
    };
    drop(descriptor);
    if let Some(child) = Pid::from_raw(child.max(0)) {
        _ = kill_process(child, Signal::KILL);
        // The child sends no SIGCHLD when it exits, so waiting for it needs `__WCLONE`.
        let options = WaitOptions::from_bits_retain(libc::__WCLONE.cast_unsigned());
        _ = rustix::io::retry_on_intr(|| waitpid(Some(child), options));
    }
}

extern "C" fn await_death(parent: *mut c_void) -> i32 {
    let is_bound = set_parent_process_death_signal(Some(Signal::KILL)).is_ok();
    if is_bound && getppid() == Pid::from_raw(parent.addr() as i32) {
        rustix::event::pause();
    }
    0
}
