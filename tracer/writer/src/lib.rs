//! Where formatted text goes: files, pipes and their rotation.

#![forbid(unsafe_code)]

pub mod destination;
pub mod printer;
pub mod rotation;
pub mod split;
