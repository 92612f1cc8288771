//! The stack that a signal interrupted, when its handler runs on another (`sigaltstack`).
//!
//! A snapshot has only the handler's stack. The other stands still for as long as the handler runs,
//! so it is read from the process, and believed only if the thread is still in that handler after.

use rtrace_ebpf::stack::STACK_LIMIT;

use crate::live::LiveThread;
use rtrace_model::Tid;

/// Where the mask of blocked signals lies in a `ucontext_t`, and how much of one is compared: up to
/// the end of the general registers.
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

/// The one that was last read in a process, which serves until its thread leaves the handler.
#[derive(Default)]
pub struct InterruptedStack(Option<(Tid, Vec<u8>, Vec<u8>)>);

impl InterruptedStack {
    /// `context` is the snapshot's copy of what is at `address`. It says that the stack was at `sp`.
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

    /// The thread was seen on its own stack.
    pub fn forget(&mut self, tid: Tid) {
        self.0.take_if(|known| known.0 == tid);
    }
}

fn blocked_signals(LiveThread { pid, tid, .. }: LiveThread) -> Option<u64> {
    rtrace_kernel::status::TaskStatus::of_thread(pid, tid).hex("SigBlk")
}
