//! The executable memory of processes, and the files behind it.

mod mapped;
mod pins;
mod proc_maps;

pub use mapped::{FileIdentity, MappedCode, nanos, open_place, under};
pub use pins::{Pins, SpaceNews};
pub use proc_maps::{mappings_of, without_deleted};
