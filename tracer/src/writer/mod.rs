//! Where formatted text goes: files, pipes and their rotation.

pub mod destination;
pub mod printer;
pub mod rotation;
pub mod split;
