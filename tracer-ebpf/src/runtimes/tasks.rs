//! The task that a runtime is running on a thread, such as a goroutine, as read at an event.
//!
//! A syscall has it as a [piece](crate::piece::kind::CURRENT_TASK). A wait or a sample has it in a
//! record of its own, which comes first and names the event's start.

/// The kind of record whose body is an event's start time, as a `u64`, and a [`CurrentTask`]. `code`
/// is the kind of that event.
pub const CURRENT_TASK: u16 = 30;

layouts! {
    /// Only the start of this may be sent, and the rest then counts as zeros.
    pub struct CurrentTask {
        /// One of [`runtime`].
        pub runtime: u32,
        /// The whole lengths of `name` and `related_name`, which hold only their starts.
        pub name_len: u16,
        pub related_name_len: u16,
        /// The runtime's number for the task, or 0.
        pub number: u64,
        /// The number of the goroutine that started this one, or of the asyncio task that awaits it.
        pub related_number: u64,
        /// Where the task's object is, if it may have no number.
        pub address: u64,
        pub related_address: u64,
        pub name: [u64; NAME_WORDS],
        pub related_name: [u64; NAME_WORDS],
    }

    /// The result of a search for the current task, and its working state. That is kept off the eBPF
    /// stack, which is nearly full.
    pub struct TaskSearch {
        pub found: CurrentTask,
        pub step: u64,
        /// The step that follows the opening of a dictionary.
        pub next_step: u64,
        /// The thread's state in its runtime.
        pub thread: u64,
        /// The member of a list or dictionary to examine next, and for a dictionary, how many entries
        /// are left and how large each is.
        pub cursor: u64,
        pub left: u64,
        pub stride: u64,
        /// The next link of the chain that is being followed.
        pub link: u64,
        pub window: [u64; 4],
    }
}

pub const NAME_WORDS: usize = 6;
/// How many bytes of a [`CurrentTask`] hold its numbers.
pub const NUMBERS_LEN: u32 = core::mem::offset_of!(CurrentTask, address) as u32;

/// Recordings hold these numbers.
pub mod runtime {
    pub const GO: u32 = 1;
    pub const ASYNCIO: u32 = 2;
}

/// The memory of the process that is read.
pub trait UserMemory {
    /// Reads `len` bytes at `address` into `to`. On failure, zeroes them and returns false.
    fn read<const WORDS: usize>(&self, address: u64, to: &mut [u64; WORDS], len: u16) -> bool;

    #[inline(always)]
    fn word(&self, address: u64, offset: impl Into<u64>) -> u64 {
        let mut word = [0];
        self.read(address.wrapping_add(offset.into()), &mut word, 8);
        word[0]
    }
}
