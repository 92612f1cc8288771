//! What the traced programs do with their sockets and other file descriptors.
//!
//! [`FdOperation`] classifies the syscalls, [`Sockets`] is the table of connections, and
//! [`PollTargets`] says which descriptor a poll was waiting for.

mod actions;
mod operation;
mod polls;
mod ports;
mod table;
#[cfg(test)]
mod tests;
mod uses;

pub use self::{
    actions::{SocketAction, SocketUse, socket_uses},
    operation::{FdOperation, IoForm, is_epoll, is_peek, is_poll, is_poll_name},
    polls::{PollScope, PollTarget, PollTargets, ready_descriptors},
    ports::{ListeningPorts, is_listener},
    table::{Connection, Sockets},
    uses::{DescriptorUse, descriptor_uses},
};
