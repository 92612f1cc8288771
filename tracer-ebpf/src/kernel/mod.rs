//! What the programs are built from: reading the kernel, keeping state, and sending records.
//!
//! The verifier checks every memory access here before any of the code runs. The `SAFETY` comments
//! say why each block is sound, which is usually also why the verifier accepts it.
//!
//! # Global functions
//!
//! The verifier goes through an ordinary function again for each call, and for each state in which
//! a call is reached. It checks a function with an unmangled name only once. Such a function must
//! test its pointer arguments for null, and return a number that the compiler cannot foresee.

#[macro_use]
pub mod settings;
#[macro_use]
mod log;
pub mod arrivals;
pub mod capture;
pub mod files;
pub mod handles;
pub mod interrupts;
pub mod mappings;
pub mod maps;
pub mod memory;
pub mod overflow;
pub mod own_stack;
pub mod path_walk;
pub mod pids;
pub mod pristine;
pub mod reader;
pub mod replaced_returns;
pub mod returning;
pub mod rings;
pub mod runtimes;
pub mod senders;
pub mod shortcuts;
pub mod snapshot;
pub mod stack_changes;
pub mod state;
pub mod targets;
pub mod task;
pub mod task_table;
pub mod throttling;
pub mod timers;
pub mod turns;
pub mod user_values;
pub mod users;
