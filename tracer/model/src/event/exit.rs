//! The exit of a thread.

use crate::Tid;

#[derive(Clone, Copy, Debug)]
pub struct Exit {
    /// The exit status, as `wait` reports it.
    pub status: std::process::ExitStatus,
    /// Set if another thread of the process called exec and takes over this thread's id.
    pub successor: Option<Tid>,
    pub ends_process: bool,
}
