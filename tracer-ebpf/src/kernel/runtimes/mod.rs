//! The programs' entry points for walking interpreters' frames. Each calls every interpreter, and
//! an interpreter does nothing for a process that the loader has not registered with it.

mod python;
pub mod tasks;

use rtrace_ebpf::record::Header;

use super::{memory::opaque, rings::OutputRing, task::KernelTask};

/// Gives a new process the interpreter of its parent.
#[inline(always)]
pub fn inherit(parent: KernelTask, child: KernelTask) {
    python::inherit(parent, child);
}

/// Forgets the interpreter of the task's process.
#[inline(always)]
pub fn forget(task: KernelTask) {
    python::forget(task);
}

/// Sends the current task's interpreted frames, for the event with this header.
#[inline(never)]
pub fn interpreter_frames(ring: OutputRing, event: &Header) {
    python::send_current(ring, event);
}

/// The same for a call, through this CPU's ring. This is a
/// [global function](super#global-functions).
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn callers_frames(event: *const Header) -> u32 {
    // SAFETY: the only caller passes a reference.
    if let Some(event) = unsafe { event.as_ref() } {
        python::send_current(OutputRing::local(), event);
    }
    opaque(0) as u32
}

/// Sends the interpreted frames of a task that is asleep. Only a sleepable program can call this.
#[inline(never)]
pub fn sleepers_frames(task: KernelTask, event: &Header) {
    python::send_sleeper(task, event);
}
