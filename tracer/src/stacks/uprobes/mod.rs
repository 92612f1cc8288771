//! Where in a file to put probes, and what to read at each.

mod allocator;
mod exits;
mod file;
mod functions;
mod libc_calls;
mod libraries;
mod registers;
mod static_probes;

pub use file::ProbedFile;
pub use functions::FunctionPattern;
pub use libc_calls::is_libc_call;
pub use libraries::files_of_program;
