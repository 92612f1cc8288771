//! Closes a descriptor where no signal can cut the kernel's work short.
//!
//! The kernel takes a probe out in the thread that last closes it. If that thread is killed meanwhile,
//! the breakpoint stays in the target for good. A process that is already dying heeds no more signals,
//! so a brief child is made to hold the last reference, and then killed.

use std::{ffi::c_void, mem, os::fd::OwnedFd, ptr};

use rustix::process::{
    Pid, Signal, WaitOptions, getpid, getppid, kill_process, set_parent_process_death_signal,
    waitpid,
};

const STACK_WORDS: usize = 1024;

/// It leaves all signals blocked in this thread, so that the child runs none of our handlers.
/// Where no process can be made, it is an ordinary close.
pub fn close_in_dying_child(descriptor: OwnedFd) {
    let mut stack = vec![0_u128; STACK_WORDS];
    let parent = ptr::without_provenance_mut(getpid().as_raw_pid() as usize);
    // SAFETY: the signal set is a live local. The child touches no memory but its stack, which
    // outlives it. It shares our memory only so that none need be copied.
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
        // Its end sends no SIGCHLD, so only this kind of wait finds it.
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
