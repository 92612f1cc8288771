//! Carries records from the kernel to the next stage, in order of time.

pub mod backlog;
mod sorter;
mod spool;

pub use sorter::RecordSorter;
