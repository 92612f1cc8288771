//! Where a breakpoint changes nothing: on an instruction that a path from the function's entry
//! reaches, that nothing reads as data, and that the kernel is known to run correctly.

mod arm64;
mod choice;
mod code;
mod exceptions;
mod instruction;
mod layout;
mod machine;
mod references;
#[cfg(test)]
mod sweep;
#[cfg(test)]
mod tests;
mod values;
mod walk;
mod x86;

pub use choice::{Hazard, Needs};
pub use code::{Code, CodeFacts};
