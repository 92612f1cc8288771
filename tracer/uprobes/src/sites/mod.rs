//! Finds the instructions on which a breakpoint cannot change the program's behaviour. Such an
//! instruction is reachable from the function's entry, is not read as data, and is one that the
//! kernel is known to run correctly under a breakpoint.

mod arm64;
mod births;
mod choice;
mod code;
mod entry;
mod exceptions;
mod instruction;
mod layout;
mod machine;
mod prologue;
mod references;
mod results;
mod safety;
#[cfg(test)]
mod sweep;
#[cfg(test)]
mod tests;
mod values;
mod walk;
mod x86;

pub use choice::{Hazard, SiteRequirements};
pub use code::{Code, CodeFacts};
pub use machine::Machine;
pub use prologue::{Incoming, Prologue};
