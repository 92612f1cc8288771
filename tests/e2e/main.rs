//! End-to-end tests: the real rtrace on the real kernel, as root. Expected values come from the
//! traced programs in tests/programs, which print what they did.
//!
//! A test can run on the host and in every guest, unless it is in a submodule with one of these names:
//!
//! - `host`: it needs tools that guests lack, or the kernel makes no difference to it.
//! - `conda`, within `host`: it needs a runtime from conda-forge, which `cargo xtask test` provides.
//! - `guest`: it watches or changes the whole machine. It is `#[ignore]`d, and begins with
//!   [`harness::require_guest`].
//! - `pmu`: as `guest`, but only in the arm64 one, which has a PMU.
//! - `nested`: as `guest`, but only in the one whose kernel has KVM.
//! - `sweep`: it takes many minutes, so it is `#[ignore]`d, and a guest runs it only when it is named.
//! - `icount`: as `pmu`, but in a boot of its own where instructions are counted exactly.

mod attach;
mod bench;
mod calls;
mod containers;
mod culprits;
mod debug_files;
mod debuginfod;
mod descendants;
mod destinations;
mod detail;
mod endings;
mod engines;
mod examples;
mod exports;
mod faults;
mod filters;
mod flight;
mod functions;
mod go;
mod habits;
mod harness;
mod heap;
mod hostile;
mod identity;
mod incidents;
mod injection;
mod java;
mod jit;
mod kernel_bugs;
mod keys;
mod kvm;
mod list;
mod loss;
mod manual;
mod mishaps;
mod namespaces;
mod old_kernel;
mod perf_files;
mod profiles;
mod python;
mod rare_calls;
mod readers;
mod real_programs;
mod recording;
mod refusals;
mod released;
mod requests;
mod samples;
mod sampling_gaps;
mod sched;
mod schema;
mod seccomp;
mod security;
mod serve;
mod soak;
mod stacks;
mod stat;
mod stress;
mod summary;
mod targets;
mod tasks;
mod threads;
mod top;
mod tracepoints;
mod tree;
mod unattended;
mod unprivileged;
mod uring;
mod why;
