//! What language runtimes know of their own code. One comes in at one of three places:
//!
//! - If its tables are in the binary, they describe a site as DWARF would: `Binary::describe`.
//! - If its frames are on the thread's stack, it steps out of them: `StackWalk::walk`.
//! - If its frames are elsewhere, it puts them among the native ones once those are walked:
//!   `Interner::steps`, in `Symbolizer::stack`.

pub mod go;
pub mod hotspot;
pub mod python;
