//! The boundary with the kernel, and the only part of this crate with `unsafe`.

pub mod bugs;
pub mod cgroups;
pub mod checkup;
pub mod clock;
pub mod ebpf;
pub mod family;
pub mod file_limit;
pub mod inspect;
pub mod last_close;
pub mod launch;
pub mod loops;
pub mod mappings;
pub mod memory;
pub mod open_file;
pub mod perf;
pub mod perf_ring;
pub mod pidfd;
pub mod priority;
pub mod private_file;
pub mod processes;
pub mod ptrace;
pub mod sockets;
pub mod status;
pub mod terminal;
pub mod threads;
mod version;
