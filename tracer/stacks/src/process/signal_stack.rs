//! The stack that a signal interrupted, when its handler runs on another (`sigaltstack`).
//!
//! A snapshot contains only the handler's stack. The interrupted stack does not change while the
//! handler runs, so it is read from the live process. The copy is used only if the thread is still
//! in the same handler afterwards.

use rtrace_ebpf::stack::STACK_LIMIT;

use crate::live::LiveThread;
use rtrace_model::Tid;

/// The offset of the signal mask in a `ucontext_t`. `CONTEXT_SIZE` is how much of the context is
/// compared, which includes the mask and the general registers.
const MASK: usize = if cfg!(target_arch = "aarch64") {
    40
} else {
    296
};
pub const CONTEXT_SIZE: usize = if cfg!(target_arch = "aarch64") {
    456
} else {
    304
};

/// The interrupted stack that was last read in a process, with its thread and signal context. It is
/// reused until the thread leaves the handler.
#[derive(Default)]
pub struct InterruptedStack(Option<(Tid, Vec<u8>, Vec<u8>)>);

impl InterruptedStack {
    /// Reads the interrupted stack from `sp` upwards. `context` is the snapshot's copy of the
    /// `ucontext_t` at `address`, from which `sp` was taken.
    pub fn get(
        &mut self,
        thread: LiveThread,
        address: u64,
        context: &[u8],
        sp: u64,
    ) -> Option<Vec<u8>> {
        if let Some((tid, known, bytes)) = &self.0
            && (*tid, &known[..]) == (thread.tid, context)
        {
            return Some(bytes.clone());
        }
        // The kernel blocks a signal for as long as its handler runs.
        let before = u64::from_ne_bytes(*context.get(MASK..)?.first_chunk()?);
        let is_in_handler = || {
            blocked_signals(thread).is_some_and(|now| now & !before != 0)
                && thread
                    .read(address, context.len())
                    .is_some_and(|now| now == context)
        };
        let bytes = is_in_handler().then(|| thread.read(sp, STACK_LIMIT as usize))??;
        let bytes = is_in_handler().then_some(bytes)?;
        self.0 = Some((thread.tid, context.into(), bytes.clone()));
        Some(bytes)
    }

    /// Drops the copy for a thread that was seen back on its normal stack.
    pub fn forget(&mut self, tid: Tid) {
        self.0.take_if(|known| known.0 == tid);
    }
}

fn blocked_signals(LiveThread { pid, tid, .. }: LiveThread) -> Option<u64> {
    rtrace_kernel::status::TaskStatus::of_thread(pid, tid).hex("SigBlk")
}
