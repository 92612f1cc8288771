//! The end of a thread.

use crate::Tid;

#[derive(Clone, Copy, Debug)]
pub struct Exit {
    /// As `wait` gives it.
    pub status: std::process::ExitStatus,
    /// The thread whose exec takes over this one's id.
    pub successor: Option<Tid>,
    pub ends_process: bool,
}
