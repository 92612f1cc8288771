//! Loading the eBPF object into the running kernel, and talking to it.

mod batch;
pub mod btf;
mod diagnostics;
mod enumerators;
mod layout;
mod loader;
mod maps;
mod memory;
mod object;
mod program;
mod registers;
pub mod requirements;
mod ring;

pub use batch::{BatchKind, BatchLoader, BatchPoint, BatchProgram};
pub use diagnostics::Diagnostics;
pub use enumerators::resolve_enumerators;
pub use maps::{Cell, EbpfMap, MappedCell};
pub use object::{EbpfObject, Hook};
pub use program::{Program, Scan};
pub use ring::EbpfRing;
