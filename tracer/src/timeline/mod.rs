//! State that outlasts a record.

pub mod stacks;
