//! Interprets the types of [`crate::types`]. `steps` adds the methods of `Compiler` that capture a
//! value by its type, and `values` and `pointers` add the methods of `ArgumentReader` that decode
//! it.
//!
//! These methods are apart from their structs because the types refer to both structs, and the
//! table's custom types call the methods.

mod pointers;
mod steps;
mod values;
