//! Follows a request through the tasks, callbacks and threads that work for it.
//!
//! There are two kinds of evidence. [`tasks`] uses the goroutine or the asyncio task that each event
//! names. [`trails`] uses the order of a thread's reads and writes, which [`threads`] carries across
//! a hand-off.

mod charging;
mod follower;
mod signs;
mod steps;
mod streams;
mod tasks;
#[cfg(test)]
mod tests;
mod threads;
mod trails;
mod work;

pub use self::{
    charging::SharedCauses,
    follower::Follower,
    steps::{Followed, Found, Place},
    work::{Occupied, Suspension},
};
