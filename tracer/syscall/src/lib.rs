//! The syscall table, and everything that is derived from it.
//!
//! Each syscall has one typed row in `table`, shared by all ABIs. The row determines the capture
//! plan that says which memory to copy ([`plans`]), how the copied bytes are decoded ([`Decoder`]),
//! the classes that filters can name ([`Classes`]), and the shape of the syscall's JSON
//! ([`shape`]).
//!
//! The modules form layers, and each imports only from those before it:
//!
//! 1. `compiler` assembles a plan's steps, and `reader` holds the state for decoding one syscall.
//! 2. `types`, `field`, `layout` and `row` describe a syscall as data.
//! 3. `walk` captures and decodes a value of any of those types.
//! 4. `table` has the rows.
//! 5. `plan`, `decode` and `shape` apply the table to whole syscalls.

#![forbid(unsafe_code)]

mod class;
mod compiler;
mod decode;
mod field;
mod indirect;
mod layout;
mod memory;
mod phase;
mod pieces;
mod plan;
mod reader;
mod row;
pub mod shape;
mod signal;
mod table;
#[cfg(test)]
mod tests;
mod types;
mod walk;
mod width;

pub use class::Classes;
pub use decode::{Decoder, RawCall};
pub use pieces::{CapturedPiece, pieces};
pub use plan::{add_shortcuts, plans};
pub use row::SyscallRow;
pub use signal::{signal_name, signal_number};
pub use table::{all, by_name, lookup, name_of, netlink_protocol, numbers, result_of};
