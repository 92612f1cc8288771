//! Uses `/proc` to find what a blocked thread is waiting for. This only reads: no task is stopped
//! or signalled.

mod descriptors;
mod futex;
mod holders;
mod identity;
mod tcp;
mod thread;

pub use self::{
    descriptors::watched_by,
    holders::Holders,
    identity::{identify, inner_tid, sibling, switches},
    tcp::TcpEnds,
    thread::{ThreadState, look_at, peer_of, serves_many},
};
