//! Finds in `/proc` whom a thread waits for. It only reads: no task is stopped or signalled.

mod descriptors;
mod futex;
mod holders;
mod identity;
mod thread;

pub use self::{
    descriptors::watched_by,
    holders::Holders,
    identity::{identify, switches},
    thread::{ThreadSight, look_at},
};
