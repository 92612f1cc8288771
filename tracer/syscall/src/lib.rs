//! The syscall table, and all that is made from it.
//!
//! Each call has one typed row in [`table`], whatever the ABI. From the row come the capture plan
//! that the kernel runs ([`plans`]), the decoding of what was captured ([`Decoder`]), the classes
//! that filters name, and the shape of the call's JSON ([`shape`]).

#![forbid(unsafe_code)]

mod class;
mod decode;
mod field;
mod indirect;
mod layout;
mod pieces;
mod plan;
mod row;
pub mod shape;
mod signal;
mod table;
#[cfg(test)]
mod tests;
mod types;
mod width;

pub use class::Classes;
pub use decode::{Decoder, RawCall};
pub use pieces::{CapturedPiece, pieces};
pub use plan::plans;
pub use row::SyscallRow;
pub use signal::{signal_name, signal_number};
pub use table::{all, by_name, lookup, name_of, netlink_protocol, numbers};
