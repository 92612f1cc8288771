//! Where in a file to put probes, and what to read at each.

#![forbid(unsafe_code)]

mod allocator;
mod file;
mod functions;
mod libc_calls;
mod libraries;
mod prober;
mod refusal;
mod registers;
mod sites;
mod static_probes;

pub use file::ProbedFile;
pub use functions::FunctionPattern;
pub use libc_calls::is_libc_call;
pub use libraries::files_of_program;
pub use prober::Prober;
pub use refusal::RefusedProbe;
