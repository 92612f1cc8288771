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
mod containers;
mod cookbook;
mod debug_files;
mod debuginfod;
mod descendants;
mod descriptors;
mod exec_arguments;
mod exports;
mod faults;
mod filters;
mod flight_recorder;
mod functions;
mod go;
mod harness;
mod heap;
mod hostile_programs;
mod incomplete_recordings;
mod injection;
mod java;
mod jit;
mod job_control;
mod kernel_bugs;
mod kvm;
mod line_format;
mod list_and_doctor;
mod loss;
mod manual;
mod namespaces;
mod old_kernel;
mod output;
mod parallel_decoding;
mod perf_files;
mod perf_flags;
mod profiles;
mod ptrace;
mod python;
mod rare_calls;
mod real_programs;
mod real_servers;
mod recording;
mod released;
mod requests;
mod samples;
mod sampling_gaps;
mod sched;
mod schema;
mod seccomp;
mod security;
mod serve;
mod shutdown;
mod sigkill;
mod signal_senders;
mod soak;
mod stacks;
mod startup_errors;
mod stat;
mod stress;
mod summary;
mod syscalls;
mod system_wide;
mod systemd_unit;
mod tasks;
mod top;
mod tracepoints;
mod tree;
mod unattended;
mod unprivileged;
mod uring;
mod wait_chains;
mod wall_clock;
mod why;
