//! The two points of a syscall at which its memory is captured.

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum CallPhase {
    /// The entry. This includes memory that was not resident then, and that was captured by running
    /// the entry's plan again at the exit.
    Entry,
    Exit,
}
