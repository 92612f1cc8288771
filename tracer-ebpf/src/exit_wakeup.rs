//! The record that says who was waiting for a process: an exiting task woke another process.

/// The record's kind, in the same series as those of [`kind`](crate::record::kind). The header has
/// the exiting task.
pub const EXIT_WAKEUP: u16 = 31;

layouts! {
    pub struct ExitWakeup {
        /// The process that was woken.
        pub pid: u32,
        /// The number of the native syscall in which it was asleep. Otherwise no syscall's number.
        pub call: u32,
    }
}
