//! Uprobes for functions, USDT probes, allocators and TLS libraries. This crate chooses where in a
//! file each probe goes and what it reads, and keeps the probes attached to the traced processes.

#![forbid(unsafe_code)]

mod allocator;
mod arguments;
mod file;
mod functions;
mod labels;
mod libc_calls;
mod libraries;
mod prober;
mod refusal;
mod registers;
mod sites;
mod static_probes;
mod tls;

pub use file::ProbedFile;
pub use libc_calls::is_libc_call;
pub use prober::Prober;
