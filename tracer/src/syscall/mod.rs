//! The syscall table, and all that is made from it.
//!
//! Each call has one typed row in [`table`], whatever the ABI. From the row come the capture plan
//! that the kernel runs ([`plans`]), the decoding of what was captured ([`Decoder`]), the classes
//! that filters name, and the shape of the call's JSON ([`shape`]).

#![allow(
    dead_code,
    unused_imports,
    unused_macros,
    reason = "the table does not use all its vocabulary yet"
)]

mod abi;
mod class;
mod decode;
mod detail;
mod errno;
mod field;
mod indirect;
mod layout;
pub mod limits;
mod pieces;
mod plan;
mod row;
pub mod shape;
mod signal;
mod table;
mod types;

pub use abi::Abi;
pub use class::Classes;
pub use decode::{Decoder, RawCall};
pub use detail::{Descriptors, Detail, FdSet};
pub use errno::Errno;
pub use pieces::{Captured, pieces};
pub use plan::plans;
pub use row::Syscall;
pub use signal::{signal_name, signal_number};
pub use table::{all, by_name, lookup, netlink_protocol};

/// A call's name, or what stands for one if the number has no row.
pub fn name_of(abi: Abi, number: u32) -> std::borrow::Cow<'static, str> {
    lookup(abi, number).map_or_else(
        || format!("syscall_{number:#x}").into(),
        |row| row.name.into(),
    )
}
