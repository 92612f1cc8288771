//! The records of tracepoints, decoded by the kernel's own description of each.

mod expression;
mod format;
#[cfg(test)]
mod tests;
mod values;

pub use format::ProbeFormat;
pub use values::decode;
