//! Finds and reads ELF files: their headers, symbols, unwind tables and debug information.
//!
//! This module does not depend on a trace's state or on any language runtime. Its public items are
//! for attaching uprobes.

pub(crate) mod debug_file;
pub(crate) mod debuginfod;
pub(crate) mod dwarf;
pub(crate) mod file;
pub(crate) mod find;
mod headerless;
mod named_symbols;
mod plt;
pub(crate) mod rule;
pub(crate) mod symbols;
pub(crate) mod variable;

pub use debug_file::{find_debug_file, find_supplement, supplement_link};
pub use dwarf::Dwarf;
pub use file::{Elf, name_at};
pub use find::{open_elf, open_regular};
pub use named_symbols::{NamedSymbols, SymbolValue};
pub use symbols::{SymbolTable, demangle, look_up};
