//! The syscall table, and everything that is derived from it.
//!
//! Each syscall has one typed row in `table`, shared by all ABIs. The row determines the capture
//! plan that says which memory to copy ([`plans`]), how the copied bytes are decoded ([`Decoder`]),
//! the classes that filters can name ([`Classes`]), and the shape of the syscall's JSON
//! ([`shape`]).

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
