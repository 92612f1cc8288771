//! What each process has mapped: its address space, the binaries in it, and its JIT code.

pub mod binaries;
pub mod binary;
pub mod closing;
mod jit;
mod mapped_file;
pub mod signal_stack;
pub mod space;
