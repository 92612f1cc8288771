//! The executable memory of processes, and the files behind it.

mod changes;
mod links;
mod mapped;
mod pins;
mod proc_maps;

pub use changes::{TaskChange, TaskChangeKind, TaskChanges};
pub use links::{OwningFile, file_behind, links_to, own_vdso, path_of, roots};
pub use mapped::{FileIdentity, MappedCode, nanos, open_place, under};
pub use pins::Pins;
pub use proc_maps::{mappings_of, without_deleted};
