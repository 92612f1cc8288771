//! The files, peers and programs that a run used, for `--touched`.
//!
//! Everything comes from the syscalls, and nothing from the file system, so that a recording gives
//! the same answer as a live trace.

pub(crate) mod addresses;
mod answer;
pub(crate) mod calls;
mod descriptors;
mod file;
mod files;
pub(crate) mod names;
mod on_files;
mod on_sockets;
mod peer_of_call;
mod peers;
#[cfg(test)]
mod tests;
mod tracker;
mod usage;

pub use self::{
    answer::{Concern, LeftOpen, Omissions, Touched, TouchedProgram},
    calls::{lasting_error, needs_call},
    descriptors::Subject,
    file::{Actions, Effect, TouchedFile},
    peers::{Direction, Peer, PeerTable, TouchedPeer},
    tracker::{NAME_MEMORY, TouchTracker},
    usage::{ErrorCount, Name, Usage},
};
